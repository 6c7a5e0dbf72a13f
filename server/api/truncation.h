// Fits a conversation into the context by dropping its oldest messages. Any thread may call this.
//
// The opening instructions, the tools and the last message always stay. A call goes with its
// results, and a cut inside a turn keeps the user's message that began the turn. Where a cut may
// fall depends only on the messages before it, so a growing conversation keeps its cut, and with
// it its cached prefix, for several turns.
#pragma once

#include "server/api/prompt.h"

// How many of `context_size` tokens a prompt may take, so that room is left for the answer.
size_t truncation_prompt_limit(const Request *request, size_t context_size);

// Counts the tokens of a conversation's prompt. It may change its copy of the query.
typedef bool PromptCounter(const Prompter *prompter, Query query, size_t *count, ApiError *error);

// The messages to show, in `arena` or the query's own; or NULL. If none of the cuts is enough, it
// makes the deepest. It calls `count` once if all fit, and else a logarithmic number of times.
const Json *truncation_fit(const Prompter *prompter, const Query *query, PromptCounter *count,
                           Arena *arena, ApiError *error);
