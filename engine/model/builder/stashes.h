// An encoder of pictures or sound is cut into stages, between which its rows wait in host memory.
// These name where, as the `stash` of OP_SEND and OP_RECEIVE. Page roots hash the numbers.
#pragma once

enum { MOST_STASHED_TAPS = 8 };

typedef enum {
    // These two are filled as they are asked for.
    STASH_INPUT = 1, // pixels, or the frames of a spectrogram
    STASH_POSITIONS,
    STASH_STATE,
    STASH_QUERIES,
    STASH_TAPS, // and the next ones: the state after some earlier layers
    STASH_FEATURES = STASH_TAPS + MOST_STASHED_TAPS, // and the next ones: the parts of the result
    STASH_FRAMES = STASH_TAPS,                       // of a sound, after its first convolution
} Stash;
