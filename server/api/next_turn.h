// Forecasts how a conversation's next prompt will start: with this one's messages and its answer,
// as the template shows them once a result or the user's next words have followed. One thread at a
// time.
#pragma once

#include "server/api/prompt.h"

// Start from zeroes. It owns all that it points to.
typedef struct {
    Arena arena;
    Query query; // only what a prompt is rendered from; without `messages` there is no forecast
    Json answer; // as a message, with its thought
    const char *stand_in; // for the next message's text
} NextTurn;

// Keeps the conversation of a query whose prompt has `token_count` tokens, unless it cannot be
// forecast, is far larger than that prompt, or memory runs out. `nonce` is a word of digits and
// lower-case letters, which tokenizers leave alone, that the conversation cannot hold.
void next_turn_keep(NextTurn *next, const Query *query, size_t token_count, Text nonce);
// False if memory runs out.
bool next_turn_add_answer(NextTurn *next, const Choice *choice);
void next_turn_free(NextTurn *next);

// Some clients send thoughts back and others do not.
typedef enum { THOUGHT_RETURNS, THOUGHT_IS_DROPPED, THOUGHT_MAY_RETURN } ThoughtFate;

// By the earlier answers of this kind: those with calls, or those without. One thought among them
// settles it, since a model does not think before every answer.
ThoughtFate next_turn_thought_fate(const NextTurn *next);
// Fills `tokens` with the next prompt's, up to the new message's text. It ends before a picture
// that is not where `prompt`, the answered one, has it. False if the template refuses.
bool next_turn_tokenize(const NextTurn *next, const Prompter *prompter, TokenList prompt,
                        bool with_thought, Buffer *tokens);
