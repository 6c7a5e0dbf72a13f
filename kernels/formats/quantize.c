// Encoding. The 32-wide formats round as GGUF's reference does, byte for byte. The K formats search
// for the scales with the least squared error. Loops are shaped to vectorize, as in blocks.h.
#include <assert.h>
#include <float.h>
#include <math.h>

#include "base/common.h"
#include "kernels/formats/blocks.h"

// ---- Floats ----

static inline uint16_t bfloat_narrow(float value) {
    uint32_t bits = float_to_bits(value);
    uint32_t rounded = bits + 0x7fff + (bits >> 16 & 1), quiet = bits | 0x400000;
    return (uint16_t)(bits_select((bits & FLOAT_MAGNITUDE) > FLOAT_INFINITY, quiet, rounded) >> 16);
}

static inline void encode_16_bits(const float *restrict values, size_t width,
                                  UnalignedHalf *restrict halves, uint16_t narrow(float)) {
    size_t at = 0;
    for (; at + BLOCK_WIDTH <= width; at += BLOCK_WIDTH) {
        for (size_t i = 0; i < BLOCK_WIDTH; i++) halves[at + i] = narrow(values[at + i]);
    }
    for (; at < width; at++) halves[at] = narrow(values[at]);
}

// ---- Shared by the quantized formats ----

// The largest magnitude. Compared as integers, a NaN is larger than any number.
static inline float largest_magnitude(const float *values, int count) {
    int32_t largest = 0;
    for (int i = 0; i < count; i++) {
        int32_t magnitude = (int32_t)(float_to_bits(values[i]) & FLOAT_MAGNITUDE);
        largest = MAX(largest, magnitude);
    }
    return float_from_bits((uint32_t)largest);
}

// The first value of that magnitude, with its sign.
static float first_of_magnitude(const float *values, float magnitude) {
    while (fabsf(*values) != magnitude) values++;
    return *values;
}

static inline float inverse_or_zero(float scale) {
    return fabsf(scale) >= FLT_MIN ? 1 / scale : 0;
}

// Byte i gets the low four bits of levels i and i + `byte_count`.
static inline void pack_nibbles(const uint8_t *restrict levels, int byte_count,
                                uint8_t *restrict nibbles) {
    for (int i = 0; i < byte_count; i++)
        nibbles[i] = (uint8_t)((levels[i] & 15) | levels[i + byte_count] << 4);
}

// ---- Blocks of 32 ----

static void encode_q8_0(const float *restrict values, float largest, void *restrict target) {
    BlockQ8_0 *block = target;
    float scale = largest / 127, inverse = inverse_or_zero(scale);
    block->scale = half_narrow(scale);
    for (int i = 0; i < BLOCK_WIDTH; i++) {
        // Adding the float just below a half, then truncating, is roundf without the call.
        float level = values[i] * inverse;
        block->levels[i] = (int8_t)(int)(level + copysignf(0x1.fffffep-2f, level));
    }
}

// Gives level 0 to the largest value, since that end of the range reaches one step further from
// `zero_level` than the other. Returns the scale.
static inline uint16_t round_around(const float *restrict values, float largest, int zero_level,
                                    uint8_t *restrict levels) {
    float scale = first_of_magnitude(values, largest) / (float)-zero_level;
    float inverse = inverse_or_zero(scale);
    for (int i = 0; i < BLOCK_WIDTH; i++) {
        int level = (int)(values[i] * inverse + ((float)zero_level + 0.5f));
        levels[i] = (uint8_t)MIN(level, 2 * zero_level - 1);
    }
    return half_narrow(scale);
}

static void encode_q4_0(const float *restrict values, float largest, void *restrict target) {
    BlockQ4_0 *block = target;
    uint8_t levels[BLOCK_WIDTH];
    block->scale = round_around(values, largest, 8, levels);
    pack_nibbles(levels, 16, block->nibbles);
}

static void encode_q5_0(const float *restrict values, float largest, void *restrict target) {
    BlockQ5_0 *block = target;
    uint8_t levels[BLOCK_WIDTH];
    block->scale = round_around(values, largest, 16, levels);
    pack_nibbles(levels, 16, block->nibbles);
    block->high_bits = 0;
    for (int i = 0; i < BLOCK_WIDTH; i++) block->high_bits |= (uint32_t)(levels[i] >> 4) << i;
}

