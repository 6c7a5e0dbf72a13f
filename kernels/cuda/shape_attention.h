// How attention divides its work. The module and the kernels both read this file.
#pragma once

#include "kernels/gpu/launch.h"

// clang-format off
#define ATTENTION_ENTRIES(X) \
    X(ATTENTION_ON_CODES) X(SHARED_ATTENTION) X(SHARED_ATTENTION_ON_CODES) \
    X(SHARED_ATTENTION_64) X(SHARED_ATTENTION_128) X(SHARED_ATTENTION_128_ON_CODES) \
    X(LATENT_ATTENTION)
// clang-format on
#define WARPGROUP_ATTENTION_ENTRIES(X) X(WARPGROUP_ATTENTION_64) X(WARPGROUP_ATTENTION_128)

enum {
    ATTENTION_MOST_WARPS = 4,
    ATTENTION_PART_CHUNKS = 8, // a warp sums so many of a head's
    STRIDE_PAGES = 2,          // that a warp takes at a time
    STRIDE = STRIDE_PAGES * PAGE_TOKENS,
    SHARED_ATTENTION_WARPS = BLOCK_QUERIES / TILE_ROWS,
    SHARED_ATTENTION_STAGES = 3, // or one less, where shared memory is short
    SCORES_WARPS = 8,
    LATENT_PARTS =
        MAX_HEAD_SIZE / (ATTENTION_PART_CHUNKS * STEP_WIDTH), // warps with the same queries
    LATENT_WARPS = 2 * LATENT_PARTS,
    LATENT_SCORES_BYTES = LATENT_WARPS * STRIDE / 8 * CHUNK_BYTES,
};
