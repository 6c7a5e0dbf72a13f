// As emulated_avx512.c, for AMX's BF16 matmul.
#include "tests/kernel/emulated_avx512.h"

#ifdef __x86_64__
#include "tests/kernel/emulated_intrinsics.h"

#define DOT_LANE_BITS 32
#include "kernels/cpu/simd/avx512.h"
#include "tests/kernel/emulated_amx.h"

#define AMX_BFLOATS BFLOAT_KERNELS_EMULATED_AMX
#include "kernels/cpu/simd/amx_bfloats.c" // NOLINT(bugprone-suspicious-include)
#endif
