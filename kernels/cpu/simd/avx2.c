// The kernels for AVX2 with FMA and F16C. They give the same bits as those for AVX-512.
#define DOT_LANE_BITS 16
#include "kernels/cpu/simd/avx2.h"

INLINE Words dot_add(Words dots, Words codes, Words inputs) {
    dots = (Words)((Pairs)dots + (Pairs)_mm256_maddubs_epi16((__m256i)codes, (__m256i)inputs));
    // Left free to reorder the additions, the compiler does all products first, and spills them.
    __asm__ volatile("" : "+x"(dots));
    return dots;
}

#define KERNELS CPU_KERNELS_AVX2
#include "kernels/cpu/simd/table.h"
