#pragma once

#include "kernels/cpu/cpu.h"

// On x86-64 only, and it needs AVX2.
extern const CpuKernels CPU_KERNELS_EMULATED_AVX512;
void cpu_amend_for_emulated_amx(CpuKernels *kernels);
