// Between floats and halves. Vulkan's own functions may flush subnormal halves to zero, as many of
// Q6_K's scales are, and may cut instead of rounding.
#ifndef HALVES_GLSL
#define HALVES_GLSL

#include "common.glsl"

// Whether the shader runs with DenormPreserve for halves.
layout(constant_id = SUBNORMALS_CONSTANT) const int KEEPS_SUBNORMALS = 0;

vec2 widen_halves(uint word) {
    vec2 floats = unpackHalf2x16(word);
    if (KEEPS_SUBNORMALS != 0) return floats;
    uvec2 halves = uvec2(word, word >> 16);
    uvec2 small = floatBitsToUint(vec2(halves & 0x3ffu) * (1.0 / float(1 << 24)));
    return mix(floats, uintBitsToFloat(small | halves >> 15 << 31),
               equal(halves & 0x7c00u, uvec2(0)));
}

#define unpackHalf2x16 use_widen_halves_instead

vec4 floats_of(uvec2 halves) {
    return vec4(widen_halves(halves.x), widen_halves(halves.y));
}

// As the CPU rounds.
uint half_bits_of(float value) {
    uint bits = magnitude_bits(value),
         half_bits = (bits - (112u << 23) + 0xfffu + (bits >> 13 & 1u)) >> 13;
    if (bits < 113u << 23) half_bits = uint(roundEven(abs(value) * float(1 << 24)));
    if (bits >= 143u << 23) half_bits = bits > 0x7f800000u ? 0x7e00u : 0x7c00u;
    return half_bits | floatBitsToUint(value) >> 16 & 0x8000u;
}

// Cheaper: to the nearest, but ties away from zero. The caller sees to it that they are not too
// large, and that a NaN reaches the result in another way.
uvec2 round_to_halves(vec4 values) {
    values = uintBitsToFloat(floatBitsToUint(values) + 0x1000u & 0xffffe000u);
    return uvec2(packHalf2x16(values.xy), packHalf2x16(values.zw));
}

// The power of two that floats are divided by to fit halves well, from the magnitude_bits of their
// largest: as exponent_to_fit_halves of kernels/gpu/layout.h. A NaN if that is not finite.
float power_to_fit_halves(uint largest_bits) {
    if (largest_bits >= 0x7f800000u) return uintBitsToFloat(0x7fc00000u);
    return uintBitsToFloat(max(largest_bits >> 23, 15u) - 14 << 23);
}

// Exactly 1 / power.
float inverse_power(float power) {
    return uintBitsToFloat((254u << 23) - floatBitsToUint(power));
}

#endif
