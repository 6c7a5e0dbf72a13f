// What the two variants with 256-bit registers share: all but the dot product of bytes.
#pragma once

#include <immintrin.h>

#define LANES 8
#define LOOK_UP_NIBBLES 1
#define INT8_TILE_ROWS 4
#define TILE_PANELS 1
#define FLOAT_TILE_ROWS 6
#define NUMERICS "cpu fused 2"
#include "kernels/cpu/simd/vector.h"

INLINE Floats floats_multiply_add(Floats a, Floats b, Floats c) {
    return _mm256_fmadd_ps(a, b, c);
}

INLINE Floats floats_max(Floats a, Floats b) {
    return _mm256_max_ps(a, b);
}

INLINE Floats floats_from_halves(const void *halves) {
    return _mm256_cvtph_ps(_mm_loadu_si128(halves));
}

INLINE void floats_to_halves(Floats values, void *halves) {
    _mm_storeu_si128(halves, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

INLINE Words words_from_shorts(const void *shorts) {
    return (Words)_mm256_cvtepu16_epi32(_mm_loadu_si128(shorts));
}

INLINE Ints ints_from_bytes(const void *bytes) {
    return (Ints)_mm256_cvtepi8_epi32(_mm_loadl_epi64(bytes));
}

INLINE void ints_to_bytes(Ints values, void *bytes) {
    __m128i shorts = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)values),
                                     _mm256_extracti128_si256((__m256i)values, 1));
    _mm_storel_epi64(bytes, _mm_packs_epi16(shorts, shorts));
}

INLINE Ints pairs_dot(Words a, Words b) {
    return (Ints)_mm256_madd_epi16((__m256i)a, (__m256i)b);
}

INLINE Words bytes_look_up(ByteTable table, Words indexes) {
    return (Words)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256((__m128i)table),
                                      (__m256i)indexes);
}

INLINE Words fours_shuffle(Words words, ByteTable order) {
    return (Words)_mm256_shuffle_epi8((__m256i)words, _mm256_broadcastsi128_si256((__m128i)order));
}

INLINE Words words_from_fours(const FourWords *fours) {
    return (Words)_mm256_set_m128i((__m128i)fours[1], (__m128i)fours[0]);
}
