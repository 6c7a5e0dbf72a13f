// The kernels for AVX-512 with VNNI. They give the same bits as those for AVX2.
#ifndef KERNELS // a test compiles this file again, over intrinsics that any processor can run
#include <immintrin.h>
#define KERNELS CPU_KERNELS_AVX512
#endif

#define DOT_LANE_BITS 32
#include "kernels/cpu/simd/avx512.h"
#include "kernels/cpu/simd/table.h"
