// Turns a query's conversation, text or ids into the tokens that the model reads. Any thread may
// call it.
#pragma once

#include "engine/text/chat.h"
#include "server/api/api.h"

// Borrows all that it points to.
typedef struct {
    const Tokenizer *tokenizer;
    const ChatTemplate *chat;   // NULL if the model cannot chat
    const char *no_chat_reason; // and then, why not
} Prompter;

// Appends int32_t ids to `tokens`.
bool prompt_build(const Prompter *prompter, const Query *query, Arena *arena, Buffer *tokens,
                  ApiError *error);
