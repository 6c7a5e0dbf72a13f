#version 460
// RoPE and the write to the KV page. A thread has two channels of one head of one row: of the
// queries, which it turns where they are, or of the keys and values.
#extension GL_EXT_shader_16bit_storage : require
#define PUSH StorePush
#include "cache.glsl"
#include "common.glsl"

layout(local_size_x = GROUP_THREADS) in;

ARRAY_OF(Halves, uint16_t, 2);

// Vulkan's own cosine and sine are good to 11 bits, and only near zero. This finds the fraction of
// a turn in integers, and takes a series within an eighth of a turn of an axis.
vec2 cosine_and_sine(float angle) {
    uint bits = magnitude_bits(angle);
    uint64_t mantissa = bits & 0x7fffffu | 0x800000u;
    uint64_t turns = mantissa * 0x28be60dbUL + (mantissa * 0x9391054aUL >> 32); // 2^64 / 2 pi
    int shift = 127 + 23 - int(bits >> 23);
    uint fraction = uint(shift >= 0 ? turns >> min(shift, 63) : turns << min(-shift, 63));
    uint axis = (fraction + (1u << 29)) >> 30;
    float x = float(int(fraction - (axis << 30))) * 1.46291807926715968e-9, square = x * x;
    float sine =
        x +
        x * square * (-1.0 / 6 + square * (1.0 / 120 + square * (-1.0 / 5040 + square / 362880)));
    float cosine =
        1 + square * (-0.5 +
                      square * (1.0 / 24 +
                                square * (-1.0 / 720 + square * (1.0 / 40320 - square / 3628800))));
    vec2 result = axis % 2 == 0 ? vec2(cosine, sine) : vec2(-sine, cosine);
    if (axis >= 2) result = -result;
    return angle < 0 ? vec2(result.x, -result.y) : result;
}

// packHalf2x16 may cut instead of rounding.
uint half_of(float value) {
    uint bits = magnitude_bits(value),
         half_bits = (bits - (112u << 23) + 0xfffu + (bits >> 13 & 1u)) >> 13;
    if (bits < 113u << 23) half_bits = uint(roundEven(abs(value) * float(1 << 24)));
    if (bits >= 143u << 23) half_bits = bits > 0x7f800000u ? 0x7e00u : 0x7c00u;
    return half_bits | floatBitsToUint(value) >> 16 & 0x8000u;
}

vec2 load_pair(Floats head, ivec2 channels) {
    return vec2(channels.x < push.cache.head_size ? head.at[channels.x] : 0,
                channels.y < push.cache.head_size ? head.at[channels.y] : 0);
}

Floats head_in(uint64_t rows, int head_count, int row, int head) {
    return Floats(float_row(rows, head_count * push.cache.head_size, row) +
                  uint(4 * head * push.cache.head_size));
}

void main() {
    int pair_count = 8 * head_chunk_count(),
        row_size = (push.cache.head_count + push.cache.kv_head_count) * pair_count;
    int groups_per_row = DIVIDE_UP(row_size, GROUP_THREADS);
    int index = WORKGROUP / groups_per_row,
        item = WORKGROUP % groups_per_row * GROUP_THREADS + THREAD;
    if (index >= step_count() || item >= row_size) return;
    GpuRow row = step_row(index);
    int head = item / pair_count, pair = item % pair_count;
    bool turns = pair < push.frequency_count, is_query = head < push.cache.head_count;
    ivec2 channels = turns && push.pairs_halves != 0 ? ivec2(pair, pair + push.frequency_count)
                                                     : 2 * pair + ivec2(0, 1);
    if (!is_query) head -= push.cache.head_count;
    Floats source = is_query ? head_in(push.queries, push.cache.head_count, index, head)
                             : head_in(push.keys, push.cache.kv_head_count, index, head);
    vec2 two = load_pair(source, channels);
    if (turns) {
        precise float angle = float(row.position) * Floats(push.frequencies).at[pair];
        vec2 turn = cosine_and_sine(angle);
        two = vec2(two.x * turn.x - two.y * turn.y, two.x * turn.y + two.y * turn.x);
        if (is_query) source.at[channels.x] = two.x, source.at[channels.y] = two.y;
    }
    if (is_query) return;

    vec2 values = load_pair(head_in(push.values, push.cache.kv_head_count, index, head), channels);
    Halves stored = Halves(cache_head(page_table(row), row.position, head));
    int token = row.position % PAGE_TOKENS;
    [[unroll]] for (int i = 0; i < 2; i++) {
        int chunk = channels[i] / 16, channel = channels[i] % 16;
        uint key = half_of(two[i]), value = half_of(values[i]);
        // Values that a row does not see are multiplied by zero, so one that is not finite is
        // stored as zero, and spoils its key instead.
        if ((value & 0x7c00u) == 0x7c00u) key = 0x7e00u, value = 0;
        int key_lane = token % 8 * 4 + channel / 4, value_lane = channel % 8 * 4 + token % 8 / 2;
        stored.at[(chunk * CHUNK_QUADS + key_lane) * 8 + token / 8 * 4 + channel % 4] =
            uint16_t(key);
        stored.at[((head_chunk_count() + chunk) * CHUNK_QUADS + value_lane) * 8 + channel / 8 * 4 +
                  token / 8 * 2 + token % 2] = uint16_t(value);
    }
}
