// A small program with every op and format, and made-up weights, for holding one device against
// another. Start from zeroes. One thread at a time.
#pragma once

#include "kernels/device.h"
#include "kernels/gpu/layout.h"

enum {
    TRIAL_MOST = 64 + FORMAT_COUNT, // ops, weights or activations
    TRIAL_WIDTH = 2 * LEVEL_SLAB_WIDTH,
    TRIAL_OUTPUT_WIDTH = TILE_ROWS + 1,
    TRIAL_LENGTH = 131, // three of a card's spans, and its widest matmul
    TRIAL_PAGE_COUNT = DIVIDE_UP(TRIAL_LENGTH, PAGE_TOKENS) + 3, // and a state's strips
};

typedef struct {
    Program program;
    Op ops[TRIAL_MOST];
    Weight weights[TRIAL_MOST];
    Activation activations[TRIAL_MOST];
    CacheLayer layers[2];
    bool is_spoiled[TRIAL_MOST]; // an activation whose contents are left open
    int32_t tokens[TRIAL_LENGTH], pages[TRIAL_PAGE_COUNT];
    float values[TRIAL_OUTPUT_WIDTH * TRIAL_WIDTH], encoded[TRIAL_OUTPUT_WIDTH * TRIAL_WIDTH];
} Trial;

typedef struct {
    int position, row_count;
} TrialRows;

// A short one has only the formats with an encoder. One of its two layers has codes of `type`.
void trial_build(Trial *trial, bool is_short, CacheType type);
bool trial_load(Trial *trial, Device *device, Error *error);
bool trial_run(Trial *trial, Device *device, TrialRows rows, Sample *sample, Error *error);
// Whether the op leaves rows to compare.
bool trial_has_result(const Trial *trial, const Op *op);
