#include "engine/model/blocks/blocks.h"

static Value adapt(Builder *b, Value x, int weight, int width) {
    return emit(b, (Op){OP_ADAPT, .input = x, .matmul.matrix.weight = weight}, width);
}

Value linear_with(Builder *b, Value x, const char *name, Rows rows, Precision precision) {
    int width = width_of(b, x), count = rows.count * rows.repeat_count;
    Op op = {OP_MATMUL, .input = x,
             .matmul.matrix = weights_matrix(b->weights, name, rows, width, precision)};
    Adaptation adaptation = adapters_add(b->adapters, name, rows, width);
    if (!adaptation.rank) return emit(b, op, count);
    // The adapters' first half comes before the matmul, so that a device may run the two at once.
    Value lowered = adapt(b, x, adaptation.lower, adaptation.rank);
    Value product = emit(b, op, count);
    return add(b, product, adapt(b, lowered, adaptation.raise, count));
}

Value linear(Builder *b, Value x, const char *name, int count) {
    return linear_with(b, x, name, ALL_ROWS(count), PRECISION_USUAL);
}

static Value norm(Builder *b, Value x, NormOp op) {
    return emit(b, (Op){OP_NORM, .input = x, .norm = op}, width_of(b, x));
}

Value rms_norm_with(Builder *b, Value x, Affine scale, float epsilon) {
    return norm(b, x, (NormOp){scale, NORM_RMS, epsilon});
}

Value norm_heads(Builder *b, Value x, const char *name, int size) {
    return rms_norm_with(b, x, weights_norm(b->weights, name, size, 1), b->config->norm_epsilon);
}

Value rms_norm(Builder *b, Value x, const char *name) {
    return norm_heads(b, x, name, width_of(b, x));
}

Value layer_norm(Builder *b, Value x, const char *name) {
    Affine affine = weights_norm(b->weights, name, width_of(b, x), 1);
    return norm(b, x, (NormOp){affine, NORM_LAYER, b->config->norm_epsilon});
}
