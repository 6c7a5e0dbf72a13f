// Gives a query's conversation the shape that the model's chat template can show. What a template
// has no place for, such as a late system message or a tool, is written into the text of a message
// that it does show.
//
// A conversation lives in its request's arena and borrows from the query. Any thread may call this.
#pragma once

#include "engine/text/chat.h"
#include "server/api/api.h"

typedef struct {
    ChatInput input;
    TurnFormat format;   // in which the model is to answer
    const Json *prefill; // a last message of the assistant, which the answer continues; or NULL
} Conversation;

// The message that the answer continues, or NULL.
const Json *conversation_prefill(const Query *query);

bool conversation_shape(Conversation *conversation, const ChatTemplate *chat, const Query *query,
                        Arena *arena, ApiError *error);

static inline bool conversation_forbids_thinking(const Query *query) {
    return query->thinking == THINKING_OFF || query->thinking_budget == 0;
}
