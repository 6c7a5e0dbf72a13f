// The shapes of the attention that warps do, and of its merge.
#include "kernels/cuda/geometry.h"

enum {
    MOST_ROWS_MERGED_APART = 64,
    ATTENTION_WARPS_PER_PROCESSOR = 8, // as many as its registers hold
    ATTENTION_SHARED_BYTES = 32 << 10,
};

static CudaEntry shared_attention_entry(const GpuAttentionArguments *attention) {
    bool has_codes = layer_has_codes(&attention->cache.layer);
    // Those for one size of head know no caps or biases.
    int size = attention_adjusts_scores(attention) ? 0 : attention->cache.layer.head_size;
    if (size == 128)
        return has_codes ? ENTRY_SHARED_ATTENTION_128_ON_CODES : ENTRY_SHARED_ATTENTION_128;
    if (has_codes) return ENTRY_SHARED_ATTENTION_ON_CODES;
    return size == 64 ? ENTRY_SHARED_ATTENTION_64 : ENTRY_SHARED_ATTENTION;
}

// A block has a processor to itself. It gives up stages and then warps until a ring fits beside the
// queries; false if none does.
static bool shape_shared_attention(const GpuLaunch *launch, const CudaCard *card,
                                   CudaLaunch *shaped) {
    const CacheLayer *layer = &launch->arguments.attention.cache.layer;
    CudaEntry entry = shared_attention_entry(&launch->arguments.attention);
    bool holds_queries = entry == ENTRY_SHARED_ATTENTION_64 || entry == ENTRY_SHARED_ATTENTION_128;
    int queries_bytes = holds_queries ? 0 : head_chunk_count(layer->head_size) * CHUNK_BYTES;
    for (int i = 0; i < 4; i++) {
        int warp_count = SHARED_ATTENTION_WARPS >> i / 2;
        int stage_count = SHARED_ATTENTION_STAGES - i % 2;
        int ring_bytes = stage_count * STRIDE_PAGES * head_bytes(layer);
        int ring_count =
            MIN(warp_count, (card->shared_bytes - warp_count * queries_bytes) / ring_bytes);
        if (ring_count < 1) continue;
        *shaped =
            (CudaLaunch){entry, card->processor_count, warp_count,
                         warp_count * queries_bytes + ring_count * ring_bytes, launch->arguments};
        shaped->arguments.attention.stage_count = stage_count;
        shaped->arguments.attention.ring_count = ring_count;
        return true;
    }
    return false;
}

// One stage fits every card.
static CudaLaunch shape_latent_attention(const GpuLaunch *launch, const CudaCard *card) {
    int stage_bytes = STRIDE_PAGES * head_bytes(&launch->arguments.attention.cache.layer);
    int stage_count = MIN((card->shared_bytes - LATENT_SCORES_BYTES) / stage_bytes,
                          card->features & FEATURE_SHARED_ATTENTION ? SHARED_ATTENTION_STAGES : 1);
    CudaLaunch shaped = {ENTRY_LATENT_ATTENTION, card->processor_count, LATENT_WARPS,
                         LATENT_SCORES_BYTES + stage_count * stage_bytes, launch->arguments};
    shaped.arguments.attention.stage_count = stage_count;
    return shaped;
}

CudaLaunch cuda_shape_attention(const GpuLaunch *launch, const CudaCard *card) {
    const CacheLayer *layer = &launch->arguments.attention.cache.layer;
    if (layer->latent_size) return shape_latent_attention(launch, card);
    CudaLaunch shaped;
    if (card->features & FEATURE_SHARED_ATTENTION && shape_shared_attention(launch, card, &shaped))
        return shaped;
    int queries_bytes = head_chunk_count(layer->head_size) * CHUNK_BYTES;
    int warp_count = MIN(ATTENTION_SHARED_BYTES / queries_bytes, ATTENTION_MOST_WARPS);
    return (CudaLaunch){layer_has_codes(layer) ? ENTRY_ATTENTION_ON_CODES : ENTRY_ATTENTION,
                        card->processor_count * (ATTENTION_WARPS_PER_PROCESSOR / warp_count),
                        warp_count, warp_count * queries_bytes, launch->arguments};
}

// Few rows may have many spans each, and then need the whole card.
CudaLaunch cuda_shape_merge(const GpuLaunch *launch) {
    int block_rows = launch->row_count > MOST_ROWS_MERGED_APART ? PIECE_WARPS : 1;
    int piece_count = DIVIDE_UP(launch->arguments.rows.width, PIECE_WIDTH);
    CudaLaunch shaped = {ENTRY_MERGE, piece_count * DIVIDE_UP(launch->row_count, block_rows),
                         PIECE_WARPS, block_rows * PIECE_WIDTH * (int)sizeof(float),
                         launch->arguments};
    shaped.arguments.rows.block_rows = block_rows;
    return shaped;
}

CudaLaunch cuda_shape_scores(const GpuLaunch *launch) {
    int head_count = __builtin_popcount(launch->arguments.scores.heads);
    return (CudaLaunch){ENTRY_SCORES, launch->row_count * head_count, SCORES_WARPS, 0,
                        launch->arguments};
}

CudaLaunch cuda_shape_store(const GpuLaunch *launch) {
    const CacheLayer *layer = &launch->arguments.store.cache.layer;
    if (layer_has_codes(layer)) {
        return (CudaLaunch){ENTRY_STORE_CODES, launch->row_count * layer->kv_head_count,
                            ENCODE_THREADS / LANES, sizeof(EncodeShared), launch->arguments};
    }
    int warp_count = launch->row_count * (layer->head_count + layer->kv_head_count);
    return (CudaLaunch){ENTRY_STORE, DIVIDE_UP(warp_count, STORE_WARPS), STORE_WARPS, 0,
                        launch->arguments};
}
