#include "kernels/cuda/geometry.h"

enum { LOGITS_PER_THREAD = 16 };

static CudaLaunch shape_rows(CudaEntry entry, const GpuLaunch *launch) {
    int piece_count = DIVIDE_UP(launch->arguments.rows.width, PIECE_WIDTH);
    return (CudaLaunch){entry, launch->row_count * DIVIDE_UP(piece_count, PIECE_WARPS),
                        MIN(piece_count, PIECE_WARPS), LANES * sizeof(float), launch->arguments};
}

static CudaLaunch shape_adapt(const GpuLaunch *launch) {
    return (CudaLaunch){ENTRY_ADAPT,
                        launch->row_count * adapt_block_count(&launch->arguments.adapt),
                        ADAPT_WARPS, sizeof(float) * ADAPT_WARPS * TILE_ROWS, launch->arguments};
}

// A draw narrows by the number of warps, so it needs two.
static CudaLaunch shape_sample(const GpuLaunch *launch) {
    const GpuSampleArguments *sample = &launch->arguments.sample;
    if (sample->phase == SAMPLE_RANK || sample->phase == SAMPLE_WEIGH) {
        return (CudaLaunch){ENTRY_SAMPLE_PARTS,
                            launch->row_count * sample_part_count(sample->vocabulary_size), LANES,
                            sizeof(SampleShared), launch->arguments};
    }
    int thread_count = MIN(sample->vocabulary_size / LOGITS_PER_THREAD, SAMPLE_MOST_THREADS);
    return (CudaLaunch){ENTRY_SAMPLE, launch->row_count, MAX(2, thread_count / LANES),
                        sizeof(SampleShared), launch->arguments};
}

#define ROW_CASE(name, number)                                                                     \
    case KERNEL_##name: return shape_rows(ENTRY_##name, launch);

CudaLaunch cuda_shape_launch(const GpuLaunch *launch, const CudaCard *card) {
    if (launch->kernel == KERNEL_MERGE) return cuda_shape_merge(launch);
    switch (launch->kernel) {
        ROW_KERNELS(ROW_CASE)
        RECURRENCE_KERNELS(KERNEL_CASE) return cuda_shape_recurrence(launch, card);
    case KERNEL_MATMUL:
        return hopper_takes_matmul(launch, card) ? hopper_shape_matmul(launch, card)
                                                 : cuda_shape_matmul(launch, card);
    case KERNEL_ROUTE: return (CudaLaunch){ENTRY_ROUTE, launch->row_count, 1, 0, launch->arguments};
    case KERNEL_GROUP: return cuda_shape_group(launch);
    case KERNEL_ADAPT: return shape_adapt(launch);
    case KERNEL_STORE: return cuda_shape_store(launch);
    case KERNEL_ATTENTION:
        return launch->arguments.attention.cache.by_warpgroups
                   ? hopper_shape_attention(launch, card)
                   : cuda_shape_attention(launch, card);
    case KERNEL_SCORES: return cuda_shape_scores(launch);
    case KERNEL_SAMPLE: return shape_sample(launch);
    case KERNEL_PROBE:
        return (CudaLaunch){ENTRY_PROBE, launch->row_count, PROBE_THREADS / LANES, 0,
                            launch->arguments};
    }
    __builtin_unreachable();
}
