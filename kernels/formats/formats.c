// The table of formats, and decoding. Inner loops have fixed counts and no branches, which is what
// gcc asks of a loop before it vectorizes it at -O2.
#include "kernels/formats/formats.h"

#include <strings.h>

#include "kernels/formats/blocks.h"

const FormatInfo FORMATS[FORMAT_COUNT] = {
    [FORMAT_F32] = {"F32", 1, sizeof(float)},
    [FORMAT_F16] = {"F16", 1, sizeof(uint16_t)},
    [FORMAT_BF16] = {"BF16", 1, sizeof(uint16_t)},
    [FORMAT_Q8_0] = {"Q8_0", BLOCK_WIDTH, sizeof(BlockQ8_0)},
    [FORMAT_Q4_0] = {"Q4_0", BLOCK_WIDTH, sizeof(BlockQ4_0)},
    [FORMAT_Q5_0] = {"Q5_0", BLOCK_WIDTH, sizeof(BlockQ5_0)},
    [FORMAT_Q4_K] = {"Q4_K", K_BLOCK_WIDTH, sizeof(BlockQ4_K)},
    [FORMAT_Q5_K] = {"Q5_K", K_BLOCK_WIDTH, sizeof(BlockQ5_K)},
    [FORMAT_Q6_K] = {"Q6_K", K_BLOCK_WIDTH, sizeof(BlockQ6_K)},
    [FORMAT_MXFP4] = {"MXFP4", BLOCK_WIDTH, sizeof(BlockMXFP4)},
    [FORMAT_Q4_1] = {"Q4_1", BLOCK_WIDTH, sizeof(BlockQ4_1)},
    [FORMAT_Q5_1] = {"Q5_1", BLOCK_WIDTH, sizeof(BlockQ5_1)},
    [FORMAT_IQ4_NL] = {"IQ4_NL", BLOCK_WIDTH, sizeof(BlockIQ4_NL)},
    [FORMAT_IQ4_XS] = {"IQ4_XS", K_BLOCK_WIDTH, sizeof(BlockIQ4_XS)},
    [FORMAT_Q2_K] = {"Q2_K", K_BLOCK_WIDTH, sizeof(BlockQ2_K)},
    [FORMAT_Q3_K] = {"Q3_K", K_BLOCK_WIDTH, sizeof(BlockQ3_K)},
};

bool format_parse(const char *name, Format *format) {
    for (Format candidate = 0; candidate < FORMAT_COUNT; candidate++) {
        if (strcasecmp(name, FORMATS[candidate].name) == 0) {
            *format = candidate;
            return true;
        }
    }
    return false;
}

float half_to_float(uint16_t half) {
    return half_widen(half);
}

uint16_t half_from_float(float value) {
    return half_narrow(value);
}

static inline float bfloat_widen(uint16_t bits) {
    return float_from_bits((uint32_t)bits << 16);
}

static inline void decode_16_bits(const UnalignedHalf *restrict halves, size_t width,
                                  float *restrict values, float widen(uint16_t)) {
    size_t at = 0;
    for (; at + BLOCK_WIDTH <= width; at += BLOCK_WIDTH) {
        for (size_t i = 0; i < BLOCK_WIDTH; i++) values[at + i] = widen(halves[at + i]);
    }
    for (; at < width; at++) values[at] = widen(halves[at]);
}

static void decode_q8_0(const void *restrict source, float *restrict values) {
    const BlockQ8_0 *block = source;
    float scale = half_widen(block->scale);
    for (int i = 0; i < BLOCK_WIDTH; i++) values[i] = scale * (float)block->levels[i];
}

static void decode_q4_0(const void *restrict source, float *restrict values) {
    const BlockQ4_0 *block = source;
    float scale = half_widen(block->scale);
    for (int i = 0; i < 16; i++) {
        values[i] = scale * (float)((block->nibbles[i] & 15) - 8);
        values[i + 16] = scale * (float)((block->nibbles[i] >> 4) - 8);
    }
}

static void decode_q5_0(const void *restrict source, float *restrict values) {
    const BlockQ5_0 *block = source;
    float scale = half_widen(block->scale);
    for (int i = 0; i < BLOCK_WIDTH; i++) {
        int low = block->nibbles[i % 16] >> (i / 16 * 4) & 15;
        int high = (int)(block->high_bits >> i & 1);
        values[i] = scale * (float)((low | high << 4) - 16);
    }
}

static void decode_groups(const BlockScales *scales, const uint8_t *restrict nibbles,
                          const uint8_t *restrict high_bits, float *restrict values) {
    for (int group = 0; group < 8; group++) {
        const uint8_t *packed = scales->groups + group % 4;
        int group_scale = group < 4 ? packed[0] & 63 : (packed[8] & 15) | packed[0] >> 6 << 4;
        int group_min = group < 4 ? packed[4] & 63 : packed[8] >> 4 | packed[4] >> 6 << 4;
        float scale = half_widen(scales->scale) * (float)group_scale;
        float min = half_widen(scales->min) * (float)group_min;
        for (int i = 0; i < 32; i++) {
            int low = nibbles[group / 2 * 32 + i] >> (group % 2 * 4) & 15;
            int high = high_bits[i] >> group & 1;
            values[group * 32 + i] = scale * (float)(low | high << 4) - min;
        }
    }
}

static void decode_q4_k(const void *restrict source, float *restrict values) {
    static const uint8_t no_high_bits[32];
    const BlockQ4_K *block = source;
    decode_groups(&block->scales, block->nibbles, no_high_bits, values);
}

