// The scores of chosen heads of cross-attention. A block has one head of one row, and its threads
// take the positions in turn.
#pragma once

#include "kernels/cuda/pages.cuh"

DEVICE void give_scores(const GpuArguments &arguments) {
    const GpuScoresArguments &scores = arguments.scores;
    const GpuCache &cache = scores.cache;
    const CacheLayer &layer = cache.layer;
    Step step(arguments);
    int index = (int)blockIdx.x / __popc(scores.heads);
    int nth = (int)blockIdx.x % __popc(scores.heads);
    GpuRow row = step.row(MIN(index, step.count - 1));
    await_earlier_kernels();
    if (index >= step.count || !row.wants_scores) return;
    uint32_t heads = scores.heads;
    ROLLED for (int i = 0; i < nth; i++) heads &= heads - 1;
    int head = __ffs((int)heads) - 1, kv_head = head / (layer.head_count / layer.kv_head_count);
    const float *query = float_row(scores.queries, layer.head_count * layer.head_size, index) +
                         head * layer.head_size;
    float *output = float_row(scores.output, scores.width, index) + nth * cache.group.memory_size;
    ROLLED for (int position = (int)threadIdx.x; position < row.visible_end;
                position += (int)blockDim.x) {
        GpuAddress page = step.page_table(row, cache)[position / PAGE_TOKENS];
        const uint16_t *keys = (const uint16_t *)cache_head(cache, page, kv_head);
        float sum = 0;
        _Pragma("unroll 8") for (int channel = 0; channel < layer.head_size; channel++) {
            uint16_t key = keys[cache_key_index(cache, position % PAGE_TOKENS, channel)];
            sum = fmaf(query[channel], half_value(key), sum);
        }
        output[position] = sum * scores.scale;
    }
}

ENTRY(SCORES, (SCORES_WARPS * LANES), 4, give_scores(arguments))
