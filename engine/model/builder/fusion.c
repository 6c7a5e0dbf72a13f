// Folds sums, functions and gates into the ops that made their arguments. A changed op gets a new
// output, so the old one has no writer any more, and liveness finds out if it is read.
#include "engine/model/builder/internal.h"

// NULL after a fault.
static Node *writer_of(const Builder *b, Value x) {
    for (int i = builder_node_count(b); builder_ok(b) && i--;) {
        if (builder_nodes(b)[i].op.output == x) return &builder_nodes(b)[i];
    }
    return NULL;
}

static Value renew_output(Builder *b, Node *node) {
    Activation shape = *builder_value(b, node->op.output);
    return node->op.output = BUILDER_APPEND(b, &b->values, shape);
}

static bool is_bare_matmul(const Node *node) {
    return node && node->op.kind == OP_MATMUL && !node->op.accumulate && !node->op.matmul.function;
}

static Value refuse(Builder *b, const char *what) {
    BUILDER_FAIL(b, ERROR_UNSUPPORTED, "the model needs %s that no op computes", what);
    return 0;
}

// If y is a sum already, a + b + c, the op that made a starts from x. That changes a and a + b as
// well, so they become new values too.
Value add(Builder *b, Value x, Value y) {
    Node *last = writer_of(b, y), *first = last;
    while (first && first->op.accumulate) {
        Node *later = first;
        first = writer_of(b, later->overwritten);
        if (first) later->overwritten = renew_output(b, first);
    }
    if (!first || !op_is(&first->op, OP_MAY_ACCUMULATE) || width_of(b, x) != width_of(b, y))
        return refuse(b, "a sum");
    first->op.accumulate = true;
    first->overwritten = x;
    return renew_output(b, last);
}

static Value multiply_by_number(Builder *b, Value x, Function function, double factor) {
    MultiplyOp op = {weights_constant(b->weights, 1, factor), .function = function};
    return emit_over(b, (Op){OP_MULTIPLY, .multiply = op}, x);
}

Value activate(Builder *b, Value x, Function function, float limit) {
    Node *writer = writer_of(b, x);
    if (is_bare_matmul(writer)) {
        writer->op.matmul.function = function, writer->op.matmul.limit = limit;
        return renew_output(b, writer);
    }
    return limit && limit != 1 ? refuse(b, "a function") : multiply_by_number(b, x, function, 1);
}

Value gated(Builder *b, Value x, Function function, Value y) {
    if (width_of(b, x) != width_of(b, y)) return refuse(b, "a gate");
    Node *gate = writer_of(b, x), *up = writer_of(b, y);
    if (!is_bare_matmul(gate) || !is_bare_matmul(up) || gate->op.input != up->op.input ||
        up != builder_nodes(b) + builder_node_count(b) - 1)
        return emit_over(b, (Op){OP_MULTIPLY, .input = y, .multiply.function = function}, x);
    gate->op.kind = OP_GATED_MATMUL;
    gate->op.matmul.up = up->op.matmul.matrix, gate->op.matmul.function = function;
    buffer_truncate(&b->nodes, b->nodes.size - sizeof *up);
    return renew_output(b, gate);
}

Value multiply(Builder *b, Value x, Value factors, int offset) {
    int width = width_of(b, factors);
    if (offset < 0 || offset + (width == 1 ? 1 : width_of(b, x)) > width)
        return refuse(b, "a product");
    return emit_over(b, (Op){OP_MULTIPLY, .input = factors, .multiply.offset = offset}, x);
}

Value scale(Builder *b, Value x, double factor) {
    if (factor == 1) return x;
    Node *writer = writer_of(b, x);
    if (!writer || writer->op.kind != OP_EMBED || writer->op.embed.scale ||
        writer->op.embed.positions)
        return multiply_by_number(b, x, FUNCTION_NONE, factor);
    writer->op.embed.scale = (float)factor;
    return renew_output(b, writer);
}
