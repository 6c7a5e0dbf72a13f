// The prompt that asks a model for the text between a prefix and a suffix. Any thread may call it.
#pragma once

#include "server/api/prompt.h"

// Appends the int32_t ids of prompt number `index`, which has an `infill`, to `tokens`. With the
// first prompt it also adds the tokens that end the middle to the request's, in `arena`.
bool infill_prompt_build(const Prompter *prompter, Query *query, size_t index, Arena *arena,
                         Buffer *tokens, ApiError *error);
