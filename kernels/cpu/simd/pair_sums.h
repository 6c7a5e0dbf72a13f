// Exact sums of products of 16-bit integers, which come in pairs.
#pragma once

#include "kernels/cpu/simd/vector.h"

#ifdef __ARM_NEON
// Arm has no dot product of pairs, so a pair's two products are kept apart until the end.
#include <arm_neon.h>

typedef int32x4x2_t PairSums;

INLINE void pair_sums_add(int count, PairSums *sums, const Words *vectors, Words word) {
    UNROLL for (int k = 0; k < count; k++) {
        int16x8_t a = (int16x8_t)vectors[k], b = (int16x8_t)word;
        sums[k].val[0] = vmlal_s16(sums[k].val[0], vget_low_s16(a), vget_low_s16(b));
        sums[k].val[1] = vmlal_high_s16(sums[k].val[1], a, b);
    }
}

INLINE Floats pair_sums_end(PairSums sums) {
    return floats_from_ints(vpaddq_s32(sums.val[0], sums.val[1]));
}
#else
typedef Words PairSums; // those that no query sees may wrap around

// Left free, the compiler reorders the additions, or keeps each sum twice, and then spills.
#if defined(__x86_64__) && (LANES < 16 || defined(__AVX512F__))
#define HOLD_IN_REGISTER(value) __asm__ volatile("" : "+v"(value))
#else
#define HOLD_IN_REGISTER(value) (void)0
#endif

#if defined(__AVX512VNNI__) && LANES == 16
#define FUSED_PAIRS(sum, a, b) _mm512_dpwssd_epi32((__m512i)(sum), (__m512i)(a), (__m512i)(b))
#elif defined(__AVXVNNI__) && LANES == 8
#define FUSED_PAIRS(sum, a, b) _mm256_dpwssd_avx_epi32((__m256i)(sum), (__m256i)(a), (__m256i)(b))
#endif

// Adds the dot product of each vector's pairs with those of `word`.
INLINE void pair_sums_add(int count, PairSums *sums, const Words *vectors, Words word) {
#ifdef FUSED_PAIRS
    UNROLL for (int k = 0; k < count; k++) sums[k] = (Words)FUSED_PAIRS(sums[k], vectors[k], word);
#else
    Words dots[2];
    UNROLL for (int k = 0; k < count; k++) {
        dots[k] = (Words)pairs_dot(vectors[k], word);
        HOLD_IN_REGISTER(dots[k]);
    }
    UNROLL for (int k = 0; k < count; k++) sums[k] += dots[k];
#endif
    UNROLL for (int k = 0; k < count; k++) HOLD_IN_REGISTER(sums[k]);
}

INLINE Floats pair_sums_end(PairSums sums) {
    HOLD_IN_REGISTER(sums);
    return floats_from_ints((Ints)sums);
}
#endif

INLINE Floats floats_where(Ints is_kept, Floats values, float other) {
    return (Floats)(((Ints)values & is_kept) | ((Ints)floats_of(other) & ~is_kept));
}
