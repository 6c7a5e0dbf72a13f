#include "kernels/cuda/geometry.h"

enum {
    ALWAYS_WIDE_ROWS = 256,
    ATTENTION_WARPS_PER_PROCESSOR = 8, // as many as its registers hold
    ATTENTION_SHARED_BYTES = 32 << 10,
    LOGITS_PER_THREAD = 16,
    DELTA_BLOCKS_PER_PROCESSOR = 16, // more than it holds, so that short runs fill in
};

static CudaLaunch shape_rows(CudaEntry entry, const GpuLaunch *launch) {
    int piece_count = DIVIDE_UP(launch->arguments.rows.width, PIECE_WIDTH);
    return (CudaLaunch){entry, launch->row_count * DIVIDE_UP(piece_count, PIECE_WARPS),
                        MIN(piece_count, PIECE_WARPS), LANES * sizeof(float), launch->arguments};
}

static int matmul_panel_block_count(const GpuLaunch *launch, int panel_count) {
    int count = 0;
    for (int i = 0; i < MATMUL_MOST_PRODUCTS; i++) {
        count += DIVIDE_UP(launch->arguments.matmul.products[i].matrix.row_count,
                           panel_count * TILE_ROWS);
    }
    return count;
}

// Blocks of `level` have two to that power of tiles.
static CudaLaunch shape_matmul_as(const GpuLaunch *launch, int level, int panel_count,
                                  int token_block_count) {
    static const CudaEntry entries[] = {ENTRY_MATMUL, ENTRY_MATMUL_16, ENTRY_MATMUL_32,
                                        ENTRY_MATMUL_64};
    int panel_block_count = matmul_panel_block_count(launch, panel_count);
    CudaLaunch shaped = {entries[level], panel_block_count * token_block_count, MATMUL_WARPS,
                         matmul_shared_bytes(1 << level), launch->arguments};
    GpuMatmulArguments *matmul = &shaped.arguments.matmul;
    matmul->token_block_count = token_block_count, matmul->panel_block_count = panel_block_count;
    matmul->panel_count = panel_count, matmul->turn_count = MATMUL_WARPS / panel_count;
    return shaped;
}

static CudaLaunch shape_matmul_at(const GpuLaunch *launch, int level) {
    return shape_matmul_as(launch, level, matmul_panel_count(1 << level),
                           DIVIDE_UP(launch->row_count, TILE_TOKENS << level));
}

// The widest blocks move the fewest bytes, but a card needs enough of them to be busy.
static CudaLaunch shape_matmul(const GpuLaunch *launch, int processor_count) {
    int row_count = launch->row_count, level = row_count <= 8 ? 0 : row_count <= 16 ? 1 : 2;
    if (row_count >= ALWAYS_WIDE_ROWS ||
        (row_count > 32 && shape_matmul_at(launch, 3).block_count >= processor_count))
        level = 3;
    return shape_matmul_at(launch, level);
}

static int experts_level(const GpuGrouping *grouping, int row_count) {
    int count = grouping_busy_seat_count(grouping, row_count);
    return count <= 8 ? 0 : count <= 16 ? 1 : count <= 32 ? 2 : 3;
}

// Experts are many and have few slabs. So a block takes more panels, while warps would otherwise
// lack a slab or the card still has enough blocks, and each warp streams a longer stretch.
static CudaLaunch shape_expert_matmul(const GpuLaunch *launch, int processor_count) {
    const GpuMatmulArguments *matmul = &launch->arguments.matmul;
    int level = experts_level(&matmul->grouping, launch->row_count);
    int block_count =
        grouping_most_blocks(&matmul->grouping, launch->row_count, TILE_TOKENS << level);
    int panel_count = matmul_panel_count(1 << level);
    while (!matmul_staged_tile_count(1 << level) && panel_count < MATMUL_WARPS &&
           (2 * panel_count * matmul->products[0].matrix.slab_count <= MATMUL_WARPS ||
            block_count * matmul_panel_block_count(launch, 2 * panel_count) >= processor_count))
        panel_count *= 2;
    return shape_matmul_as(launch, level, panel_count, block_count);
}

static CudaLaunch shape_group(const GpuLaunch *launch) {
    CudaLaunch shaped = {ENTRY_GROUP, 1, MAX_EXPERTS / LANES, sizeof(GroupShared),
                         launch->arguments};
    GpuRouteArguments *route = &shaped.arguments.route;
    route->block_seats = TILE_TOKENS << experts_level(&route->grouping, launch->row_count);
    route->block_count =
        grouping_most_blocks(&route->grouping, launch->row_count, route->block_seats);
    return shaped;
}

