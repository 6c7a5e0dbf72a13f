// How the CUDA kernels divide their work into blocks and warps. The module and the kernels both
// read this file.
#pragma once

#include "kernels/gpu/launch.h"

// clang-format off
// The kernels that make whole rows: the entry, its GpuKernel, how many blocks a processor holds,
// what finds a thread's piece, and what fills it.
#define CUDA_ROW_ENTRIES(X) \
    X(embed, KERNEL_EMBED, 2, make_rows, fill_embedded) \
    X(norm, KERNEL_NORM, 4, make_rows, fill_normalized) \
    X(select, KERNEL_SELECT, 4, make_rows, fill_selected) \
    X(merge, KERNEL_MERGE, 2, make_rows, fill_merged) \
    X(gate, KERNEL_GATE, 4, make_rows, fill_gated) \
    X(round, KERNEL_ROUND, 4, make_rows, fill_from_output) \
    X(multiply, KERNEL_MULTIPLY, 4, make_rows, fill_multiplied) \
    X(seat, KERNEL_SEAT, 4, make_choices, fill_seated) \
    X(expert_gate, KERNEL_EXPERT_GATE, 4, make_choices, fill_expert_gated) \
    X(combine, KERNEL_COMBINE, 2, make_rows, fill_combined)

#define CUDA_ENTRIES(X) \
    CUDA_ROW_ENTRIES(X) X(store) X(attention) X(sample) X(probe) X(route) X(group) \
    X(convolve) X(delta) X(adapt) X(encode) X(attention_on_codes) \
    X(matmul_8) X(matmul_16) X(matmul_32) X(matmul_64)
// clang-format on

#define CUDA_ENTRY_ENUMERATOR(name, ...) ENTRY_##name,
typedef enum { CUDA_ENTRIES(CUDA_ENTRY_ENUMERATOR) ENTRY_COUNT } CudaEntry;

enum {
    PIECE_WIDTH = 256, // of a row, for one warp
    PIECE_WARPS = 8,
    MATMUL_WARPS = 8,
    STORE_WARPS = 4,
    ENCODE_THREADS = 128,
    ATTENTION_MOST_WARPS = 4,
    ATTENTION_PART_CHUNKS = 8, // a warp sums so many of a head's
    CONVOLVE_THREADS = 128,
    DELTA_WARPS = 2, // a strip each
    DELTA_CHANNELS = DELTA_WARPS * STRIP_LANES,
    DELTA_ROUND_ROWS = 8,
    SAMPLE_MOST_THREADS = 1024,
    SAMPLE_DIGIT_BITS = 10,
    SAMPLE_BINS = 1 << SAMPLE_DIGIT_BITS,
};

typedef struct {
    uint64_t partials[LANES];
    uint32_t counts[SAMPLE_BINS], low[SAMPLE_BINS], high[SAMPLE_BINS];
} SampleShared;

typedef struct {
    int partials[LANES];
    float heads[4 * MAX_HEAD_SIZE], guide[MAX_HEAD_SIZE];
} EncodeShared;

typedef struct {
    uint32_t counters[MAX_EXPERTS], seat_count, block_count;
} GroupShared;

typedef struct {
    float heads[2][MAX_DELTA_HEAD_SIZE], values[DELTA_CHANNELS]; // the query and the key come first
    float inverses[2], decay, gain;
} DeltaRow;

typedef struct {
    DeltaRow rows[2][DELTA_ROUND_ROWS];
} DeltaShared;

// A block of a matmul has so many tiles of tokens. Its warps divide into panels, and the warps of a
// panel take slabs in turn: the fewer tokens, the more a matrix has to be spread over the card.
// Where this gives one panel, a launch may ask for more.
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
    CudaEntry entry;
    int block_count, warp_count, shared_bytes;
    GpuArguments arguments;
} CudaLaunch;

// The choice depends on the number of rows and on the card, and never changes a result.
CudaLaunch cuda_shape_launch(const GpuLaunch *launch, int processor_count);
