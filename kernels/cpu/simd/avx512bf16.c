// The BF16 matmul with the dot product of AVX-512, as since Zen 4. It gives the same bits as the
// kernels without.
#include <immintrin.h>

#define DOT_LANE_BITS 32
#define BFLOAT_DOTS 1
#include "kernels/cpu/simd/avx512.h"

INLINE Floats bfloats_dot_add(Floats sums, Words weights, Words inputs) {
    return _mm512_dpbf16_ps(sums, (__m512bh)weights, (__m512bh)inputs);
}

#include "kernels/cpu/simd/matmul_bfloats.h"

const BfloatKernels BFLOAT_KERNELS_AVX512 = BFLOAT_KERNELS;
