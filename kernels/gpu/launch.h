// What the host tells the kernels: which to run, and with what arguments.
//
// Arguments hold nothing of one batch, so launches are recorded once and replayed. All that changes
// is in the step's record, which stays at one address.
#pragma once

#include "kernels/gpu/grouping.h"
#include "kernels/gpu/pages.h"
#include "kernels/gpu/record.h"
#include "kernels/gpu/recurrence.h"
#include "kernels/gpu/row_kernels.h"
#include "kernels/gpu/sampling.h"
#include "kernels/ops/sampling.h"

typedef struct {
    GpuAddress tiles;
    Format format;
    int32_t row_count, slab_count, tile_bytes;
} GpuMatrix;

// For the kernels of row_kernels.h.
typedef struct {
    GpuAddress input, output, forms[INPUT_FORM_COUNT];
    int32_t width;
    NormKind norm;
    float epsilon, factor;          // the second of an embedding
    int32_t part_width, accumulate; // of a norm; an embedding that accumulates goes by part
    int32_t has_wide_scale;         // a norm's vectors are as wide as all of its parts
    // Also a permutation's order, a merge's sinks, a clamp's bounds and a join's second input.
    GpuAddress scale, bias;
    GpuMatrix table, positions; // of an embedding, whose `input` is the last step's samples
    GpuCache cache;             // of a merge, whose `input` is the slots
    float limit;                // of a gate that is clamped, or 0
    int32_t input_width;        // of a permutation, a join or a multiplication; 0 for one factor
    int32_t offset;             // in a picture's features
    Function function;          // of a multiplication
    Pooling pooling;
    GpuGrouping grouping;
    GpuAddress gates;     // of experts, by seat like the `input`, which only gates have
    int32_t repeat_count; // how many choices in turn are seated from one row of the input
    int32_t block_rows;   // the module's own
} GpuRowsArguments;

typedef struct {
    GpuMatrix matrix; // of experts, the first one's
    GpuAddress input, factors, bias, output;
    Function function;
    int32_t accumulate;
    float limit;          // the function's scale
    int32_t input_stride; // in tiles, from 8 tokens to the next; 0 if all experts take the same
    InputForm form;       // of the input
    // The module's own: the product's first block of panels, and the slabs in each part of a row.
    int32_t first_block, part_slabs;
} GpuProduct;

enum { MATMUL_MOST_PRODUCTS = 3 };

typedef struct {
    GpuProduct products[MATMUL_MOST_PRODUCTS];
    GpuGrouping grouping; // with one, the tokens are seats
    // Only for warpgroups: the first product is a gate for the second, and the result may also be
    // written as INPUT_BF16.
    int32_t is_gated;
    float gate_limit;
    GpuAddress rounded;
    // The module's own.
    int32_t token_block_count, panel_count, stage_count;
    int32_t block_seats, group_block_count; // of each entry in the experts' list, and its blocks
} GpuMatmulArguments;

typedef struct {
    GpuGrouping grouping;
    GpuAddress logits, factors, bias;
    int32_t among_chosen, is_sigmoid;
    int32_t group_count, chosen_group_count;
    int32_t seats_row;                // there is only one, whose choices each get a tile
    int32_t block_seats, block_count; // the module's own
} GpuRouteArguments;

// Some warps share a panel of a row's adapter, and take its steps in turn.
typedef struct {
    GpuMatrix matrix; // the first adapter's
    GpuAddress input, output;
    int32_t input_width, width, accumulate;
    int32_t turn_count; // 1 or ADAPT_WARPS
} GpuAdaptArguments;

enum { ADAPT_WARPS = 4 };

// For each row.
SHARED int adapt_block_count(const GpuAdaptArguments *adapt) {
    return DIVIDE_UP(adapt->matrix.row_count / TILE_ROWS * adapt->turn_count, ADAPT_WARPS);
}

typedef enum { PROBE_READ, PROBE_INT8, PROBE_FLOATS } Probe;

enum { PROBE_THREADS = 256, PROBE_CHAINS = 8 };

// In each round, PROBE_CHAINS times, each thread loads 16 bytes or does its share of the
// multiply-adds of a tile of 16 by 8: over 32 bytes, or over 16 floats.
typedef struct {
    GpuAddress memory;
    Probe probe;
    int32_t round_count;
} GpuProbeArguments;

typedef struct {
    GpuAddress step;
    int32_t selected;
    union {
        GpuRowsArguments rows;
        GpuMatmulArguments matmul;
        GpuRouteArguments route;
        GpuAdaptArguments adapt;
        GpuRecurrenceArguments recurrence;
        GpuStoreArguments store;
        GpuAttentionArguments attention;
        GpuScoresArguments scores;
        GpuSampleArguments sample;
        GpuProbeArguments probe;
    };
} GpuArguments;

// clang-format off
// The kernels that have arguments of their own. GROUP gives each choice a seat, after ROUTE.
#define OTHER_KERNELS(X) \
    X(MATMUL) X(ROUTE) X(GROUP) X(ADAPT) RECURRENCE_KERNELS(X) X(STORE) X(ATTENTION) \
    X(SCORES) X(SAMPLE) X(PROBE)
// clang-format on

#define ROW_KERNEL_ID(name, number) KERNEL_##name = (number),
#define KERNEL_ID(name) KERNEL_##name,
#define KERNEL_CASE(name, ...) case KERNEL_##name:
typedef enum { ROW_KERNELS(ROW_KERNEL_ID) OTHER_KERNELS(KERNEL_ID) } GpuKernel;

typedef struct {
    GpuKernel kernel;
    int row_count; // the most that the record may have for it, or their choices; a probe's blocks
    GpuArguments arguments;
} GpuLaunch;

// How much attention a batch has in any one layer, at most, for a module that has to fit its
// launches to that.
typedef struct {
    int task_count;
    uint64_t seen_count; // positions, by all rows together
} GpuLoad;