// ---- The K formats ----
//
// A group is fitted by trying a few spacings of its levels. Each try rounds the values to levels,
// then finds by least squares the scale that suits those levels best.

enum { LANES = 4 };

// A group's values are about scale * level - min.
typedef struct {
    float scale, min;
} Fit;

typedef float Lanes __attribute__((vector_size(LANES * sizeof(float)), aligned(sizeof(float))));
typedef int32_t LaneBits __attribute__((vector_size(LANES * sizeof(float))));

static inline Lanes lanes_select(LaneBits condition, Lanes yes, Lanes no) {
    return (Lanes)(((LaneBits)yes & condition) | ((LaneBits)no & ~condition));
}

// For x86, compilers do not find the one instruction that each of these is.
#ifdef __x86_64__
#define lanes_min __builtin_ia32_minps
#define lanes_max __builtin_ia32_maxps
#else
#define lanes_min(a, b) lanes_select((a) < (b), a, b)
#define lanes_max(a, b) lanes_select((a) > (b), a, b)
#endif

static inline Lanes lanes_inverse_or_zero(Lanes scale) {
    return lanes_select((scale >= FLT_MIN) | (scale <= -FLT_MIN), 1 / scale, (Lanes){0});
}

// The nearest whole numbers within the bounds, and `low` for a NaN, so always safe to cast.
static inline Lanes nearest_within(Lanes values, float low, float high) {
    Lanes zero = {0}, whole = values + 0x1.8p23f - 0x1.8p23f;
    whole = lanes_max(whole, zero + low);
    return lanes_min(whole, zero + high);
}

static inline void round_to_levels(const float *restrict values, int count, Fit fit, float low,
                                   float high, float *restrict levels) {
    float inverse = inverse_or_zero(fit.scale);
    for (int i = 0; i < count; i += LANES)
        *(Lanes *)(levels + i) =
            nearest_within((*(const Lanes *)(values + i) + fit.min) * inverse, low, high);
}

// Summed in lanes, since the compiler may not reorder one long sum.
static inline float dot(const float *a, const float *b, int count) {
    float sums[LANES] = {0};
    for (int at = 0; at < count; at += LANES) {
        for (int lane = 0; lane < LANES; lane++) sums[lane] += a[at + lane] * b[at + lane];
    }
    return (sums[0] + sums[2]) + (sums[1] + sums[3]);
}

// For each group, the sums of its levels, of their squares and of their products with the values.
typedef struct {
    Lanes levels, squares, products;
} Sums;

static inline Sums round_and_sum(const Lanes *values, Lanes min, Lanes inverse, float top) {
    Lanes levels = {0}, squares = {0}, products[LANES] = {0};
#pragma GCC unroll 32
    for (int i = 0; i < 32; i++) {
        Lanes level = nearest_within((values[i] + min) * inverse, 0, top);
        levels += level, squares += level * level, products[i % LANES] += level * values[i];
    }
    return (Sums){levels, squares, (products[0] + products[2]) + (products[1] + products[3])};
}

// For each try, how many steps the values' range reaches past the lowest level and past the
// highest.
static const float OVERHANGS[][2] = {
    {0, 0},    {0.3f, 0.3f},  {-0.3f, -0.3f}, {0.4f, 0},
    {0, 0.4f}, {-0.4f, 0.1f}, {0.1f, -0.4f},  {0.6f, 0.6f},
};

// Some of those.
typedef struct {
    size_t first, end;
} Tries;

static const Tries ALL_TRIES = {0, COUNT_OF(OVERHANGS)}, BEST_TWO_TRIES = {3, 5};

