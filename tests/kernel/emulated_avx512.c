// The AVX-512 and AMX kernels' own source, compiled over SIMDe's AVX2 versions of the intrinsics,
// so that they are tested on machines that cannot run them.
#include "tests/kernel/emulated_avx512.h"

#ifdef __x86_64__
#include "tests/kernel/emulated_intrinsics.h"

#define KERNELS CPU_KERNELS_EMULATED_AVX512
#include "kernels/cpu/simd/avx512.c" // NOLINT(bugprone-suspicious-include)
#include "tests/kernel/emulated_amx.h"

#define AMX_AMEND cpu_amend_for_emulated_amx
#define AMX_BFLOATS BFLOAT_KERNELS_EMULATED_AMX
#define VECTOR_KERNELS KERNELS
#include "kernels/cpu/simd/amx.c" // NOLINT(bugprone-suspicious-include)
#endif
