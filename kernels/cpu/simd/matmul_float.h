// The float tile, and the end that all matmuls share.
#pragma once

#include "kernels/cpu/simd/fetch.h"

INLINE Floats load_as(Format format, const void *numbers, size_t index) {
    if (format == FORMAT_F32) return floats_load((const float *)numbers + index);
    return floats_from_halves((const uint16_t *)numbers + index);
}

INLINE void float_tile(Format format, int row_count, int panel_count, const FloatProduct *product,
                       int first_row, int first_panel) {
    enum { MOST = TILE_PANELS * PARTS };
    const uint8_t *panels = product->panels + first_panel * product->panel_stride;
    const float *scalars = product->inputs + first_row * product->input_stride;
    PanelSums *sums = product->sums + first_panel;
    Floats tile[FLOAT_TILE_ROWS][MOST];
    UNROLL for (int row = 0; row < row_count; row++) {
        UNROLL for (int k = 0; k < panel_count * PARTS; k++) tile[row][k] =
            floats_load(sums[k / PARTS][first_row + row].lane + k % PARTS * LANES);
    }
    _Pragma("GCC unroll 2") for (size_t i = 0; i < (size_t)product->width; i++) {
        Floats vectors[MOST];
        size_t ahead = product->ahead_bytes + i * PANEL_ROWS * (format == FORMAT_F32 ? 4 : 2);
        UNROLL for (int k = 0; k < panel_count; k++)
            fetch_line(panels + k * product->panel_stride + ahead);
        UNROLL for (int k = 0; k < panel_count * PARTS; k++) vectors[k] = load_as(
            format, panels + k / PARTS * product->panel_stride, i * PANEL_ROWS + k % PARTS * LANES);
        UNROLL for (int row = 0; row < row_count; row++) {
            Floats scalar = floats_of(scalars[row * product->input_stride + i]);
            UNROLL for (int k = 0; k < panel_count * PARTS; k++) tile[row][k] =
                floats_multiply_add(vectors[k], scalar, tile[row][k]);
        }
    }
    UNROLL for (int row = 0; row < row_count; row++) {
        UNROLL for (int k = 0; k < panel_count * PARTS; k++)
            floats_store(sums[k / PARTS][first_row + row].lane + k % PARTS * LANES, tile[row][k]);
    }
}

INLINE void multiply_float_panels(Format format, int panel_count, const FloatProduct *product,
                                  int first_panel){
#define TILE(first, count) float_tile(format, count, panel_count, product, first, first_panel)
    FOR_TILES(product->row_count, FLOAT_TILE_ROWS, TILE)
#undef TILE
}

INLINE void multiply_floats_of(Format format, const FloatProduct *product) {
    int panel = 0;
    for (; panel + TILE_PANELS <= product->panel_count; panel += TILE_PANELS)
        multiply_float_panels(format, TILE_PANELS, product, panel);
    if (panel < product->panel_count && TILE_PANELS > 1)
        multiply_float_panels(format, 1, product, panel);
}

static void multiply_floats(const FloatProduct *product) {
    if (product->format == FORMAT_F16) {
        multiply_floats_of(FORMAT_F16, product);
    } else {
        multiply_floats_of(FORMAT_F32, product);
    }
}

INLINE Floats floats_silu(Floats x) {
    return x / (1.0f + floats_exp(-x));
}

// A NaN stays one.
INLINE Floats floats_at_most(Floats x, float limit) {
    return -floats_max(floats_of(-limit), -x);
}

// The smooth ones are logistic curves, since (1 + tanh y) / 2 = 1 / (1 + e^-2y).
INLINE Floats apply_function(Function function, float scale, Floats x) {
    const float gelu_factor = (float)(2 * M_2_SQRTPI * M_SQRT1_2);
    switch (function) {
    case FUNCTION_NONE: return x;
    case FUNCTION_SILU: return floats_silu(x);
    case FUNCTION_GELU_TANH:
        return x / (1.0f + floats_exp(-(gelu_factor * (x + 0.044715f * x * x * x))));
    case FUNCTION_GELU: return x / (1.0f + floats_exp(-x * GELU_SLOPE(x * x)));
    case FUNCTION_SIGMOID: return 1.0f / (1.0f + floats_exp(-x));
    case FUNCTION_SOFT_CAP: return 2 * scale / (1.0f + floats_exp(x * (-2 / scale))) - scale;
    case FUNCTION_RELU_SQUARED: x = floats_max((Floats){0}, x); return x * x;
    default: x = floats_at_most(x, scale); return x / (1.0f + floats_exp(x * -CLAMPED_GATE_SLOPE));
    }
}

INLINE Floats gated_factor(Function function, float scale, Floats x) {
    if (function != FUNCTION_CLAMPED_GATE) return x;
    return floats_max(floats_of(-scale), floats_at_most(x, scale)) + 1.0f;
}

INLINE Floats product_at(PanelProduct product, int row, int lane) {
    Floats sum = floats_load(product.sums[row].lane + lane);
    if (product.factors) sum *= floats_load(product.factors + lane);
    return product.bias ? sum + floats_load(product.bias + lane) : sum;
}

static void finish_panel(const Op *op, const PanelProduct *first_product,
                         const PanelProduct *up_product, int row_count, float *output,
                         size_t stride) {
    PanelProduct first = *first_product, up = *up_product; // which stay in registers
    Function function = op->matmul.function;
    float scale = op->matmul.limit;
    bool gated = op_is(op, OP_IS_GATED), accumulate = op->accumulate;
    for (int row = 0; row < row_count; row++, output += stride) {
        FOR_PARTS (part) {
            int lane = part * LANES;
            Floats value = apply_function(function, scale, product_at(first, row, lane));
            if (gated) value *= gated_factor(function, scale, product_at(up, row, lane));
            if (accumulate) value += floats_load(output + lane);
            floats_store(output + lane, value);
        }
    }
}
