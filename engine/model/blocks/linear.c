#include "engine/model/blocks/blocks.h"

static Value adapt(Builder *b, Value x, int weight, int width) {
    return emit(b, (Op){OP_ADAPT, .input = x, .matmul.matrix.weight = weight}, width);
}

// Matrices with one order share the permuted input, so that their products can still be fused.
static Value permute(Builder *b, Value x, int order) {
    if (!order) return x;
    const Node *nodes = BUFFER_ITEMS(&b->nodes, Node);
    for (size_t i = BUFFER_COUNT(&b->nodes, Node); i--;) {
        const Op *op = &nodes[i].op;
        if (op->kind == OP_PERMUTE && op->input == x && op->permute.order == order)
            return op->output;
    }
    return emit(b, (Op){OP_PERMUTE, .input = x, .permute.order = order}, width_of(b, x));
}

Op product_op(Builder *b, Value x, OrderedMatrix matrix) {
    return (Op){OP_MATMUL, .input = permute(b, x, matrix.order), .matmul.matrix = matrix.matrix};
}

Value linear_with(Builder *b, Value x, const char *name, Rows rows, Precision precision) {
    int width = width_of(b, x), count = rows.count * rows.repeat_count;
    Op op = product_op(b, x, weights_ordered_matrix(b->weights, name, rows, width, precision));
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
