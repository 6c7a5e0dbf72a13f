// What the AVX-512 variants share. The one without VNNI brings its own dot product of bytes.
#pragma once

#define LANES 16
#define LOOK_UP_NIBBLES 1
#define LOOK_UP_WORDS 1
#define INT8_TILE_ROWS 6
#define TILE_PANELS 2
#define FLOAT_TILE_ROWS 12
#define NUMERICS "cpu fused 2"
#ifdef __AVX512VNNI__
#define pairs_dot_add(sum, a, b)                                                                   \
    (Ints) _mm512_dpwssd_epi32((__m512i)(sum), (__m512i)(a), (__m512i)(b))
#endif
#include "kernels/cpu/simd/vector.h"

INLINE Floats floats_multiply_add(Floats a, Floats b, Floats c) {
    return _mm512_fmadd_ps(a, b, c);
}

INLINE Floats floats_max(Floats a, Floats b) {
    return _mm512_max_ps(a, b);
}

INLINE Floats floats_from_halves(const void *halves) {
    return _mm512_cvtph_ps(_mm256_loadu_si256(halves));
}

INLINE void floats_to_halves(Floats values, void *halves) {
    _mm256_storeu_si256(halves, _mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

INLINE Words words_from_shorts(const void *shorts) {
    return (Words)_mm512_cvtepu16_epi32(_mm256_loadu_si256(shorts));
}

INLINE Ints ints_from_bytes(const void *bytes) {
    return (Ints)_mm512_cvtepi8_epi32(_mm_loadu_si128(bytes));
}

INLINE void ints_to_bytes(Ints values, void *bytes) {
    _mm_storeu_si128(bytes, _mm512_cvtsepi32_epi8((__m512i)values));
}

INLINE Ints pairs_dot(Words a, Words b) {
    return (Ints)_mm512_madd_epi16((__m512i)a, (__m512i)b);
}

INLINE Words bytes_look_up(ByteTable table, Words indexes) {
    return (Words)_mm512_shuffle_epi8(_mm512_broadcast_i32x4((__m128i)table), (__m512i)indexes);
}

INLINE Words fours_shuffle(Words words, ByteTable order) {
    return (Words)_mm512_shuffle_epi8((__m512i)words, _mm512_broadcast_i32x4((__m128i)order));
}

INLINE Words words_from_fours(const FourWords *fours) {
    __m256i low = _mm256_set_m128i((__m128i)fours[1], (__m128i)fours[0]);
    __m256i high = _mm256_set_m128i((__m128i)fours[3], (__m128i)fours[2]);
    return (Words)_mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1);
}

// From a table of 256, by the low byte of each lane. Its lowest five bits pick a candidate from
// each 32 entries, and each higher bit then keeps half of the candidates.
INLINE Words words_look_up(const uint32_t *table, Words indexes) {
    __m512i picked[8];
    UNROLL for (int i = 0; i < 8; i++) picked[i] =
        _mm512_permutex2var_epi32(_mm512_loadu_si512(table + 32 * i), (__m512i)indexes,
                                  _mm512_loadu_si512(table + 32 * i + 16));
    UNROLL for (int count = 4; count; count /= 2) {
        __mmask16 is_upper =
            _mm512_test_epi32_mask((__m512i)indexes, _mm512_set1_epi32(32 * count));
        UNROLL for (int i = 0; i < count; i++) picked[i] =
            _mm512_mask_blend_epi32(is_upper, picked[i], picked[i + count]);
    }
    return (Words)picked[0];
}

#if DOT_LANE_BITS == 32
INLINE Words dot_add(Words dots, Words codes, Words inputs) {
    return (Words)_mm512_dpbusd_epi32((__m512i)dots, (__m512i)codes, (__m512i)inputs);
}
#endif