static CudaLaunch shape_adapt(const GpuLaunch *launch) {
    return (CudaLaunch){ENTRY_ADAPT,
                        launch->row_count * adapt_block_count(&launch->arguments.adapt),
                        ADAPT_WARPS, sizeof(float) * ADAPT_WARPS * TILE_ROWS, launch->arguments};
}

static CudaLaunch shape_convolve(const GpuLaunch *launch) {
    int width = recurrence_width(&launch->arguments.recurrence.shape);
    return (CudaLaunch){ENTRY_CONVOLVE, launch->row_count * DIVIDE_UP(width, 4 * CONVOLVE_THREADS),
                        CONVOLVE_THREADS / LANES, 0, launch->arguments};
}

static CudaLaunch shape_delta(const GpuLaunch *launch, int processor_count) {
    int per_run = matrix_strip_count(&launch->arguments.recurrence.shape) / DELTA_WARPS;
    int run_count = DIVIDE_UP(processor_count * DELTA_BLOCKS_PER_PROCESSOR, per_run);
    return (CudaLaunch){ENTRY_DELTA, per_run * MIN(run_count, launch->row_count), DELTA_WARPS,
                        sizeof(DeltaShared), launch->arguments};
}

static CudaLaunch shape_store(const GpuLaunch *launch) {
    const CacheLayer *layer = &launch->arguments.store.cache.layer;
    if (layer_has_codes(layer)) {
        return (CudaLaunch){ENTRY_STORE_CODES, launch->row_count * layer->kv_head_count,
                            ENCODE_THREADS / LANES, sizeof(EncodeShared), launch->arguments};
    }
    int warp_count = launch->row_count * (layer->head_count + layer->kv_head_count);
    return (CudaLaunch){ENTRY_STORE, DIVIDE_UP(warp_count, STORE_WARPS), STORE_WARPS, 0,
                        launch->arguments};
}

static CudaLaunch shape_attention(const GpuLaunch *launch, int processor_count) {
    const CacheLayer *layer = &launch->arguments.attention.cache.layer;
    int queries_bytes = head_chunk_count(layer->head_size) * CHUNK_BYTES;
    int warp_count = MIN(ATTENTION_SHARED_BYTES / queries_bytes, ATTENTION_MOST_WARPS);
    return (CudaLaunch){layer_has_codes(layer) ? ENTRY_ATTENTION_ON_CODES : ENTRY_ATTENTION,
                        processor_count * (ATTENTION_WARPS_PER_PROCESSOR / warp_count), warp_count,
                        warp_count * queries_bytes, launch->arguments};
}

// A draw narrows by the number of warps, so it needs two.
static CudaLaunch shape_sample(const GpuLaunch *launch) {
    int thread_count =
        MIN(launch->arguments.sample.vocabulary_size / LOGITS_PER_THREAD, SAMPLE_MOST_THREADS);
    return (CudaLaunch){ENTRY_SAMPLE, launch->row_count, MAX(2, thread_count / LANES),
                        sizeof(SampleShared), launch->arguments};
}

#define ROW_CASE(name, number)                                                                     \
    case KERNEL_##name: return shape_rows(ENTRY_##name, launch);

CudaLaunch cuda_shape_launch(const GpuLaunch *launch, int processor_count) {
    switch (launch->kernel) {
        ROW_KERNELS(ROW_CASE)
    case KERNEL_MATMUL:
        return launch->arguments.matmul.grouping.groups
                   ? shape_expert_matmul(launch, processor_count)
                   : shape_matmul(launch, processor_count);
    case KERNEL_ROUTE: return (CudaLaunch){ENTRY_ROUTE, launch->row_count, 1, 0, launch->arguments};
    case KERNEL_GROUP: return shape_group(launch);
    case KERNEL_ADAPT: return shape_adapt(launch);
    case KERNEL_CONVOLVE: return shape_convolve(launch);
    case KERNEL_DELTA: return shape_delta(launch, processor_count);
    case KERNEL_STORE: return shape_store(launch);
    case KERNEL_ATTENTION: return shape_attention(launch, processor_count);
    case KERNEL_SAMPLE: return shape_sample(launch);
    case KERNEL_PROBE:
        return (CudaLaunch){ENTRY_PROBE, launch->row_count, PROBE_THREADS / LANES, 0,
                            launch->arguments};
    }
    __builtin_unreachable();
}
