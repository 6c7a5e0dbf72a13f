// What both shaders that write KV pages use: RoPE, and the places of halves.
#ifndef STORE_GLSL
#define STORE_GLSL

#extension GL_EXT_shader_16bit_storage : require
#define PUSH StorePush
#include "cache.glsl"
#include "common.glsl"
#include "halves.glsl"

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

Floats head_in(uint64_t rows, int head_count, int row, int head) {
    return Floats(float_row(rows, head_count * push.cache.head_size, row) +
                  uint(4 * head * push.cache.head_size));
}

// The channels of a head's pair, of which the first `frequency_count` turn.
ivec2 pair_channels(int pair, int frequency_count) {
    return pair < frequency_count && push.pairs_halves != 0 ? ivec2(pair, pair + frequency_count)
                                                            : 2 * pair + ivec2(0, 1);
}

vec2 pair_rotate(vec2 two, GpuRow row, int pair) {
    uint64_t frequencies = row.is_long != 0 ? push.long_frequencies : push.frequencies;
    int place = row.position;
    if (push.axes != 0) place = row.coordinates[int(Floats(push.axes).at[pair])];
    precise float angle = float(place) * Floats(frequencies).at[pair];
    vec2 turn = cosine_and_sine(angle) * push.magnitude;
    return vec2(two.x * turn.x - two.y * turn.y, two.x * turn.y + two.y * turn.x);
}

float query_temperature(int position) {
    if (push.temperatures == 0) return 1;
    return Floats(push.temperatures).at[min(position / push.period, push.temperature_count - 1)];
}

bool half_is_finite(uint half_bits) {
    return (half_bits & 0x7c00u) != 0x7c00u;
}

void write_key_half(uint64_t head, int token, int channel, uint half_bits) {
    int lane = token % 8 * 4 + channel % 16 / 4;
    Halves(head).at[(channel / 16 * CHUNK_QUADS + lane) * 8 + token / 8 * 4 + channel % 4] =
        uint16_t(half_bits);
}

void write_value_half(uint64_t head, int token, int channel, uint half_bits) {
    int lane = channel % 8 * 4 + token % 8 / 2,
        index = channel % 16 / 8 * 4 + token / 8 * 2 + token % 2;
    Halves(head_values(head)).at[(channel / 16 * CHUNK_QUADS + lane) * 8 + index] =
        uint16_t(half_bits);
}

#endif
