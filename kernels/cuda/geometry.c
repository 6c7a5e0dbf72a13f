#include "kernels/cuda/geometry.h"

enum {
    ALWAYS_WIDE_ROWS = 256,
    ATTENTION_WARPS_PER_PROCESSOR = 8, // as many as its registers hold
    ATTENTION_SHARED_BYTES = 32 << 10,
    LOGITS_PER_THREAD = 16,
};

static CudaLaunch shape_rows(CudaEntry entry, const GpuLaunch *launch) {
    int piece_count = DIVIDE_UP(launch->arguments.rows.width, PIECE_WIDTH);
    return (CudaLaunch){entry, launch->row_count * DIVIDE_UP(piece_count, PIECE_WARPS),
                        MIN(piece_count, PIECE_WARPS), LANES * sizeof(float), launch->arguments};
}

static int matmul_block_count(const GpuLaunch *launch, int tile_count) {
    int count = 0;
    for (int i = 0; i < MATMUL_MOST_PRODUCTS; i++) {
        count += DIVIDE_UP(launch->arguments.matmul.products[i].matrix.row_count,
                           matmul_panel_count(tile_count) * TILE_ROWS);
    }
    return count * DIVIDE_UP(launch->row_count, tile_count * TILE_TOKENS);
}

// The widest blocks move the fewest bytes, but a card needs enough of them to be busy.
static CudaLaunch shape_matmul(const GpuLaunch *launch, int processor_count) {
    int row_count = launch->row_count, level = row_count <= 8 ? 0 : row_count <= 16 ? 1 : 2;
    if (row_count >= ALWAYS_WIDE_ROWS ||
        (row_count > 32 && matmul_block_count(launch, 8) >= processor_count))
        level = 3;
    int tile_count = 1 << level;
    CudaLaunch shaped = {ENTRY_matmul_8 + level, matmul_block_count(launch, tile_count),
                         MATMUL_WARPS, matmul_shared_bytes(tile_count), launch->arguments};
    shaped.arguments.matmul.token_block_count = DIVIDE_UP(row_count, tile_count * TILE_TOKENS);
    return shaped;
}

static CudaLaunch shape_store(const GpuLaunch *launch) {
    const CacheLayer *layer = &launch->arguments.store.cache.layer;
    if (layer_has_codes(layer)) {
        return (CudaLaunch){ENTRY_encode, launch->row_count * layer->kv_head_count,
                            ENCODE_THREADS / LANES, sizeof(EncodeShared), launch->arguments};
    }
    int warp_count = launch->row_count * (layer->head_count + layer->kv_head_count);
    return (CudaLaunch){ENTRY_store, DIVIDE_UP(warp_count, STORE_WARPS), STORE_WARPS, 0,
                        launch->arguments};
}

static CudaLaunch shape_attention(const GpuLaunch *launch, int processor_count) {
    const CacheLayer *layer = &launch->arguments.attention.cache.layer;
    int queries_bytes = head_chunk_count(layer->head_size) * CHUNK_BYTES;
    int warp_count = MIN(ATTENTION_SHARED_BYTES / queries_bytes, ATTENTION_MOST_WARPS);
    return (CudaLaunch){layer_has_codes(layer) ? ENTRY_attention_on_codes : ENTRY_attention,
                        processor_count * (ATTENTION_WARPS_PER_PROCESSOR / warp_count), warp_count,
                        warp_count * queries_bytes, launch->arguments};
}

// A draw narrows by the number of warps, so it needs two.
static CudaLaunch shape_sample(const GpuLaunch *launch) {
    int thread_count =
        MIN(launch->arguments.sample.vocabulary_size / LOGITS_PER_THREAD, SAMPLE_MOST_THREADS);
    return (CudaLaunch){ENTRY_sample, launch->row_count, MAX(2, thread_count / LANES),
                        sizeof(SampleShared), launch->arguments};
}

CudaLaunch cuda_shape_launch(const GpuLaunch *launch, int processor_count) {
    switch (launch->kernel) {
    case KERNEL_EMBED: return shape_rows(ENTRY_embed, launch);
    case KERNEL_NORM: return shape_rows(ENTRY_norm, launch);
    case KERNEL_SELECT: return shape_rows(ENTRY_select, launch);
    case KERNEL_MERGE: return shape_rows(ENTRY_merge, launch);
    case KERNEL_GATE: return shape_rows(ENTRY_gate, launch);
    case KERNEL_ROUND: return shape_rows(ENTRY_round, launch);
    case KERNEL_MATMUL: return shape_matmul(launch, processor_count);
    case KERNEL_STORE: return shape_store(launch);
    case KERNEL_ATTENTION: return shape_attention(launch, processor_count);
    case KERNEL_SAMPLE: return shape_sample(launch);
    default:
        return (CudaLaunch){ENTRY_probe, launch->row_count, PROBE_THREADS / LANES, 0,
                            launch->arguments};
    }
}
