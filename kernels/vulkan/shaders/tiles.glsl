// Tiles of weights and of input, as kernels/gpu/layout.h draws them, and the scaling of their sums.
//
// Two things differ from that file, since only shaders read these inputs: the form for floats holds
// four floats for each lane and step, and the form by 256 has each group's sum as a float where the
// form by 32 has its scale.
#ifndef TILES_GLSL
#define TILES_GLSL

#include "common.glsl"

const int F32 = 0, F16 = 1, BF16 = 2, Q8_0 = 3, Q4_0 = 4, Q5_0 = 5, Q4_K = 6, Q5_K = 7, Q6_K = 8;
const int MXFP4 = 9, Q4_1 = 10, Q5_1 = 11, IQ4_NL = 12, IQ4_XS = 13, Q2_K = 14, Q3_K = 15;
const int INPUT_QUADS = 146, INPUT_GROUP_WORDS = 512, INPUT_SCALE_WORDS = 576;

#define IS_FLOAT(format) ((format) <= BF16)
#define IS_AMONG(format, set) (((set) >> (format)&1) != 0)
// A float for each group, and maybe a second one.
#define HAS_GROUP_SCALES(format)                                                                   \
    IS_AMONG(format,                                                                               \
             1 << Q8_0 | 1 << Q4_0 | 1 << Q5_0 | 1 << MXFP4 | 1 << Q4_1 | 1 << Q5_1 | 1 << IQ4_NL)
#define HAS_GROUP_MINIMUMS(format) IS_AMONG(format, 1 << Q4_1 | 1 << Q5_1)
// Of the K formats. Those that have no multiplier for each step have one for each group.
#define HAS_STEP_MULTIPLIERS(format) IS_AMONG(format, 1 << Q2_K | 1 << Q3_K | 1 << Q6_K)
#define HAS_MINIMUMS(format) IS_AMONG(format, 1 << Q2_K | 1 << Q4_K | 1 << Q5_K)
#define HAS_TABLE(format) IS_AMONG(format, 1 << MXFP4 | 1 << IQ4_NL | 1 << IQ4_XS)

int tile_bits(int format) {
    if (IS_FLOAT(format)) return format == F32 ? 32 : 16;
    return format == Q8_0                                        ? 8
           : format == Q6_K                                      ? 6
           : format == Q3_K                                      ? 3
           : format == Q2_K                                      ? 2
           : IS_AMONG(format, 1 << Q5_0 | 1 << Q5_1 | 1 << Q5_K) ? 5
                                                                 : 4;
}

int tile_width(int format) {
    return IS_FLOAT(format) ? 64 : 256;
}

int tile_scales_quad(int format) {
    return tile_width(format) * tile_bits(format) / 8;
}

#define ROW_SCALES_BYTES(format)                                                                   \
    (IS_FLOAT(format) ? 0 : IS_AMONG(format, 1 << MXFP4 | 1 << IQ4_XS) ? 8 : 16)
#define ROW_HALF_COUNT(format)                                                                     \
    (HAS_GROUP_MINIMUMS(format)                                                  ? 8               \
     : (format) == Q2_K                                                          ? 2               \
     : IS_FLOAT(format) || IS_AMONG(format, 1 << Q3_K | 1 << Q6_K | 1 << IQ4_XS) ? 1               \
                                                                                 : 0)

Quads tile_at(uint64_t tiles, int format, int slab_count, int panel, int slab) {
    int quad_count =
        tile_scales_quad(format) + ROW_SCALES_BYTES(format) + 2 * ROW_HALF_COUNT(format);
    return Quads(tiles + uint64_t(panel * slab_count + slab) * uint64_t(16 * quad_count));
}

// Four weights of a step in a float format: of row g, or of row g + 8.
vec4 tile_floats(Quads tile, int format, int step, int lane, int row_half) {
    if (format == F32) return uintBitsToFloat(tile.at[(2 * step + row_half) * CHUNK_QUADS + lane]);
    uvec4 quad = tile.at[step * CHUNK_QUADS + lane];
    uvec2 words = row_half == 0 ? quad.xy : quad.zw;
    if (format == F16) return vec4(unpackHalf2x16(words.x), unpackHalf2x16(words.y));
    return uintBitsToFloat(
        uvec4(words.x << 16, words.x & 0xffff0000u, words.y << 16, words.y & 0xffff0000u));
}