static void decode_q5_k(const void *restrict source, float *restrict values) {
    const BlockQ5_K *block = source;
    decode_groups(&block->scales, block->nibbles, block->high_bits, values);
}

static void decode_q6_k(const void *restrict source, float *restrict values) {
    const BlockQ6_K *block = source;
    for (int group = 0; group < 16; group++) {
        int half = group / 8, start = group % 8 * 16;
        float scale = half_widen(block->scale) * (float)block->group_scales[group];
        for (int i = 0; i < 16; i++) {
            int low = block->nibbles[half][start % 64 + i] >> (start / 64 * 4) & 15;
            int high = block->high_bits[half][start % 32 + i] >> (start / 32 * 2) & 3;
            values[group * 16 + i] = scale * (float)((low | high << 4) - 32);
        }
    }
}

static void decode_with_min(uint16_t scale, uint16_t min, const uint8_t *restrict nibbles,
                            uint32_t high_bits, float *restrict values) {
    for (int i = 0; i < BLOCK_WIDTH; i++) {
        int low = nibbles[i % 16] >> (i / 16 * 4) & 15, high = (int)(high_bits >> i & 1);
        values[i] = half_widen(scale) * (float)(low | high << 4) + half_widen(min);
    }
}

static void decode_q4_1(const void *restrict source, float *restrict values) {
    const BlockQ4_1 *block = source;
    decode_with_min(block->scale, block->min, block->nibbles, 0, values);
}

static void decode_q5_1(const void *restrict source, float *restrict values) {
    const BlockQ5_1 *block = source;
    decode_with_min(block->scale, block->min, block->nibbles, block->high_bits, values);
}

static const float MXFP4_TABLE[] = {MXFP4_LEVELS}, IQ4_TABLE[] = {IQ4_LEVELS};

static void decode_by_table(const float *restrict table, float scale,
                            const uint8_t *restrict nibbles, float *restrict values) {
    for (int i = 0; i < 16; i++) {
        values[i] = scale * table[nibbles[i] & 15];
        values[i + 16] = scale * table[nibbles[i] >> 4];
    }
}

static void decode_mxfp4(const void *restrict source, float *restrict values) {
    const BlockMXFP4 *block = source;
    float scale = float_from_bits(mxfp4_scale_bits(block->exponent));
    decode_by_table(MXFP4_TABLE, scale, block->nibbles, values);
}

static void decode_iq4_nl(const void *restrict source, float *restrict values) {
    const BlockIQ4_NL *block = source;
    decode_by_table(IQ4_TABLE, half_widen(block->scale), block->nibbles, values);
}

static void decode_iq4_xs(const void *restrict source, float *restrict values) {
    const BlockIQ4_XS *block = source;
    for (int group = 0; group < 8; group++) {
        float scale = half_widen(block->scale) * (float)iq4_xs_group_scale(block, group);
        decode_by_table(IQ4_TABLE, scale, block->nibbles[group], values + group * 32);
    }
}

static void decode_q2_k(const void *restrict source, float *restrict values) {
    const BlockQ2_K *block = source;
    for (int group = 0; group < 16; group++) {
        const uint8_t *low_bits = block->low_bits[group / 8] + group % 2 * 16;
        float scale = half_widen(block->scale) * (float)(block->groups[group] & 15);
        float min = half_widen(block->min) * (float)(block->groups[group] >> 4);
        for (int i = 0; i < 16; i++)
            values[group * 16 + i] = scale * (float)(low_bits[i] >> group % 8 / 2 * 2 & 3) - min;
    }
}

static void decode_q3_k(const void *restrict source, float *restrict values) {
    const BlockQ3_K *block = source;
    for (int group = 0; group < 16; group++) {
        float scale = half_widen(block->scale) * (float)q3_k_group_scale(block, group);
        for (int i = 0; i < 16; i++) {
            int low = block->low_bits[group / 8][group % 2 * 16 + i] >> group % 8 / 2 * 2 & 3;
            int high = block->high_bits[group % 2 * 16 + i] >> group / 2 & 1;
            values[group * 16 + i] = scale * (float)((low | high << 2) - 4);
        }
    }
}

static void (*const BLOCK_DECODERS[FORMAT_COUNT])(const void *, float *) = {
    [FORMAT_Q8_0] = decode_q8_0,     [FORMAT_Q4_0] = decode_q4_0,     [FORMAT_Q5_0] = decode_q5_0,
    [FORMAT_Q4_K] = decode_q4_k,     [FORMAT_Q5_K] = decode_q5_k,     [FORMAT_Q6_K] = decode_q6_k,
    [FORMAT_MXFP4] = decode_mxfp4,   [FORMAT_Q4_1] = decode_q4_1,     [FORMAT_Q5_1] = decode_q5_1,
    [FORMAT_IQ4_NL] = decode_iq4_nl, [FORMAT_IQ4_XS] = decode_iq4_xs, [FORMAT_Q2_K] = decode_q2_k,
    [FORMAT_Q3_K] = decode_q3_k,
};

void format_decode(Format format, const void *blocks, size_t width, float *values) {
    switch (format) {
    case FORMAT_F32: memcpy(values, blocks, width * sizeof(float)); break;
    case FORMAT_F16: decode_16_bits(blocks, width, values, half_widen); break;
    case FORMAT_BF16: decode_16_bits(blocks, width, values, bfloat_widen); break;
    default:
        for (size_t at = 0; at < width; at += FORMATS[format].block_width) {
            BLOCK_DECODERS[format](blocks, values + at);
            blocks = (const char *)blocks + FORMATS[format].block_bytes;
        }
    }
}
