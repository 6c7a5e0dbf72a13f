// How the CUDA kernels divide their work into blocks and warps. The module and the kernels both
// read this file.
#pragma once

#include "kernels/cuda/shape_attention.h"
#include "kernels/cuda/shape_matmul.h"
#include "kernels/cuda/shape_recurrence.h"
#include "kernels/cuda/tail.h"

// Each GpuKernel has an entry point of its name, which ENTRY defines. Some have more of them,
// for other sizes or types.
// clang-format off
#define CUDA_ENTRIES(X) \
    ROW_KERNELS(X) OTHER_KERNELS(X) \
    MATMUL_ENTRIES(X) ATTENTION_ENTRIES(X) X(STORE_CODES) X(SAMPLE_PARTS)
// These are in a second image, which only Hopper loads.
#define WARPGROUP_ENTRIES(X) \
    X(FLOAT_MATMUL_8) X(FLOAT_MATMUL_32) X(FLOAT_MATMUL_64) X(FLOAT_MATMUL_128) X(FLOAT_MATMUL_256) \
    X(LEVEL_MATMUL_32) X(LEVEL_MATMUL_64) X(LEVEL_MATMUL_128) \
    WARPGROUP_ATTENTION_ENTRIES(X)
// And these in a third, for the FP4 tensor cores of sm_120.
#define FP4_ENTRIES(X) X(FP4_MATMUL) X(FP4_MATMUL_16) X(FP4_TILED_MATMUL_32) X(FP4_TILED_MATMUL_128)
// clang-format on

#define CUDA_ENTRY_ID(name, ...) ENTRY_##name,
#define ALL_ENTRIES(X) CUDA_ENTRIES(X) WARPGROUP_ENTRIES(X) FP4_ENTRIES(X)
typedef enum { ALL_ENTRIES(CUDA_ENTRY_ID) ENTRY_COUNT } CudaEntry;

enum {
    PIECE_WIDTH = 256, // of a row, for one warp
    PIECE_WARPS = 8,
    STORE_WARPS = 4,
    ENCODE_THREADS = 128,
    SAMPLE_MOST_THREADS = 768, // with more, it would lack registers
    SAMPLE_DIGIT_BITS = 10,
    SAMPLE_BINS = 1 << SAMPLE_DIGIT_BITS,
};

typedef struct {
    uint64_t partials[LANES];
    uint32_t counts[SAMPLE_BINS], low[SAMPLE_BINS], high[SAMPLE_BINS];
    uint16_t pieces[SAMPLE_MOST_PIECES];
} SampleShared;

typedef struct {
    float heads[4 * MAX_HEAD_SIZE], guide[MAX_HEAD_SIZE];
    bool is_spoiled;
} EncodeShared;

typedef struct {
    uint32_t counters[MAX_EXPERTS], seat_count, block_count;
} GroupShared;

typedef struct {
    CudaEntry entry;
    int block_count, warp_count, shared_bytes;
    GpuArguments arguments;
    Tail tail;
} CudaLaunch;

typedef struct {
    int processor_count;
    int shared_bytes; // the most that a block may have
    GpuFeatures features;
} CudaCard;

// The choice depends on the number of rows and on the card. The first never changes a result.
CudaLaunch cuda_shape_launch(const GpuLaunch *launch, const CudaCard *card);
CudaLaunch cuda_shape_matmul(const GpuLaunch *launch, const CudaCard *card);
CudaLaunch cuda_shape_group(const GpuLaunch *launch);
CudaLaunch cuda_shape_recurrence(const GpuLaunch *launch, const CudaCard *card);
CudaLaunch cuda_shape_store(const GpuLaunch *launch);
CudaLaunch cuda_shape_attention(const GpuLaunch *launch, const CudaCard *card);
CudaLaunch cuda_shape_merge(const GpuLaunch *launch);
CudaLaunch cuda_shape_scores(const GpuLaunch *launch);

bool hopper_takes_matmul(const GpuLaunch *launch, const CudaCard *card);
CudaLaunch hopper_shape_matmul(const GpuLaunch *launch, const CudaCard *card);
CudaLaunch hopper_shape_attention(const GpuLaunch *launch, const CudaCard *card);
