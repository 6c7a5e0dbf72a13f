// Tiles of weights and of input, as kernels/gpu/layout.h draws them, and the scaling of their sums.
//
// Two things differ from that file, since only shaders read these inputs: the form for floats holds
// four floats for each lane and step, and the form by 256 has each group's sum as a float where the
// form by 32 has its scale.
#ifndef TILES_GLSL
#define TILES_GLSL

#include "common.glsl"

const int F32 = 0, F16 = 1, BF16 = 2, Q8_0 = 3, Q4_0 = 4, Q5_0 = 5, Q4_K = 6, Q5_K = 7, Q6_K = 8;
const int INPUT_QUADS = 146, INPUT_GROUP_WORDS = 512, INPUT_SCALE_WORDS = 576;

#define IS_FLOAT(format) ((format) <= BF16)
#define HAS_GROUP_SCALES(format) ((format) >= Q8_0 && (format) <= Q5_0)
#define HAS_MINIMUMS(format) ((format) == Q4_K || (format) == Q5_K)

int tile_bits(int format) {
    if (IS_FLOAT(format)) return format == F32 ? 32 : 16;
    return format == Q8_0 ? 8 : format == Q6_K ? 6 : format == Q4_0 || format == Q4_K ? 4 : 5;
}

int tile_width(int format) {
    return IS_FLOAT(format) ? 64 : 256;
}

int tile_scales_quad(int format) {
    return tile_width(format) * tile_bits(format) / 8;
}

Quads tile_at(uint64_t tiles, int format, int slab_count, int panel, int slab) {
    int quad_count = tile_scales_quad(format) + (IS_FLOAT(format) ? 2 : format == Q6_K ? 18 : 16);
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

// A lane's signed bytes for groups 2 * pair and 2 * pair + 1. In the formats with minimums they are
// the levels; in the others, the levels in units of level_unit.
void tile_levels(Quads tile, int format, int pair, int lane, out uvec4 even, out uvec4 odd) {
    int bits = tile_bits(format);
    if (bits == 8) {
        even = tile.at[2 * pair * CHUNK_QUADS + lane];
        odd = tile.at[(2 * pair + 1) * CHUNK_QUADS + lane];
        return;
    }
    uvec4 top = tile.at[pair * CHUNK_QUADS + lane];
    if (format == Q4_K) {
        even = top >> 4 & 0x0f0f0f0fu;
        odd = top & 0x0f0f0f0fu;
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
    if (format == Q5_K) even >>= 3, odd >>= 3;
}

float level_unit(int format) {
    return HAS_MINIMUMS(format) ? 1.0 : 1.0 / float(1 << (8 - tile_bits(format)));
}

// ---- A row's scales in one tile ----

struct RowScales {
    uvec4 words;
    vec2 slab; // in the K formats: the scale of all levels, and of all minimums
};

RowScales tile_row_scales(Quads tile, int format, int row) {
    uvec4 words = tile.at[tile_scales_quad(format) + row];
    if (format != Q6_K) return RowScales(words, unpackHalf2x16(words.x));
    vec2 halves =
        unpackHalf2x16(Words(uint64_t(tile)).at[4 * (tile_scales_quad(format) + 16) + row / 2]);
    return RowScales(words, vec2(row % 2 == 0 ? halves.x : halves.y, 0));
}

uint word_of(uvec4 quad, int index) {
    uvec2 pair = index < 2 ? quad.xy : quad.zw;
    return index % 2 == 0 ? pair.x : pair.y;
}

float group_scale(RowScales scales, int group) {
    vec2 halves = unpackHalf2x16(word_of(scales.words, group / 2));
    return group % 2 == 0 ? halves.x : halves.y;
}

// kernels/blocks.h draws these.
int group_multiplier(RowScales scales, int group) {
    uvec4 w = scales.words;
    uint four = group < 4 ? w.y & 0x3f3f3f3fu : (w.w & 0x0f0f0f0fu) | (w.y >> 2 & 0x30303030u);
    return int(bitfieldExtract(four, group % 4 * 8, 8));
}

int group_minimum(RowScales scales, int group) {
    uvec4 w = scales.words;
    uint four = group < 4 ? w.z & 0x3f3f3f3fu : (w.w >> 4 & 0x0f0f0f0fu) | (w.z >> 2 & 0x30303030u);
    return int(bitfieldExtract(four, group % 4 * 8, 8));
}

int step_multiplier(RowScales scales, int step) {
    return bitfieldExtract(int(word_of(scales.words, step / 4)), step % 4 * 8, 8);
}

// One weight, exactly as format_decode gives it.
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
        value *= group_scale(scales, step / 2);
    } else if (format == Q6_K) {
        value *= scales.slab.x * float(step_multiplier(scales, step));
    } else {
        value *= scales.slab.x * float(group_multiplier(scales, step / 2));
        value -= scales.slab.y * float(group_minimum(scales, step / 2));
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
