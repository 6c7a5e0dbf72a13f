#version 460
// RoPE and the write to the KV page, for layers that keep only halves. A thread has two channels of
// one head of one row: of the queries, which it turns where they are, or of the keys and values.
// A latent has threads of its own, after those.
#include "store.glsl"

layout(local_size_x = GROUP_THREADS) in;

vec2 load_pair(Floats head, ivec2 channels) {
    return vec2(channels.x < push.cache.head_size ? head.at[channels.x] : 0,
                channels.y < push.cache.head_size ? head.at[channels.y] : 0);
}

// Values that a row does not see are multiplied by zero. So one that is not finite is stored as
// zero, and spoils a key instead.
const uint SPOILED_KEY = 0x7e00u;

Floats latent_of(int index) {
    return Floats(float_row(push.values, push.latent_size, index));
}

void store_latent_pair(int index, GpuRow row, int pair) {
    uint64_t stored = head_values(cache_head(page_table(row), row.position, 0));
    [[unroll]] for (int i = 0; i < 2; i++) {
        uint value = half_bits_of(latent_of(index).at[2 * pair + i]);
        write_key_half(stored, row.position % PAGE_TOKENS, 2 * pair + i,
                       half_is_finite(value) ? value : 0);
    }
}

// Each pair of keys answers for some of the latent's channels.
bool latent_is_finite(int index, int pair, int pair_count) {
    uint largest = 0;
    for (int at = pair; at < push.latent_size; at += pair_count)
        largest = max(largest, magnitude_bits(latent_of(index).at[at]));
    return half_is_finite(half_bits_of(uintBitsToFloat(largest)));
}

void store_pair(int index, GpuRow row, int head, ivec2 channels, vec2 keys, bool is_spoiled) {
    uint64_t stored = cache_head(page_table(row), row.position, head);
    int token = row.position % PAGE_TOKENS;
    bool has_values = push.latent_size == 0;
    vec2 values =
        has_values
            ? load_pair(head_in(push.values, push.cache.kv_head_count, index, head), channels)
            : vec2(0);
    [[unroll]] for (int i = 0; i < 2; i++) {
        uint key = half_bits_of(keys[i]), value = half_bits_of(values[i]);
        if (is_spoiled || !half_is_finite(value)) key = SPOILED_KEY, value = 0;
        write_key_half(stored, token, channels[i], key);
        if (has_values) write_value_half(stored, token, channels[i], value);
    }
}

void main() {
    int pair_count = 8 * head_chunk_count();
    int head_items = (push.cache.head_count + push.cache.kv_head_count) * pair_count;
    int row_size = head_items + push.latent_size / 2;
    int groups_per_row = DIVIDE_UP(row_size, GROUP_THREADS);
    int index = WORKGROUP / groups_per_row,
        item = WORKGROUP % groups_per_row * GROUP_THREADS + THREAD;
    if (index >= step_count() || item >= row_size) return;
    GpuRow row = step_row(index);
    int head = item / pair_count, pair = item % pair_count;
    bool turns = pair < push.frequency_count, is_query = head < push.cache.head_count;
    if (!is_query && push.keys == 0) return;
    if (item >= head_items) {
        store_latent_pair(index, row, item - head_items);
        return;
    }
    ivec2 channels = pair_channels(pair, push.frequency_count);
    if (!is_query) head -= push.cache.head_count;
    Floats source = is_query ? head_in(push.queries, push.cache.head_count, index, head)
                             : head_in(push.keys, push.cache.kv_head_count, index, head);
    vec2 two = load_pair(source, channels);
    if (turns) two = pair_rotate(two, row, pair);
    if (!is_query) {
        store_pair(index, row, head, channels, two, !latent_is_finite(index, pair, pair_count));
    } else if (turns || push.temperatures != 0) {
        two *= query_temperature(row.position);
        if (channels.x < push.cache.head_size) source.at[channels.x] = two.x;
        if (channels.y < push.cache.head_size) source.at[channels.y] = two.y;
    }
}
