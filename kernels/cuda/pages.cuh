// Where the kernels find a head in a KV page.
#pragma once

#include "kernels/cuda/warp.cuh"

// ---- A head of a page that warpgroups read; indices count halves ----

// The keys of the first 8 tokens, as 16-bit floats are drawn in operands.cuh, and then of the
// others.
DEVICE int core_key_index(int head_size, int token, int channel) {
    int matrix = (token / 8 * head_size + channel) / STEP_WIDTH * 2 + channel % 4 / 2;
    return (matrix * 8 + token % 8) * 8 + channel % STEP_WIDTH / 4 * 2 + channel % 2;
}

// Here a matrix's row is a channel. Each 8 of them have tokens 0 to 7, and then 8 to 15. A latent
// lies like this on every card.
DEVICE int core_value_index(int token, int channel) {
    int matrix = channel / 8 * 2 + token / 8;
    return (matrix * 8 + channel % 8) * 8 + token % 8;
}

// ---- Any head ----

// Of keys that are halves.
DEVICE int cache_key_index(const GpuCache &cache, int token, int channel) {
    return cache.by_warpgroups ? core_key_index(cache.layer.head_size, token, channel)
                               : key_index(token, channel);
}

// A mask that keeps the halves of two neighbouring positions if they are in a range.
DEVICE uint32_t seen_halves(int position, int first, int end) {
    return (position >= first && position < end ? 0xffffu : 0) |
           (position + 1 >= first && position + 1 < end ? 0xffff0000u : 0);
}

DEVICE uint8_t *cache_head(const GpuCache &cache, GpuAddress page, int kv_head) {
    return global<uint8_t>(page + cache.page_offset) + kv_head * cache.head_bytes;
}
