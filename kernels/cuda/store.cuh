// RoPE and the write to the KV page, for layers that keep only halves. A warp has one head of one
// row: of the queries, which it turns where they are, or of the keys and values.
#pragma once

#include "kernels/cuda/pages.cuh"

DEVICE bool half_is_finite(uint32_t half) {
    return (half & 0x7c00) != 0x7c00;
}

DEVICE float2 pair_rotate(const GpuStoreArguments &store, float2 pair, const GpuRow &row,
                          int index) {
    GpuAddress frequencies = row.is_long ? store.long_frequencies : store.frequencies;
    int place = row.position;
    if (store.axes) { // without an index, so that the row stays in registers
        int axis = (int)global<const float>(store.axes)[index];
        place = axis == AXIS_TIME   ? row.coordinates[AXIS_TIME]
                : axis == AXIS_DOWN ? row.coordinates[AXIS_DOWN]
                                    : row.coordinates[AXIS_ACROSS];
    }
    float sine, cosine;
    sincosf((float)place * global<const float>(frequencies)[index], &sine, &cosine);
    sine *= store.magnitude, cosine *= store.magnitude;
    return make_float2(fmaf(pair.x, cosine, -pair.y * sine), fmaf(pair.x, sine, pair.y * cosine));
}

DEVICE float query_temperature(const GpuStoreArguments &store, const GpuRow &row) {
    if (!store.temperatures) return 1;
    int index = MIN(row.position / store.period, store.temperature_count - 1);
    return global<const float>(store.temperatures)[index];
}

// Calls `put` with each channel that turns, and its new value.
template <class Put>
DEVICE void head_rotate(const GpuStoreArguments &store, const float *head, const GpuRow &row,
                        Put put) {
    for (int i = lane_index(); i < store.frequency_count; i += LANES) {
        int first = store.pairing == PAIRING_HALVES ? i : 2 * i;
        int second = store.pairing == PAIRING_HALVES ? i + store.frequency_count : 2 * i + 1;
        float2 turned = pair_rotate(store, make_float2(head[first], head[second]), row, i);
        put(first, turned.x);
        put(second, turned.y);
    }
}

DEVICE void store_head(const GpuStoreArguments &store, int row, int kv_head, const GpuRow &place,
                       uint16_t *stored) {
    const CacheLayer &layer = store.cache.layer;
    int size = layer.head_size, padded_size = head_chunk_count(size) * STEP_WIDTH;
    int value_size = cache_value_size(&layer), token = place.position % PAGE_TOKENS;
    const float *keys = float_row(store.keys, layer.kv_head_count * size, row) + kv_head * size;
    const float *values =
        float_row(store.values, layer.kv_head_count * value_size, row) + kv_head * value_size;

    // Tensor cores also multiply the values of positions that a row does not see, by zero. So a
    // value that is not finite is stored as zero, and spoils its keys instead.
    bool is_spoiled = false;
    for (int channel = lane_index(); channel < ROUND_UP(value_size, STEP_WIDTH); channel += LANES) {
        uint16_t half = (uint16_t)halves_pack(channel < value_size ? values[channel] : 0, 0);
        bool is_finite = half_is_finite(half);
        int index = store.cache.by_warpgroups || layer.latent_size
                        ? core_value_index(token, channel)
                        : value_index(token, channel);
        stored[padded_size * PAGE_TOKENS + index] = is_finite ? half : 0;
        is_spoiled |= !is_finite;
    }
    is_spoiled = __ballot_sync(ALL_LANES, is_spoiled);
    auto put = [&](int channel, float key) {
        int index = cache_key_index(store.cache, token, channel);
        stored[index] = (uint16_t)halves_pack(is_spoiled ? NAN : key, 0);
    };
    head_rotate(store, keys, place, put);
    for (int channel = 2 * store.frequency_count + lane_index(); channel < padded_size;
         channel += LANES)
        put(channel, channel < size ? keys[channel] : 0);
}

// The KV heads count first, and then those of the queries.
DEVICE void store_or_rotate(const GpuStoreArguments &store, int index, int head, const GpuRow &row,
                            GpuAddress page) {
    const CacheLayer &layer = store.cache.layer;
    if (head < layer.kv_head_count) {
        uint16_t *stored = (uint16_t *)cache_head(store.cache, page, head);
        if (store.keys) store_head(store, index, head, row, stored);
        return;
    }
    float *queries = float_row(store.queries, layer.head_count * layer.head_size, index) +
                     (head - layer.kv_head_count) * layer.head_size;
    float temperature = query_temperature(store, row);
    head_rotate(store, queries, row,
                [&](int channel, float query) { queries[channel] = query * temperature; });
    ROLLED for (int channel = 2 * store.frequency_count + lane_index();
                store.temperatures && channel < layer.head_size; channel += LANES)
        queries[channel] *= temperature;
}

DEVICE void store_kv(const GpuArguments &arguments) {
    const GpuStoreArguments &store = arguments.store;
    const CacheLayer &layer = store.cache.layer;
    Step step(arguments);
    int warp = (int)blockIdx.x * STORE_WARPS + warp_index();
    int index = warp / (layer.kv_head_count + layer.head_count);
    int head = warp % (layer.kv_head_count + layer.head_count);
    GpuRow row = step.row(MIN(index, step.count - 1));
    GpuAddress page = step.page_of(row, store.cache);
    await_earlier_kernels();
    if (index < step.count) store_or_rotate(store, index, head, row, page);
}