// Fits LANES groups of 32 values, one in each lane, to the levels 0 to `top`. The formats hold no
// negative min.
static void fit_with_min(const float *groups, float top, Tries tries, Fit *fits) {
    Lanes values[32], zero = {0}, lowest = {0}, highest = zero - INFINITY, parts[LANES] = {0};
#pragma GCC unroll 32
    for (int i = 0; i < 32; i++) {
        values[i] = (Lanes){groups[i], groups[32 + i], groups[64 + i], groups[96 + i]};
        lowest = lanes_min(lowest, values[i]), highest = lanes_max(highest, values[i]);
        parts[i % LANES] += values[i];
    }
    Lanes sum = (parts[0] + parts[2]) + (parts[1] + parts[3]);
    Lanes best_scale = (highest - lowest) / top, best_min = -lowest, best_explained = {0};
    for (size_t try = tries.first; try < tries.end; try++) {
        Lanes step = (highest - lowest) / (top + OVERHANGS[try][0] + OVERHANGS[try][1]);
        Sums sums = round_and_sum(values, -lowest - OVERHANGS[try][0] * step,
                                  lanes_inverse_or_zero(step), top);
        Lanes scale = (32 * sums.products - sums.levels * sum) *
                      lanes_inverse_or_zero(32 * sums.squares - sums.levels * sums.levels);
        Lanes min = (scale * sums.levels - sum) / 32;
        scale = lanes_select(min < 0, sums.products * lanes_inverse_or_zero(sums.squares), scale);
        min = lanes_select(min < 0, zero, min);
        // The squared error is the values' sum of squares less this.
        Lanes explained = scale * sums.products - min * sum;
        LaneBits is_better = explained > best_explained;
        best_explained = lanes_select(is_better, explained, best_explained);
        best_scale = lanes_select(is_better, scale, best_scale);
        best_min = lanes_select(is_better, min, best_min);
    }
    for (int i = 0; i < LANES; i++) fits[i] = (Fit){best_scale[i], best_min[i]};
}

// The scale that fits 16 values to the levels -32 to 31.
static float fit_symmetric(const float *values) {
    // The level at which the largest value is tried.
    static const float PEAK_LEVELS[] = {-32, -32.4f, -31.6f, -31.2f, -30.8f, -30.4f, -30};
    float peak = first_of_magnitude(values, largest_magnitude(values, 16));
    float best = 0, best_explained = 0, levels[16];
    for (size_t try = 0; try < COUNT_OF(PEAK_LEVELS); try++) {
        round_to_levels(values, 16, (Fit){peak / PEAK_LEVELS[try], 0}, -32, 31, levels);
        float products = dot(levels, values, 16);
        float scale = products * inverse_or_zero(dot(levels, levels, 16));
        if (scale * products > best_explained) {
            best_explained = scale * products;
            best = scale;
        }
    }
    return best;
}

// How many times `unit`, which is a half, goes into `value`.
static int count_units(float value, uint16_t unit, float low, float high) {
    return (int)nearest_within((Lanes){value * inverse_or_zero(half_widen(unit))}, low, high)[0];
}

static void encode_groups(const float *restrict values, float top, Tries tries, BlockScales *scales,
                          uint8_t *restrict nibbles, uint8_t *restrict levels) {
    Fit fits[8], largest = {0};
    for (int group = 0; group < 8; group += LANES)
        fit_with_min(values + group * 32, top, tries, fits + group);
    for (int group = 0; group < 8; group++)
        largest = (Fit){MAX(largest.scale, fits[group].scale), MAX(largest.min, fits[group].min)};
    *scales = (BlockScales){half_narrow(largest.scale / 63), half_narrow(largest.min / 63), {0}};
    for (int group = 0; group < 8; group++) {
        int scale = count_units(fits[group].scale, scales->scale, 0, 63);
        int min = count_units(fits[group].min, scales->min, 0, 63);
        uint8_t *packed = scales->groups + group % 4;
        packed[0] |= group < 4 ? scale : scale >> 4 << 6;
        packed[4] |= group < 4 ? min : min >> 4 << 6;
        packed[8] |= group < 4 ? 0 : (scale & 15) | (min & 15) << 4;

        Fit stored = {half_widen(scales->scale) * (float)scale,
                      half_widen(scales->min) * (float)min};
        float rounded[32];
        round_to_levels(values + group * 32, 32, stored, 0, top, rounded);
        for (int i = 0; i < 32; i++) levels[group * 32 + i] = (uint8_t)rounded[i];
    }
    for (int pair = 0; pair < 4; pair++) pack_nibbles(levels + pair * 64, 32, nibbles + pair * 32);
}

static void encode_q4_k(const float *restrict values, Tries tries, void *restrict target) {
    BlockQ4_K *block = target;
    uint8_t levels[K_BLOCK_WIDTH];
    encode_groups(values, 15, tries, &block->scales, block->nibbles, levels);
}

