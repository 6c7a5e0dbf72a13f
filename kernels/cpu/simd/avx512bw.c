// The kernels for AVX-512 without VNNI, as on Skylake servers. They give the same bits as the
// others.
#include <immintrin.h>

#define DOT_LANE_BITS 16
#include "kernels/cpu/simd/avx512.h"

INLINE Words dot_add(Words dots, Words codes, Words inputs) {
    dots = (Words)((Pairs)dots + (Pairs)_mm512_maddubs_epi16((__m512i)codes, (__m512i)inputs));
    // Left free to reorder the additions, the compiler does all products first, and spills them.
    __asm__ volatile("" : "+v"(dots));
    return dots;
}

#define KERNELS CPU_KERNELS_AVX512BW
#include "kernels/cpu/simd/table.h"
