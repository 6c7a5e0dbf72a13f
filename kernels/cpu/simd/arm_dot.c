// The kernels for NEON with the dot product of bytes.
#include "kernels/cpu/simd/arm.h"

#define KERNELS CPU_KERNELS_NEON
#include "kernels/cpu/simd/table.h"
