// What a learned drafter keeps for one generation. It starts as zeroes, on the engine's thread.
#pragma once

#include <stdint.h>

#include "engine/drafts/payoff.h"

enum { MOST_DRAFT_TOKENS = 15 };

typedef struct {
    bool is_wanted; // for the next step
    // Its guesses at the tokens from position `start` on, until the model has drawn the first.
    int start, count;
    int32_t tokens[MOST_DRAFT_TOKENS];
    float confidences[MOST_DRAFT_TOKENS]; // the probability that the drafter gave each
    // The row with a head's hidden state for its next guess, and the step that it is from. After a
    // draft batch, the row is the number of the generation's output there.
    int feature_row;
    uint64_t feature_step;
    Tally tally;
} Guesses;
