// Compiles every kernel for the including variant, and lists them in its table KERNELS.
#pragma once

#include "kernels/cpu/simd/attention.h"
#include "kernels/cpu/simd/matmul_bfloats.h"
#include "kernels/cpu/simd/matmul_books.h"
#include "kernels/cpu/simd/matmul_float.h"
#include "kernels/cpu/simd/peaks.h"
#include "kernels/cpu/simd/recurrence.h"
#include "kernels/cpu/simd/round.h"
#include "kernels/cpu/simd/rows.h"
#if LANES > 4
#include "kernels/cpu/simd/matmul_shorts.h"
#endif

const CpuKernels KERNELS = {
    .numerics = NUMERICS,
    .row_panel_count = 2,
    .multiply_floats = multiply_floats,
    .multiply_codes = multiply_codes,
    .round_slab = round_slab,
    .bfloats = BFLOAT_KERNELS,
#if LANES > 4
    .round_shorts = round_shorts,
    .multiply_shorts = multiply_shorts,
#endif
    .finish_panel = finish_panel,
    .norm = norm,
    .multiply = multiply,
    .rescale = rescale,
    .attention = ATTENTION_KERNELS,
    .recurrence = RECURRENCE_KERNELS,
    .maximum = maximum,
    .weigh = weigh,
    .blend = blend,
    .mask = mask,
    .read_memory = read_memory,
    .loop_int8 = loop_int8,
    .loop_floats = loop_floats,
};