static void encode_q5_k(const float *restrict values, Tries tries, void *restrict target) {
    BlockQ5_K *block = target;
    uint8_t levels[K_BLOCK_WIDTH];
    encode_groups(values, 31, tries, &block->scales, block->nibbles, levels);
    memset(block->high_bits, 0, sizeof block->high_bits);
    for (int group = 0; group < 8; group++) {
        for (int i = 0; i < 32; i++) block->high_bits[i] |= levels[group * 32 + i] >> 4 << group;
    }
}

static void encode_q6_k(const float *restrict values, void *restrict target) {
    BlockQ6_K *block = target;
    float fits[16], rounded[16];
    uint8_t levels[K_BLOCK_WIDTH];
    for (int group = 0; group < 16; group++) fits[group] = fit_symmetric(values + group * 16);
    block->scale = half_narrow(first_of_magnitude(fits, largest_magnitude(fits, 16)) / -128);
    for (int group = 0; group < 16; group++) {
        int scale = count_units(fits[group], block->scale, -128, 127);
        block->group_scales[group] = (int8_t)scale;
        Fit stored = {half_widen(block->scale) * (float)scale, 0};
        round_to_levels(values + group * 16, 16, stored, -32, 31, rounded);
        for (int i = 0; i < 16; i++) levels[group * 16 + i] = (uint8_t)(rounded[i] + 32);
    }
    for (int half = 0; half < 2; half++) {
        const uint8_t *own = levels + half * 128;
        pack_nibbles(own, 64, block->nibbles[half]);
        for (int i = 0; i < 32; i++) {
            block->high_bits[half][i] = (uint8_t)(own[i] >> 4 | own[i + 32] >> 4 << 2 |
                                                  own[i + 64] >> 4 << 4 | own[i + 96] >> 4 << 6);
        }
    }
}

// ---- FP8 ----

static void encode_fp8(const float *restrict values, float largest, BlockFP8 *restrict block) {
    block->scale = largest / E4M3_LARGEST;
    float inverse = inverse_or_zero(block->scale);
    for (int i = 0; i < FP8_BLOCK_WIDTH; i++) block->codes[i] = e4m3_narrow(values[i] * inverse);
}

// ---- Rows ----

static void encode_block(Format format, const float *values, Tries tries, void *block) {
    float largest = FORMATS[format].block_width == BLOCK_WIDTH
                        ? largest_magnitude(values, BLOCK_WIDTH)
                    : format == FORMAT_FP8 ? largest_magnitude(values, FP8_BLOCK_WIDTH)
                                           : largest_magnitude(values, K_BLOCK_WIDTH);
    if (!isfinite(largest)) { // All ones is a NaN scale in every format: the fault stays visible.
        memset(block, 0xff, FORMATS[format].block_bytes);
        return;
    }
    switch (format) {
    case FORMAT_Q8_0: encode_q8_0(values, largest, block); break;
    case FORMAT_Q4_0: encode_q4_0(values, largest, block); break;
    case FORMAT_Q5_0: encode_q5_0(values, largest, block); break;
    case FORMAT_Q4_K: encode_q4_k(values, tries, block); break;
    case FORMAT_Q5_K: encode_q5_k(values, tries, block); break;
    case FORMAT_Q6_K: encode_q6_k(values, block); break;
    case FORMAT_FP8: encode_fp8(values, largest, block); break;
    default: assert(!"each format with TRAIT_ENCODER has a case");
    }
}

static void encode_row(Format format, const float *values, size_t width, Tries tries,
                       void *blocks) {
    switch (format) {
    case FORMAT_F32: memcpy(blocks, values, width * sizeof(float)); break;
    case FORMAT_F16: encode_16_bits(values, width, blocks, half_narrow); break;
    case FORMAT_BF16: encode_16_bits(values, width, blocks, bfloat_narrow); break;
    default:
        for (size_t at = 0; at < width; at += FORMATS[format].block_width) {
            encode_block(format, values + at, tries, blocks);
            blocks = (char *)blocks + FORMATS[format].block_bytes;
        }
    }
}

void format_encode(Format format, const float *values, size_t width, void *blocks) {
    encode_row(format, values, width, ALL_TRIES, blocks);
}

void format_encode_quickly(Format format, const float *values, size_t width, void *blocks) {
    encode_row(format, values, width, BEST_TWO_TRIES, blocks);
}
