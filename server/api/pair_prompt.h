// The prompt in which a decoder reads a query and a document, to score them. One thread at a time.
#pragma once

#include "server/api/inputs.h"

typedef struct {
    Inputs *inputs;
    Text instruction; // empty for the template's own
    Text query;
    size_t room; // for the tokens of both texts
    ChatPrompt rendered;
} PairPrompt;

// It borrows the two texts. `field` is the query's, in the body. Free it even if this fails.
bool pair_prompt_start(PairPrompt *pair, Inputs *inputs, const Fields *field, Text instruction,
                       Text query);
// Adds an input.
bool pair_prompt_add(PairPrompt *pair, const Fields *field, Text document);
void pair_prompt_free(PairPrompt *pair);
