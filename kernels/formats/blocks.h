// The blocks of the quantized formats, and the bit-level conversions that decoding and encoding
// share. A weight is a small integer, its level, times a scale. Halves are little-endian.
//
// The conversions have no branches, so that the compiler vectorizes the loops that call them.
#pragma once

#include "kernels/formats/formats.h"

enum { BLOCK_WIDTH = 32, K_BLOCK_WIDTH = 256 };

typedef uint16_t UnalignedHalf __attribute__((aligned(1)));

// weight = scale * level
typedef struct __attribute__((packed)) {
    uint16_t scale;
    int8_t levels[32];
} BlockQ8_0;

// weight = scale * (level - 8). Byte i holds level i in its low half and level i + 16 in its high.
typedef struct __attribute__((packed)) {
    uint16_t scale;
    uint8_t nibbles[16];
} BlockQ4_0;

// weight = scale * (level - 16). Bit i of `high_bits` is the fifth bit of level i.
typedef struct __attribute__((packed)) {
    uint16_t scale;
    uint32_t high_bits;
    uint8_t nibbles[16];
} BlockQ5_0;

// weight = scale * level + min, with levels placed as in Q4_0 and Q5_0
typedef struct __attribute__((packed)) {
    uint16_t scale, min;
    uint8_t nibbles[16];
} BlockQ4_1;

typedef struct __attribute__((packed)) {
    uint16_t scale, min;
    uint32_t high_bits;
    uint8_t nibbles[16];
} BlockQ5_1;

// weight = 2^(exponent - 128) * level. Nibbles are placed as in Q4_0, and pick from MXFP4_LEVELS.
typedef struct {
    uint8_t exponent;
    uint8_t nibbles[16];
} BlockMXFP4;

// weight = scale * level. Nibbles pick from IQ4_LEVELS.
typedef BlockQ4_0 BlockIQ4_NL;

// Q4_K and Q5_K have 8 groups of 32 weights, each with a scale and a min of 6 bits:
//   weight = scale * group's scale * level - min * group's min
// For i < 4, bytes i and i + 4 hold group i's scale and min, below the top two bits of group
// i + 4's. Byte i + 8 holds the low four bits of that group's scale, then those of its min.
typedef struct __attribute__((packed)) {
    uint16_t scale, min;
    uint8_t groups[12];
} BlockScales;

// Each run of 32 bytes holds one group in its low halves and the next group in its high halves.
typedef struct __attribute__((packed)) {
    BlockScales scales;
    uint8_t nibbles[128];
} BlockQ4_K;

// Bit g of high_bits[i] is the fifth bit of level i of group g.
typedef struct __attribute__((packed)) {
    BlockScales scales;
    uint8_t high_bits[32];
    uint8_t nibbles[128];
} BlockQ5_K;

// 16 groups of 16 weights: weight = scale * group's scale * (level - 32). In each half of the
// block, nibble byte i holds levels i and i + 64, and high byte i holds the top two bits of levels
// i, i + 32, i + 64 and i + 96.
typedef struct __attribute__((packed)) {
    uint8_t nibbles[2][64];
    uint8_t high_bits[2][32];
    int8_t group_scales[16];
    uint16_t scale;
} BlockQ6_K;

// 8 groups like IQ4_NL's blocks: weight = scale * group's scale * level. Group g has nibble g of
// `low_scales` and the bits from 2g of `high_scales`, which together are its scale plus 32.
typedef struct __attribute__((packed)) {
    uint16_t scale, high_scales;
    uint32_t low_scales;
    uint8_t nibbles[8][16];
} BlockIQ4_XS;

// 16 groups of 16 weights: weight = scale * group's scale * level - min * group's min. A group's
// byte has its scale under its min. In each half of the block, byte i holds levels i, i + 32,
// i + 64 and i + 96.
typedef struct __attribute__((packed)) {
    uint8_t groups[16];
    uint8_t low_bits[2][32];
    uint16_t scale, min;
} BlockQ2_K;

// 16 groups of 16 weights: weight = scale * group's scale * (level - 4). A level's low bits are
// placed as in Q2_K, and its third bit as Q5_K's fifth. The groups' scales, plus 32, have six bits:
// byte i of `low_scales` is for groups i and i + 8, and of `high_scales` for i, i + 4, i + 8, i
// + 12.
typedef struct __attribute__((packed)) {
    uint8_t high_bits[32];
    uint8_t low_bits[2][32];
    uint8_t low_scales[8], high_scales[4];
    uint16_t scale;
} BlockQ3_K;

static inline int iq4_xs_group_scale(const BlockIQ4_XS *block, int group) {
    int low = (int)(block->low_scales >> 4 * group & 15);
    return (low | (block->high_scales >> 2 * group & 3) << 4) - 32;
}

static inline int q3_k_group_scale(const BlockQ3_K *block, int group) {
    int low = block->low_scales[group % 8] >> group / 8 * 4 & 15;
    return (low | (block->high_scales[group % 4] >> group / 4 * 2 & 3) << 4) - 32;
}

enum { FLOAT_MAGNITUDE = 0x7fffffff, FLOAT_INFINITY = 0x7f800000, HALF_INFINITY = 0x7c00 };
// What turns a half's exponent into a float's, once it is shifted into place.
enum { HALF_REBIAS = (127 - 15) << 23 };

static inline uint32_t float_to_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t bits_select(bool condition, uint32_t yes, uint32_t no) {
    uint32_t mask = -(uint32_t)condition;
    return (yes & mask) | (no & ~mask);
}

static inline float half_widen(uint16_t half) {
    int32_t magnitude = half & 0x7fff;
    uint32_t bits = ((uint32_t)magnitude << 13) + HALF_REBIAS;
    bits += bits_select(magnitude >= HALF_INFINITY, HALF_REBIAS, 0);
    bits = bits_select(magnitude < 0x400, float_to_bits((float)magnitude * 0x1p-24f), bits);
    return float_from_bits(bits | (uint32_t)(half & 0x8000) << 16);
}

static inline uint16_t half_narrow(float value) {
    uint32_t bits = float_to_bits(value), magnitude = bits & FLOAT_MAGNITUDE;
    uint32_t half = (magnitude - HALF_REBIAS + 0xfff + (magnitude >> 13 & 1)) >> 13;
    // Floats just above 0.5 are spaced as subnormal halves are, so the addition does the rounding.
    uint32_t subnormal = float_to_bits(float_from_bits(magnitude) + 0.5f) - float_to_bits(0.5f);
    half = bits_select(magnitude < float_to_bits(0x1p-14f), subnormal, half);
    half = bits_select(magnitude >= float_to_bits(0x1p16f), HALF_INFINITY, half);
    half |= bits_select(magnitude > FLOAT_INFINITY, 0x200, 0); // a NaN stays one
    return (uint16_t)(half | (bits >> 16 & 0x8000));
}
