// Turns a query's conversation, text or ids into the tokens that the model reads. Any thread may
// call it.
#pragma once

#include "engine/text/chat.h"
#include "engine/text/turn.h"
#include "server/api/api.h"

// Borrows all that it points to.
typedef struct {
    const Tokenizer *tokenizer;
    const ChatTemplate *chat;   // NULL if the model cannot chat
    const char *no_chat_reason; // and then, why not
} Prompter;

// Appends int32_t ids to `tokens`. Gives way to prompt_prepare.
bool prompt_build(const Prompter *prompter, Query *query, size_t index, Arena *arena, Buffer *tokens,
                  ApiError *error);

// For a conversation, a text or ids alike: sets the prompt, grammar, spelled tokens and thinking
// limit of `request` and leaves the rest of it alone, and fills `plan` for the answer's parser.
// What they point to is in `arena`.
bool prompt_prepare(const Prompter *prompter, const Query *query, Arena *arena, Request *request,
                    TurnPlan *plan, ApiError *error);
// Only the text of a conversation's prompt, in `arena`.
bool prompt_render(const Prompter *prompter, const Query *query, Arena *arena, Text *text,
                   ApiError *error);
