// The kernels for AVX2 with AVX-VNNI, as on Intel's desktops since Alder Lake. They give the same
// bits as the others.
#define DOT_LANE_BITS 32
#define pairs_dot_add(sum, a, b)                                                                   \
    (Ints) _mm256_dpwssd_avx_epi32((__m256i)(sum), (__m256i)(a), (__m256i)(b))
#include "kernels/cpu/simd/avx2.h"

INLINE Words dot_add(Words dots, Words codes, Words inputs) {
    return (Words)_mm256_dpbusd_avx_epi32((__m256i)dots, (__m256i)codes, (__m256i)inputs);
}

#define KERNELS CPU_KERNELS_AVXVNNI
#include "kernels/cpu/simd/table.h"
