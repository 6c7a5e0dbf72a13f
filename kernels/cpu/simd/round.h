// Rounding a matmul's input to int8, as program.h defines it.
#pragma once

#include "kernels/cpu/simd/unpack.h"

// A NaN counts as infinite here, so that it spoils the result and is not rounded away.
INLINE Floats floats_widen_magnitudes(Floats magnitudes, Floats values) {
    Floats magnitude = (Floats)((Words)values & 0x7fffffffu);
    return floats_max(-floats_max(-magnitude, floats_of(-INFINITY)), magnitudes);
}

// Returns the block's scale.
INLINE float round_block(const float *values, int width, int8_t *codes) {
    Floats magnitudes = {0};
    for (int i = 0; i < width; i += LANES)
        magnitudes = floats_widen_magnitudes(magnitudes, floats_load(values + i));
    float largest = floats_largest(magnitudes);
    float inverse = largest < INPUT_SMALLEST_MAGNITUDE ? 0 : 127 / largest;
    for (int i = 0; i < width; i += LANES) {
        ints_to_bytes(floats_round(floats_load(values + i) * inverse), codes + i);
    }
    return largest / 127;
}

typedef int16_t Shorts __attribute__((vector_size(16)));
typedef uint16_t UnsignedShorts __attribute__((vector_size(16)));

// Sums 16 codes as a dot product's halves would take them: bytes 0 and 1 of each word in element 0,
// bytes 2 and 3 in element 1.
INLINE Shorts sum_sixteen(LevelTable codes) {
    Shorts sums = ((Shorts)((UnsignedShorts)codes << 8) >> 8) + ((Shorts)codes >> 8);
    sums += SHUFFLE(Shorts, sums, sums, 4, 5, 6, 7, 0, 1, 2, 3);
    return sums + SHUFFLE(Shorts, sums, sums, 2, 3, 0, 1, 6, 7, 4, 5);
}

INLINE LevelTable load_sixteen(const int8_t *codes) {
    LevelTable sixteen;
    memcpy(&sixteen, codes, sizeof sixteen);
    return sixteen;
}

INLINE Shorts sum_pairs(const int8_t *codes) {
    return sum_sixteen(load_sixteen(codes));
}

INLINE bool codes_are_loud(const int8_t *codes) {
    enum { LARGEST_IQ2_LEVEL = 43 };
    Shorts is_loud = {0};
    for (int i = 0; i < SLAB_WIDTH; i += 16) {
        LevelTable sixteen = load_sixteen(codes + i), signs = sixteen < 0;
        LevelTable magnitudes = (LevelTable)((ByteTable)(sixteen ^ signs) - (ByteTable)signs);
        is_loud |= sum_sixteen(magnitudes) > INT16_MAX / LARGEST_IQ2_LEVEL;
    }
    return is_loud[0] | is_loud[1];
}

INLINE uint32_t seed_from_sums(Shorts sums, int offset) {
    if (!NARROW_DOTS) return (uint32_t)(-offset * (sums[0] + sums[1]));
    return (uint16_t)(-offset * sums[0]) | (uint32_t)(-offset * sums[1]) << 16;
}

static void round_slab(Form form, const float *values, int width, Slab *slab) {
    if (form == FORM_BLOCKS_OF_256) {
        slab->scale = round_block(values, SLAB_WIDTH, slab->codes);
        slab->is_loud = NARROW_DOTS && codes_are_loud(slab->codes);
    }
    for (int group = 0; form == FORM_BLOCKS_OF_32 && group < width / 32; group++) {
        slab->scales[group] = round_block(values + 32 * group, 32, slab->codes + 32 * group);
    }
    for (int group = 0; group < width / 32; group++) {
        Shorts first = sum_pairs(slab->codes + 32 * group);
        Shorts second = sum_pairs(slab->codes + 32 * group + 16), both = first + second;
        if (form == FORM_BLOCKS_OF_32) {
            slab->seeds[group] = seed_from_sums(both, 8);
            slab->seeds[8 + group] = seed_from_sums(first, 8);
            continue;
        }
        static const int places[] = {0, 2, 1, 3, 4, 6, 5, 7};
        slab->seeds[2 * group] = seed_from_sums(first, 32);
        slab->seeds[2 * group + 1] = seed_from_sums(second, 32);
        slab->sums[places[group]] = (int16_t)(both[0] + both[1]);
    }
}
