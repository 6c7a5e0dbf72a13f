// What the two variants for 64-bit Arm share. They give the same bits as those for x86-64.
#pragma once

#include <arm_neon.h>

#define LANES 4
#define DOT_LANE_BITS 32
#define DOT_CODES_SIGNED 1
#define INT8_TILE_ROWS 4
#define TILE_PANELS 1
#define FLOAT_TILE_ROWS 4
#define NUMERICS "cpu arm 2"
#include "kernels/cpu/simd/vector.h"

INLINE Floats floats_multiply_add(Floats a, Floats b, Floats c) {
    return vfmaq_f32(c, a, b);
}

// Arm's own maximum treats NaNs and zeroes in another way.
INLINE Floats floats_max(Floats a, Floats b) {
    return vbslq_f32(vcgtq_f32(a, b), a, b);
}

INLINE Floats floats_from_halves(const void *halves) {
    return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(halves)));
}

INLINE void floats_to_halves(Floats values, void *halves) {
    vst1_u8(halves, vreinterpret_u8_f16(vcvt_f16_f32(values)));
}

INLINE Words words_from_shorts(const void *shorts) {
    return vmovl_u16(vreinterpret_u16_u8(vld1_u8(shorts)));
}

INLINE Ints ints_from_bytes(const void *bytes) {
    return vmovl_s16(vget_low_s16(vmovl_s8(vget_low_s8((int8x16_t)words_broadcast(bytes)))));
}

INLINE void ints_to_bytes(Ints values, void *bytes) {
    int8x8_t narrow = vqmovn_s16(vcombine_s16(vqmovn_s32(values), vdup_n_s16(0)));
    memcpy(bytes, &narrow, LANES);
}

INLINE Words dot_add(Words dots, Words codes, Words inputs) {
    return (Words)vdotq_s32((int32x4_t)dots, (int8x16_t)codes, (int8x16_t)inputs);
}

INLINE Ints pairs_dot(Words a, Words b) {
    int16x8_t first = (int16x8_t)a, second = (int16x8_t)b;
    return vpaddq_s32(vmull_s16(vget_low_s16(first), vget_low_s16(second)),
                      vmull_high_s16(first, second));
}

INLINE Words bytes_look_up(ByteTable table, Words indexes) {
    return (Words)vqtbl1q_u8(table, (uint8x16_t)indexes);
}
