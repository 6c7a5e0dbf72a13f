// What the matmul shaders share: where their input is, and what becomes of a finished sum.
#ifndef PRODUCT_GLSL
#define PRODUCT_GLSL

#include "tiles.glsl"

Quads input_tile(int token, int slab) {
    return Quads(push.source +
                 uint64_t(token / 8 * push.slab_count + slab) * uint64_t(16 * INPUT_QUADS));
}

float sum_add(float sum, float term) {
    precise float more = sum + term;
    return more;
}

void product_write(int row, int token, float sum) {
    const int NONE = 0, SILU = 1;
    if (row >= push.row_count || token >= step_count()) return;
    precise float value = sum;
    if (push.bias != 0) value += Floats(push.bias).at[row];
    if (push.function != NONE) {
        // (1 + tanh y) / 2 is the logistic function of 2y. Dividing by more than 2^126 is
        // undefined.
        float power =
            push.function == SILU ? value : value * (value * value * 0.0713548163 + 1.5957691216);
        value /= 1 + exp(min(-power, 80.0));
    }
    Floats target = Floats(float_row(push.target, push.row_count, token));
    if (push.accumulate != 0) value += target.at[row];
    target.at[row] = value;
}

#endif
