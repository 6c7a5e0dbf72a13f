// The kernels for NEON with i8mm, whose one instruction multiplies two rows by two outputs.
#define DOT_SQUARES 1
#include "kernels/cpu/simd/arm.h"

INLINE Words square_add(Words square, Words codes, const void *first_inputs,
                        const void *second_inputs) {
    int8x16_t inputs = vcombine_s8(vld1_s8(first_inputs), vld1_s8(second_inputs));
    return (Words)vmmlaq_s32((int32x4_t)square, inputs, (int8x16_t)codes);
}

#define KERNELS CPU_KERNELS_I8MM
#include "kernels/cpu/simd/table.h"
