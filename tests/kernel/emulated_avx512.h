#pragma once

#include "kernels/cpu/kernels.h"

// On x86-64 only, and it needs AVX2.
extern const CpuKernels CPU_KERNELS_EMULATED_AVX512;
extern const BfloatKernels BFLOAT_KERNELS_EMULATED_AMX;
void cpu_amend_for_emulated_amx(CpuKernels *kernels);
