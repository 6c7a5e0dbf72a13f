// The BF16 matmul with Arm's dot product. That rounds to odd, so its bits are its own.
#define BFLOAT_DOTS 1
#include "kernels/cpu/simd/arm.h"

INLINE Floats bfloats_dot_add(Floats sums, Words weights, Words inputs) {
    return vbfdotq_f32(sums, vreinterpretq_bf16_u32(weights), vreinterpretq_bf16_u32(inputs));
}

#include "kernels/cpu/simd/matmul_bfloats.h"

void cpu_amend_for_arm_bf16(CpuKernels *kernels) {
    kernels->numerics = NUMERICS "+bfdot";
    kernels->bfloats = (BfloatKernels)BFLOAT_KERNELS;
}
