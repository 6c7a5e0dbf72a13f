// The one step of the int8 matmul that differs by weight format: from a panel's block to codes and
// scales, one lane for each row.
//
// A step is one vector of codes: four inputs' worth. A run is the steps that share an integer
// multiplier and one dot-product sum. Where that sum has 16-bit halves, runs are short enough that
// it fits: each half takes 2 products a step, and 16 products of 16 * 127, or 8 of 32 * 127, stay
// below 32768. Q8_0 then goes as two runs over the same inputs, its high nibbles and its low ones.
#pragma once

#include "kernels/cpu/simd/vector.h"

#define NIBBLES 0x0f0f0f0fu
#define NARROW_DOTS (DOT_LANE_BITS == 16)

enum { MOST_RUNS = 16 };

typedef struct {
    Words multipliers[MOST_RUNS][PARTS]; // for each run of a K format, as dots_widen takes them
    Words minimums[4][PARTS];            // in pairs, in the order of a Slab's sums
    Floats scale[PARTS], minimum_scale[PARTS];
} BlockScales;

INLINE bool is_k(Format format) {
    return format_form(format) == FORM_BLOCKS_OF_256;
}

INLINE bool has_minimums(Format format) {
    return format == FORMAT_Q4_K || format == FORMAT_Q5_K;
}

INLINE bool goes_by_nibbles(Format format) {
    return format == FORMAT_Q8_0 && NARROW_DOTS;
}

INLINE int block_width(Format format) {
    return is_k(format) ? 256 : 32;
}

INLINE int block_steps(Format format) {
    return block_width(format) / 4 * (goes_by_nibbles(format) ? 2 : 1);
}

INLINE int run_steps(Format format) {
    return format == FORMAT_Q6_K || (format == FORMAT_Q5_K && NARROW_DOTS) ? 4 : 8;
}

INLINE int block_runs(Format format) {
    return block_steps(format) / run_steps(format);
}

// A small signed number in each lane, in the form that dots_widen multiplies by.
INLINE Words dots_multiplier(Words value) {
    return NARROW_DOTS ? (value & 0xffff) | value << 16 : value;
}

INLINE Ints dots_widen(Words dots, Words multiplier) {
    return NARROW_DOTS ? pairs_dot(dots, multiplier) : (Ints)(dots * multiplier);
}

// What the sum of run `run` of block `block` starts from.
INLINE Words dots_seed(Format format, const Slab *slab, int block, int run) {
    if (has_minimums(format) || (goes_by_nibbles(format) && run == 1)) return (Words){0};
    Words seed = words_broadcast(&slab->seeds[is_k(format) ? run : block]);
    int doublings = format == FORMAT_Q5_0 ? 1 : format == FORMAT_Q8_0 && !NARROW_DOTS ? 4 : 0;
    return NARROW_DOTS ? (Words)((Pairs)seed << doublings) : seed << doublings;
}

INLINE Words block_word(const uint8_t *block, int index, int part) {
    return words_load(block + 4 * (index * PANEL_ROWS + part * LANES));
}

// Moves the bits `mask << from` of each byte to `mask << 4`, above a nibble.
INLINE Words high_bits(Words bits, int from, uint32_t mask) {
    return (from < 4 ? bits << (4 - from) : bits >> (from - 4)) & mask * 0x10101010u;
}

INLINE Words unpack_codes(Format format, const uint8_t *block, int step, int part) {
    int group = step / 8, word = step % 8; // 32 inputs make a group
    switch (format) {
    case FORMAT_Q8_0: {
        Words codes = block_word(block, word, part);
        if (!NARROW_DOTS) return codes ^ 0x80808080u;
        return group == 0 ? (codes >> 4 & NIBBLES) ^ 0x08080808u : codes & NIBBLES;
    }
    case FORMAT_Q4_0: return block_word(block, word % 4, part) >> word / 4 * 4 & NIBBLES;
    case FORMAT_Q5_0:
        return (block_word(block, 1 + word % 4, part) >> word / 4 * 4 & NIBBLES) |
               high_bits(block_word(block, 0, part), word, 1);
    case FORMAT_Q4_K:
        return block_word(block, 3 + group / 2 * 8 + word, part) >> group % 2 * 4 & NIBBLES;
    case FORMAT_Q5_K:
        return (block_word(block, 11 + group / 2 * 8 + word, part) >> group % 2 * 4 & NIBBLES) |
               high_bits(block_word(block, 3 + word, part), group, 1);
    default: { // Q6_K
        int half = group / 4, quarter = group % 4;
        Words low = block_word(block, half * 16 + quarter % 2 * 8 + word, part);
        return (low >> quarter / 2 * 4 & NIBBLES) |
               high_bits(block_word(block, 32 + half * 8 + word, part), 2 * quarter, 3);
    }
    }
}

// Q4_K and Q5_K have eight 6-bit multipliers and eight 6-bit minimums in three words.
INLINE void unpack_six_bit_scales(Format format, const uint8_t *block, int part,
                                  BlockScales *scales) {
    Words a = block_word(block, 0, part), b = block_word(block, 1, part);
    Words c = block_word(block, 2, part);
    Words multipliers[2] = {a & 0x3f3f3f3fu, (c & NIBBLES) | high_bits(a, 6, 3)};
    Words minimums[2] = {b & 0x3f3f3f3fu, (c >> 4 & NIBBLES) | high_bits(b, 6, 3)};
    UNROLL for (int run = 0; run < block_runs(format); run++) {
        int group = run * run_steps(format) / 8;
        Words multiplier = multipliers[group / 4] >> group % 4 * 8 & 255;
        scales->multipliers[run][part] = NARROW_DOTS ? multiplier | multiplier << 16 : multiplier;
    }
    UNROLL for (int pair = 0; pair < 4; pair++) {
        scales->minimums[pair][part] = minimums[pair / 2] >> pair % 2 * 8 & 0x00ff00ffu;
    }
}

INLINE void unpack_scales(Format format, const uint8_t *block, BlockScales *scales) {
    const uint8_t *halves = block + 4 * PANEL_ROWS * block_layout(format).word_count;
    FOR_PARTS (part) {
        scales->scale[part] = floats_from_halves(halves + 2 * part * LANES);
        if (has_minimums(format)) {
            scales->minimum_scale[part] =
                -floats_from_halves(halves + 2 * (PANEL_ROWS + part * LANES));
            unpack_six_bit_scales(format, block, part, scales);
        }
        if (format != FORMAT_Q6_K) continue;
        UNROLL for (int run = 0; run < MOST_RUNS; run++) {
            Ints on_top = (Ints)(block_word(block, 48 + run / 4, part) << (24 - run % 4 * 8));
            scales->multipliers[run][part] = dots_multiplier((Words)(on_top >> 24));
        }
    }
}

INLINE Words run_multiplier(Format format, const BlockScales *scales, int run, int part) {
    if (is_k(format)) return scales->multipliers[run][part];
    return dots_multiplier((Words){0} + (goes_by_nibbles(format) && run == 0 ? 16 : 1));
}