// Shaders have no shuffle of bytes, so these two work out kernels/formats/formats.h's tables from a
// nibble in each byte.
uvec4 mxfp4_levels(uvec4 nibbles) {
    uvec4 sizes = nibbles & 0x07070707u, signs = nibbles >> 3 & 0x01010101u;
    sizes += (sizes & (sizes >> 2 & 0x01010101u) * 3) + (sizes + 0x01010101u >> 2 & 0x02020202u);
    return (sizes ^ signs * 0x7f) + signs ^ signs << 7;
}

#define BYTES(level) (uint((level)&255) * 0x01010101u)
#define CHOOSE(ones, a, b) ((a) ^ (((a) ^ (b)) & (ones)))
#define AMONG_4(a, b, c, d)                                                                        \
    CHOOSE(second, CHOOSE(first, BYTES(a), BYTES(b)), CHOOSE(first, BYTES(c), BYTES(d)))

uvec4 iq4_levels(uvec4 nibbles) {
    uvec4 first = (nibbles & 0x01010101u) * 255, second = (nibbles >> 1 & 0x01010101u) * 255;
    uvec4 third = (nibbles >> 2 & 0x01010101u) * 255, fourth = (nibbles >> 3 & 0x01010101u) * 255;
    uvec4 a = AMONG_4(-127, -104, -83, -65), b = AMONG_4(-49, -35, -22, -10);
    uvec4 c = AMONG_4(1, 13, 25, 38), d = AMONG_4(53, 69, 89, 113);
    uvec4 low = CHOOSE(third, a, b), high = CHOOSE(third, c, d);
    return CHOOSE(fourth, low, high);
}

// A lane's signed bytes for groups 2 * pair and 2 * pair + 1, in units of level_unit.
void tile_levels(Quads tile, int format, int pair, int lane, out uvec4 even, out uvec4 odd) {
    int bits = tile_bits(format);
    if (bits == 8) {
        even = tile.at[2 * pair * CHUNK_QUADS + lane];
        odd = tile.at[(2 * pair + 1) * CHUNK_QUADS + lane];
        return;
    }
    if (bits < 4) {
        uvec4 top = tile.at[pair / 2 * CHUNK_QUADS + lane] << pair % 2 * 4;
        even = top & 0xc0c0c0c0u;
        odd = top << 2 & 0xc0c0c0c0u;
        if (bits == 2) {
            even >>= 6, odd >>= 6;
            return;
        }
        uvec4 rest = tile.at[2 * CHUNK_QUADS + lane] >> 2 * pair;
        even |= rest << 5 & 0x20202020u;
        odd |= rest << 4 & 0x20202020u;
        return;
    }
    uvec4 top = tile.at[pair * CHUNK_QUADS + lane];
    if (bits == 4 && format != Q4_0) {
        even = top >> 4 & 0x0f0f0f0fu;
        odd = top & 0x0f0f0f0fu;
        if (format == MXFP4) {
            even = mxfp4_levels(even), odd = mxfp4_levels(odd);
        } else if (HAS_TABLE(format)) {
            even = iq4_levels(even), odd = iq4_levels(odd);
        }
        return;
    }
    even = top & 0xf0f0f0f0u;
    odd = top << 4 & 0xf0f0f0f0u;
    if (bits == 5) {
        uvec4 rest = tile.at[4 * CHUNK_QUADS + lane] >> 2 * pair;
        even |= rest << 3 & 0x08080808u;
        odd |= rest << 2 & 0x08080808u;
    } else if (bits == 6) {
        uvec4 rest = tile.at[(4 + pair / 2) * CHUNK_QUADS + lane] >> pair % 2 * 4;
        even |= rest << 2 & 0x0c0c0c0cu;
        odd |= rest & 0x0c0c0c0cu;
    }
    if (format == Q5_K || format == Q5_1) even >>= 3, odd >>= 3;
}

// MXFP4's scales are taken doubled.
float level_unit(int format) {
    if (HAS_TABLE(format)) return format == MXFP4 ? 0.5 : 1.0;
    if (HAS_MINIMUMS(format) || HAS_GROUP_MINIMUMS(format)) return 1.0;
    return 1.0 / float(1 << (8 - tile_bits(format)));
}

// ---- A row's scales in one tile ----

struct RowScales {
    uvec4 words, minimums;
    vec2 slab; // in the K formats: the scale of all levels, and of all minimums
};

