// Compiles every kernel for the including variant, and lists them in its table KERNELS.
#pragma once

#include "kernels/cpu/simd/attend_codes.h"
#include "kernels/cpu/simd/attend_halves.h"
#include "kernels/cpu/simd/encode.h"
#include "kernels/cpu/simd/matmul_float.h"
#include "kernels/cpu/simd/matmul_int8.h"
#include "kernels/cpu/simd/peaks.h"
#include "kernels/cpu/simd/recurrence.h"
#include "kernels/cpu/simd/round.h"
#include "kernels/cpu/simd/rows.h"

const CpuKernels KERNELS = {
    .numerics = "cpu " ROUNDING " 1",
    .row_panel_count = 2,
    .multiply_floats = multiply_floats,
    .multiply_codes = multiply_codes,
    .round_slab = round_slab,
    .finish_panel = finish_panel,
    .norm = norm,
    .multiply = multiply,
    .rotate = rotate,
    .to_halves = to_halves,
    .mix = mix,
    .fit = fit,
    .round_queries = round_queries,
    .score_halves = score_halves,
    .sum_halves = sum_halves,
    .score_codes = score_codes,
    .sum_codes = sum_codes,
    .convolve = convolve,
    .inverse_length = inverse_length,
    .delta_step = delta_step,
    .maximum = maximum,
    .weigh = weigh,
    .blend = blend,
    .mask = mask,
    .read_memory = read_memory,
    .loop_int8 = loop_int8,
    .loop_floats = loop_floats,
};
