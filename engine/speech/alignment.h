// Finds when each token of a window was spoken, from the attention of the model's alignment heads,
// by dynamic time warping. For any thread.
#pragma once

#include "base/error.h"

// `scores` is [token_count][head_count][SPEECH_POSITIONS], as in SoundWindow, and is overwritten.
// The sound fills `position_count` positions. `ends` gets the position at which each token ends.
bool alignment_find_ends(float *scores, int token_count, int head_count, int position_count,
                         int *ends, Error *error);
