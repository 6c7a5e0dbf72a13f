// The jobs that write KV pages and attend to them.
#include "kernels/vulkan/jobs.h"

_Static_assert(sizeof(StorePush) <= PUSH_BYTES && sizeof(AttentionPush) <= PUSH_BYTES,
               "the push constants fit");

Job store_job(const GpuLaunch *launch) {
    const GpuStoreArguments *store = &launch->arguments.store;
    const CacheLayer *layer = &store->cache.layer;
    StorePush push = {dispatch_of(launch),
                      store->queries,
                      store->keys,
                      store->values,
                      store->frequencies,
                      store->long_frequencies,
                      store->temperatures,
                      store->axes,
                      store->frequency_count,
                      store->pairing == PAIRING_HALVES,
                      store->period,
                      store->temperature_count,
                      layer->latent_size,
                      store->magnitude,
                      shape_of(&store->cache)};
    if (layer_has_codes(layer))
        return JOB(push, {SHADER_encode}, .group_count = launch->row_count * layer->kv_head_count);
    int pair_count = (layer->head_count + layer->kv_head_count) *
                         head_chunk_count(layer->head_size) * STEP_WIDTH / 2 +
                     layer->latent_size / 2;
    return JOB(push, {SHADER_store},
               .group_count = launch->row_count * DIVIDE_UP(pair_count, GROUP_THREADS));
}

// Of attention_matrices.comp, at most.
static uint32_t attention_shared_bytes(int channel_count, int query_count) {
    enum { STRIDE = 64, PADDING = 16, OTHER_BYTES = 96 }; // the last are for each query's softmax
    int part = MIN(channel_count, PART_CHANNELS);
    int query_bytes = 2 * channel_count + PADDING, shares_bytes = (4 + 2) * STRIDE + 3 * PADDING;
    int tile_bytes = 2 * STRIDE * part + PADDING * MAX(STRIDE, part);
    return (uint32_t)(query_count * (query_bytes + shares_bytes + OTHER_BYTES) + tile_bytes +
                      2 * channel_count);
}

// How many queries a workgroup of attention_matrices.comp has; 0 if the plain shader is to be used,
// which depends on the layer alone. Eight threads have each query.
static int attention_matrix_queries(const GpuContext *context, int channel_count,
                                    int task_queries) {
    const Abilities *can = &context->vulkan->can;
    if (!(context->features & FEATURE_ATTENTION_MATRICES)) return 0;
    for (int count = task_queries > 16 ? 32 : 16; count >= 16; count /= 2) {
        if (8 * count <= can->most_matrix_threads &&
            attention_shared_bytes(channel_count, count) <=
                can->properties.limits.maxComputeSharedMemorySize)
            return count;
    }
    return 0;
}

Job attention_job(const GpuContext *context, const GpuLaunch *launch, GpuLoad load) {
    const Abilities *can = &context->vulkan->can;
    const GpuAttentionArguments *attention = &launch->arguments.attention;
    const CacheLayer *layer = &attention->cache.layer;
    AttentionPush push = {
        dispatch_of(launch),      attention->queries, attention->output,
        attention->slots,         attention->sinks,   attention->latent_queries,
        attention->distance_bias, attention->scale,   attention->cap,
        attention->bias_reach,    load.task_count,    shape_of(&attention->cache)};
    int task_queries = MIN(launch->row_count, TASK_ROWS) * layer->head_count / layer->kv_head_count;
    int scored_count = STEP_WIDTH * head_chunk_count(layer->head_size) + layer->latent_size;
    // Fewer queries leave a latent's workgroup registers for more of its parts.
    int matrix_queries =
        attention_matrix_queries(context, scored_count, layer->latent_size ? 16 : task_queries);
    int query_count = matrix_queries ?: scored_count > 256 ? 8 : 16; // what shared memory holds
    int summed_count = PART_CHANNELS * (layer->latent_size ? LATENT_OWN_PARTS(query_count) : 1);
    int part_count = DIVIDE_UP(cache_value_size(layer), summed_count);
    PipelineKey key = {matrix_queries ? SHADER_attention_matrices : SHADER_attention,
                       {head_chunk_count(layer->head_size), query_count,
                        ATTENTION_TRAITS(push.cache.key_bits, push.cache.value_bits,
                                         attention_adjusts_scores(attention)),
                        layer->latent_size / STEP_WIDTH}};
    if (matrix_queries) key = with_matrices(key, can, can->half_shape, 8 * query_count);
    return JOB(push, key,
               .group_count = load.task_count * DIVIDE_UP(task_queries, query_count) *
                              layer->kv_head_count * part_count,
               .work = (double)load.seen_count * layer->head_count * scored_count *
                       (1 + part_count) * FLOAT_WORK);
}

Job scores_job(const GpuLaunch *launch) {
    const GpuScoresArguments *scores = &launch->arguments.scores;
    int memory_size = scores->cache.group.memory_size;
    ScoresPush push = {dispatch_of(launch), scores->queries,         scores->output,
                       scores->heads,       scores->width,           memory_size,
                       scores->scale,       shape_of(&scores->cache)};
    int group_count = launch->row_count * __builtin_popcount(scores->heads);
    return JOB(push, {SHADER_scores}, .group_count = group_count,
               .work = (double)group_count * memory_size * push.cache.head_size * FLOAT_WORK);
}