RowScales tile_row_scales(Quads tile, int format, int row) {
    int first = tile_scales_quad(format), halves = first + ROW_SCALES_BYTES(format);
    RowScales scales = RowScales(uvec4(0), uvec4(0), vec2(0));
    scales.words = tile.at[first + (ROW_SCALES_BYTES(format) == 8 ? row / 2 : row)];
    if (ROW_SCALES_BYTES(format) == 8 && row % 2 != 0) scales.words.xy = scales.words.zw;
    int half_count = ROW_HALF_COUNT(format);
    uint pair = scales.words.x;
    if (half_count == 8) scales.minimums = tile.at[halves + row];
    if (half_count == 1 || half_count == 2) {
        int index = row * half_count;
        pair = Words(uint64_t(tile)).at[4 * halves + index / 2] >> index % 2 * 16;
    }
    scales.slab = unpackHalf2x16(pair);
    return scales;
}

uint word_of(uvec4 quad, int index) {
    uvec2 pair = index < 2 ? quad.xy : quad.zw;
    return index % 2 == 0 ? pair.x : pair.y;
}

float half_of(uvec4 quad, int index) {
    vec2 halves = unpackHalf2x16(word_of(quad, index / 2));
    return index % 2 == 0 ? halves.x : halves.y;
}

int signed_byte_of(uvec4 quad, int index) {
    return bitfieldExtract(int(word_of(quad, index / 4)), index % 4 * 8, 8);
}

// MXFP4's least exponent, for 2^-128, counts as 0.
float group_scale(int format, RowScales scales, int group) {
    if (format != MXFP4) return half_of(scales.words, group);
    return intBitsToFloat((signed_byte_of(scales.words, group) & 255) << 23);
}

// Of a group of Q4_K or Q5_K, as kernels/formats/blocks.h draws them.
int six_bits(uint own, uint shared_nibbles, int group) {
    uint four =
        group < 4 ? own & 0x3f3f3f3fu : (shared_nibbles & 0x0f0f0f0fu) | (own >> 2 & 0x30303030u);
    return int(bitfieldExtract(four, group % 4 * 8, 8));
}

// A part of a K format is a step or a group, whichever has a multiplier.
int part_multiplier(int format, RowScales scales, int part) {
    if (format == Q4_K || format == Q5_K) return six_bits(scales.words.y, scales.words.w, part);
    return signed_byte_of(scales.words, part) & (format == Q2_K ? 15 : -1);
}

int part_minimum(int format, RowScales scales, int part) {
    if (format == Q2_K) return signed_byte_of(scales.words, part) >> 4 & 15;
    return six_bits(scales.words.z, scales.words.w >> 4, part);
}

// One weight, exactly as format_decode gives it, but for MXFP4's exponents 0 and 255.
float matrix_value(uint64_t tiles, int format, int width, int row, int column) {
    int slab_width = tile_width(format);
    Quads tile =
        tile_at(tiles, format, DIVIDE_UP(width, slab_width), row / 16, column / slab_width);
    row %= 16, column %= slab_width;
    int lane = row % 8 * 4 + column % 16 / 4, step = column / 16;
    if (IS_FLOAT(format)) {
        uvec4 four = floatBitsToUint(tile_floats(tile, format, step, lane, row / 8));
        return uintBitsToFloat(word_of(four, column % 4));
    }
    uvec4 even, odd;
    tile_levels(tile, format, step / 4, lane, even, odd);
    uint word = word_of(step / 2 % 2 == 0 ? even : odd, step % 2 * 2 + row / 8);
    precise float value = float(bitfieldExtract(int(word), column % 4 * 8, 8)) * level_unit(format);
    RowScales scales = tile_row_scales(tile, format, row);
    if (HAS_GROUP_SCALES(format)) {
        value *= group_scale(format, scales, step / 2);
        if (HAS_GROUP_MINIMUMS(format)) value += half_of(scales.minimums, step / 2);
    } else {
        int part = HAS_STEP_MULTIPLIERS(format) ? step : step / 2;
        value *= scales.slab.x * float(part_multiplier(format, scales, part));
        if (HAS_MINIMUMS(format))
            value -= scales.slab.y * float(part_minimum(format, scales, part));
    }
    return value;
}

// ---- From integer sums to a slab's term. Every matmul shader scales through these. ----

float term_add_group(float term, int sum, float scale, float input_scale) {
    precise float more = term + float(sum) * input_scale * scale;
    return more;
}

float term_of_groups(int format, float term) {
    precise float scaled = term * level_unit(format);
    return scaled;
}

// `offset` is the sum of minimums times sums of input: an integer, which a float holds exactly.
float term_of_slab(int format, int total, float offset, vec2 scales, float input_scale) {
    precise float term = float(total) * (scales.x * level_unit(format));
    if (HAS_MINIMUMS(format)) term -= offset * scales.y;
    term *= input_scale;
    return term;
}

#endif
