// What the host tells the kernels: the arguments of each, and the record of a step. Host code and
// kernels both read this file.
//
// Arguments hold nothing of one batch, so launches are recorded once and replayed. All that changes
// is in the step's record, which stays at one address.
#pragma once

#include "kernels/gpu/layout.h"
#include "kernels/sampling.h"

typedef uint64_t GpuAddress; // 0 for none

// ---- A step's record. Offsets count bytes from its start, and 0 stands for none. ----

typedef struct {
    int32_t counts[2]; // of rows, and of outputs: `selected` picks
    int32_t task_count;
    uint32_t rows, outputs, tasks;
} GpuStep;

typedef struct {
    int32_t token; // if negative, -1 - the index of the last step's sample that has it
    int32_t position, visible_end;
    int32_t first_slot; // -1 unless its spans are computed apart; then that of span 0
    uint32_t page_tables, page_table_bytes; // one for each cache group
} GpuRow;

typedef struct {
    double random;
    int32_t row, next_token;
    float temperature, top_p, min_p;
    int32_t top_k;
    int32_t top_count; // -1 without log probabilities
    int32_t adjustment_count;
    uint32_t adjustments, allowed;
} GpuOutput;

// Attention for some rows of one run.
typedef struct {
    int32_t first_row, row_count;
    int32_t span; // -1 for all of them
} GpuTask;

enum { TASK_ROWS = 16 };

// ---- Arguments ----

typedef struct {
    GpuAddress tiles;
    Format format;
    int32_t row_count, slab_count, tile_bytes;
} GpuMatrix;

typedef struct {
    GpuAddress pages; // where the layer starts in page 0
    uint64_t page_bytes;
    CacheLayer layer;
    CacheGroup group;
} GpuCache;

// For the kernels that write whole rows, and round them for the matmuls that follow. A warp has a
// piece of a row.
enum { PIECE_WIDTH = 256, PIECE_WARPS = 8 };

typedef struct {
    GpuAddress input, output, forms[INPUT_FORM_COUNT];
    int32_t width;
    NormKind norm;
    float epsilon;
    GpuAddress scale, bias;
    GpuMatrix table, positions; // of an embedding, whose `input` is the last step's samples
    GpuCache cache;             // of a merge, whose `input` is the slots
} GpuRowsArguments;

typedef struct {
    GpuMatrix matrix;
    GpuAddress input, bias, output;
    Function function;
    int32_t accumulate;
} GpuProduct;

enum { MATMUL_WARPS = 8, MATMUL_MOST_PRODUCTS = 3 };

typedef struct {
    GpuProduct products[MATMUL_MOST_PRODUCTS];
    int32_t token_block_count;
} GpuMatmulArguments;

enum { STORE_WARPS = 4 };

typedef struct {
    GpuCache cache;
    GpuAddress queries, keys, values, frequencies;
    int32_t frequency_count;
    Pairing pairing;
} GpuStoreArguments;

enum { ATTENTION_MOST_WARPS = 4, ATTENTION_PART_CHUNKS = 8 }; // a warp sums so many of a head's

typedef struct {
    GpuCache cache;
    GpuAddress queries, output, slots;
    float scale;
} GpuAttentionArguments;

enum { SAMPLE_MOST_THREADS = 1024, SAMPLE_DIGIT_BITS = 10 };

typedef struct {
    uint64_t partials[LANES];
    uint32_t counts[1 << SAMPLE_DIGIT_BITS], low[1 << SAMPLE_DIGIT_BITS],
        high[1 << SAMPLE_DIGIT_BITS];
} GpuSampleShared;

typedef struct {
    GpuAddress logits, steered, samples;
    int32_t vocabulary_size;
} GpuSampleArguments;

typedef enum { PROBE_READ, PROBE_INT8, PROBE_HALVES } Probe;

enum { PROBE_THREADS = 256, PROBE_CHAINS = 8 };

// Each thread loads 16 bytes, or each warp does one mma, PROBE_CHAINS times in each round.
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
        GpuStoreArguments store;
        GpuAttentionArguments attention;
        GpuSampleArguments sample;
        GpuProbeArguments probe;
    };
} GpuArguments;

// ---- Kernels ----

#define GPU_KERNELS(X)                                                                             \
    X(embed)                                                                                       \
    X(norm)                                                                                        \
    X(select)                                                                                      \
    X(merge)                                                                                       \
    X(gate)                                                                                        \
    X(round)                                                                                       \
    X(matmul_8)                                                                                    \
    X(matmul_16)                                                                                   \
    X(matmul_32)                                                                                   \
    X(matmul_64)                                                                                   \
    X(store)                                                                                       \
    X(attention)                                                                                   \
    X(sample)                                                                                      \
    X(probe)

#define GPU_KERNEL_ENUMERATOR(name) KERNEL_##name,
typedef enum { GPU_KERNELS(GPU_KERNEL_ENUMERATOR) KERNEL_COUNT } GpuKernel;

// A block of a matmul has so many tiles of tokens. Its warps divide into panels, and the warps of a
// panel take slabs in turn: the fewer tokens, the more a matrix has to be spread over the card.
SHARED CONSTANT int matmul_panel_count(int tile_count) {
    return tile_count <= 2 ? 1 : tile_count;
}

// Panels that share an input stage it in shared memory, two rounds of slabs at a time.
SHARED int matmul_staged_tile_count(int tile_count) {
    return matmul_panel_count(tile_count) > 1 ? 2 * MATMUL_WARPS : 0;
}

// Terms wait in shared memory for their panel's first warp; for two rounds if nothing is staged.
SHARED int matmul_shared_bytes(int tile_count) {
    int staged_count = matmul_staged_tile_count(tile_count);
    int term_count = (MATMUL_WARPS - matmul_panel_count(tile_count)) * tile_count;
    return staged_count * (int)sizeof(InputTile) +
           (staged_count ? 1 : 2) * term_count * CHUNK_BYTES;
}

typedef struct {
    GpuKernel kernel;
    int block_count, thread_count, shared_bytes;
    GpuArguments arguments;
} GpuLaunch;
