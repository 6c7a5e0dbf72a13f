// Turns a query's conversation, text or ids into the tokens that the model reads. Any thread may
// call it.
#pragma once

#include "engine/text/chat.h"
#include "server/api/api.h"

enum { PROMPT_MAX_COUNTED_TOKENS = 1 << 20 }; // of a text that is only counted or tokenized

// Borrows all that it points to.
typedef struct {
    const Tokenizer *tokenizer;
    const ChatTemplate *chat;   // NULL if the model cannot chat
    const char *no_chat_reason; // and then, why not
    int context_size;
    bool marks_turns;   // the model has a use for a request's `turn_start`
    const Tower *tower; // or NULL
} Prompter;

// Appends the int32_t ids of prompt number `index` to `tokens`. With the first prompt it also sets
// the query's plan, and its request's grammar, spelled tokens and thinking limit. The request also
// gets the pictures, which must have been loaded. A query that `truncates` keeps only the messages
// that fit. All is in `arena`.
bool prompt_build(const Prompter *prompter, Query *query, size_t index, Arena *arena,
                  Buffer *tokens, ApiError *error);
// Only the tokens of a conversation's prompt, and the request's pictures.
bool prompt_tokenize(const Prompter *prompter, Query *query, Arena *arena, Buffer *tokens,
                     ApiError *error);
// Only the text of a conversation's prompt, in `arena`.
bool prompt_render(const Prompter *prompter, const Query *query, Arena *arena, Text *text,
                   ApiError *error);
