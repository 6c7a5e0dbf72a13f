// A batch: the rows that one step computes, as runs of consecutive tokens, each from one sequence.
//
// All that a batch points to belongs to the scheduler, and stays put while a device runs it.
#pragma once

#include "base/common.h"
#include "kernels/ops/program.h"
#include "kernels/ops/sampling.h"

// What steers one draw. It leaves the log probabilities alone.
typedef struct {
    const Adjustment *adjustments; // at most one for each token
    int adjustment_count;
    const uint32_t *allowed; // a bit for each token that may be drawn, or NULL
} Steer;

// Consecutive rows of a sequence that show a picture, or a part of one. They go through a grid from
// left to right and top to bottom, by squares of `square_side` rows each way, and likewise in each.
typedef struct {
    int position, row_count;
    int column_count, square_side; // the first counts squares
    int origin;                    // the rotary coordinates of its first row
    int next_origin;               // and of the row after its last
    const float *features;         // for OP_PICTURE: `width` for each row
    int width;
} PictureRange;

typedef struct {
    const int32_t *tokens; // the sequence, from position `token_start` up to `token_count`
    int token_count;
    int position, row_count; // the tokens to compute
    // So many of the last rows give a Sample: none, one or all. Where `tokens` has the next token
    // already, the Sample scores that token and draws nothing.
    int output_count;
    // If not 0, the run has one row, whose token `tokens` lacks: it is the one that output
    // `earlier_output - 1` of the batch submitted just before draws, or 0 if that draw fails.
    int earlier_output;
    bool causal;       // a row sees no later position; otherwise it sees to the run's end
    int ahead_count;   // and so many positions beyond, whose keys are stored already; or -1
    bool is_long;      // see the program's `short_context`
    int adapter;       // counted from 1; 0 for none
    int second_part;   // where the second of two texts starts; 0 if there is only one
    int pooling_start; // the first position that POOLING_FIRST and POOLING_MEAN take
    // For each cache group, the page that holds each PAGE_TOKENS positions, from position 0.
    // Entries that have left a window are not read.
    const int32_t *pages[MAX_CACHE_GROUPS];
    // The pages of the recurrent state as it is before the run, which is NULL at position 0, and of
    // where it goes. They are all the same, or none is.
    const int32_t *state_before, *state_after;
    Sampling sampling;
    uint64_t seed;
    const Steer *steers;          // one for each row that draws, or NULL
    const PictureRange *pictures; // of the whole sequence, in order
    int picture_count;
    // The mask of cross-attention: its rows see so many positions of the memory, and at least 1.
    // Runs whose rows read or write no other group need no other page table.
    int memory_count;
    bool wants_scores; // of OP_SCORES
    // For drafters.
    int token_start;
    int draw_shift;   // a row draws with the random numbers of so many positions later
    int recalled_row; // the row of its input that OP_RECALL gives the run's first row
} Run;

typedef struct {
    Run *runs;
    int run_count, row_count, output_count;
    Sample *samples; // the device's answer: one for each output, in the order of the runs
    // The stage to compute, or the rest of the pass if `end_op` is 0. A batch goes through a
    // device's stages in order, with no other between, unless each stage says that it `is_new`. So
    // does the first stage of the draft pass.
    int first_op, end_op;
    bool is_new;
} Batch;

// Whether the device has yet to look at its runs.
static inline bool batch_is_new(const Batch *batch) {
    return batch->is_new || !batch->first_op;
}

static inline int batch_end_op(const Batch *batch, const Program *program) {
    return batch->end_op ? batch->end_op : program_pass_end(program, batch->first_op);
}

static inline int batch_row_count(const Batch *batch, const Op *op) {
    return op->selected ? batch->output_count : batch->row_count;
}

// One row of a batch, for devices.
typedef struct {
    const Run *run;
    int position;
} Row;

// Lists the batch's rows, and the index of each row that gives an output.
void batch_list_rows(const Batch *batch, Row *rows, int *output_rows);
// The number in [0, 1) that picks the token after `row`: a function of the seed and position alone.
double row_random(const Row *row);

// The last of some ranges that starts at or before `position`, or NULL.
const PictureRange *picture_range_before(const PictureRange *ranges, int count, int position);
// NULL unless the row shows a picture.
const float *row_features(const Row *row);
void row_coordinates(const Row *row, int32_t coordinates[AXIS_COUNT]);

static inline int32_t run_token(const Run *run, int position) {
    return run->tokens[position - run->token_start];
}

// The token after `row` if it is known already, or -1.
static inline int32_t row_next_token(const Row *row) {
    return row->position + 1 < row->run->token_count ? run_token(row->run, row->position + 1) : -1;
}

// The row that OP_RECALL reads for this one.
static inline int row_recalled(const Row *row) {
    return row->run->recalled_row + row->position - row->run->position;
}

static inline Steer row_steer(const Row *row) {
    const Run *run = row->run;
    int index = row->position - MAX(run->position, run->token_count - 1);
    return run->steers && index >= 0 ? run->steers[index] : (Steer){0};
}

// One past the last position that any of its rows sees.
static inline int run_visible_end(const Run *run) {
    return run->position + run->row_count + run->ahead_count;
}

// One past the last position that `row` sees.
static inline int row_visible_end(const Row *row) {
    return row->run->causal ? row->position + 1 : run_visible_end(row->run);
}

// The same in a layer of `group`.
static inline int row_window_end(const Row *row, const CacheGroup *group) {
    if (group->memory_size) return row->run->memory_count;
    int end = row_visible_end(row), reach = group_reach(group);
    return reach && reach < end - row->position ? row->position + reach : end;
}

// How many rows before `row`, the last of its run, the pooling starts.
static inline int row_pooled_before(const Row *row, Pooling pooling) {
    return pooling == POOLING_LAST ? 0 : row->position - row->run->pooling_start;
}

static inline int row_part(const Row *row) {
    return row->run->second_part && row->position >= row->run->second_part;
}
