// Programs with made-up weights and one made-up sequence, for holding one device against another.
// Start from zeroes. One thread at a time.
#pragma once

#include "kernels/device.h"
#include "kernels/gpu/layout.h"

enum {
    TRIAL_MOST = 64 + FORMAT_COUNT, // ops, weights or activations
    TRIAL_MOST_LENGTH = 2048,
    TRIAL_MOST_LAYERS = 4,
    TRIAL_MOST_GROUPS = 2,
    TRIAL_STATE_PAGES = 3,
};

// How a weight is made up. No value is much larger than `size`.
typedef struct {
    enum {
        FILL_EVENLY,    // from -size to size
        FILL_QUICKLY,   // the same, but a quantized format gets random levels
        FILL_EXACTLY,   // values that a group keeps when it is rounded to int8, BF16, FP8 or FP4
        FILL_STEEPLY,   // few values are large, as among logits
        FILL_CONSTANT,  // all are `size`
        FILL_BACKWARDS, // a vector's own indexes, from the last to the first
    } kind;
    float size;
} Filling;

typedef struct {
    // These may be set before it is built.
    bool lacks_format[FORMAT_COUNT];
    Workers *workers; // for uploads, or NULL

    Program program;
    Op ops[TRIAL_MOST];
    Weight weights[TRIAL_MOST];
    Filling fillings[TRIAL_MOST];
    Activation activations[TRIAL_MOST];
    CacheLayer layers[TRIAL_MOST_LAYERS];
    bool is_spoiled[TRIAL_MOST]; // an activation whose contents are left open
    int length, token_kinds;
    int32_t tokens[TRIAL_MOST_LENGTH];

    // These may be set before it is loaded.
    int output_count; // the most in a batch
    int spare_count;  // pages of each group, beyond the sequence's own

    float values[2 * LEVEL_SLAB_WIDTH]; // room for any row of `trial_build`'s program
} Trial;

typedef struct {
    int position, row_count;
} TrialRows;

// A run's pages: the sequence's own, or if it forks, spare ones from the start of some page on.
typedef struct {
    bool forks;
    int fork_position, first_spare;
    int32_t tables[TRIAL_MOST_GROUPS][TRIAL_MOST_LENGTH / PAGE_TOKENS];
} TrialPages;

// An empty program, and a sequence that goes through `token_kinds` tokens in turn.
void trial_begin(Trial *trial, int length, int token_kinds);
// One row makes a vector.
int trial_filled_weight(Trial *trial, Format format, int row_count, int width, Filling filling);
int trial_activation(Trial *trial, int width, bool selected);
// Returns its output, which is a new activation unless `width` is 0.
int trial_op(Trial *trial, Op op, int width);
// A small program with every op and format, or in a short one, every format with an encoder. One of
// its two layers has codes of `type`.
void trial_build(Trial *trial, bool is_short, CacheType type);

// If the program has a memory, this runs its second pass, which stores all of that.
bool trial_load(Trial *trial, Device *device, Error *error);
// A run without outputs. It fills the tables of `pages`, and points to them.
Run trial_plan_run(const Trial *trial, TrialRows rows, TrialPages *pages);
// Computes rows in the sequence's own pages, and draws after the last.
bool trial_run(Trial *trial, Device *device, TrialRows rows, Sample *sample, Error *error);
// Whether the op leaves rows to compare.
bool trial_has_result(const Trial *trial, const Op *op);
