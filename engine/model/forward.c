#include "engine/model/forward.h"

int forward_width(const Forward *forward, int activation) {
    const Buffer *all = &forward->builder.model->activations;
    return all->failed ? 1 : BUFFER_ITEMS(all, Activation)[activation].width;
}

int forward_activation(Forward *forward, Use use, int width) {
    for (int i = 0; i < (int)forward->uses.size; i++) {
        if (forward->uses.data[i] == (char)use && forward_width(forward, i) == width) return i;
    }
    buffer_append(&forward->uses, &(char){(char)use}, 1);
    return builder_activation(&forward->builder, width);
}

int forward_norm_with(Forward *forward, Parameters scale, Op op) {
    op.kind = OP_NORM, op.weight = scale.weight, op.bias = scale.bias;
    op.norm = forward->config->architecture->norm;
    op.epsilon = op.epsilon ?: forward->config->norm_epsilon;
    builder_op(&forward->builder, op);
    return op.output;
}

int forward_norm(Forward *forward, Role role, Op op) {
    int width = forward_width(forward, op.input);
    return forward_norm_with(forward, builder_norm(&forward->builder, role, width, 1), op);
}

int forward_normed(Forward *forward, Role role) {
    int output = forward_activation(forward, USE_NORMED, forward->config->width);
    return forward_norm(forward, role, (Op){.input = forward->residual, .output = output});
}

int forward_product_of(Forward *forward, Role role, Rows rows, Op op) {
    Parameters matrix =
        builder_matrix(&forward->builder, role, rows, forward_width(forward, op.input));
    op.kind = op.second_weight ? OP_GATED_MATMUL : OP_MATMUL;
    op.weight = matrix.weight, op.bias = matrix.bias;
    builder_op(&forward->builder, op);
    return op.output;
}

int forward_product(Forward *forward, Role role, Op op) {
    int count = forward_width(forward, op.output);
    return forward_product_of(forward, role, ALL_ROWS(count), op);
}

Op forward_branch(Forward *forward) {
    if (!forward->config->architecture->post_norms)
        return (Op){.output = forward->residual, .accumulate = true};
    return (Op){.output = forward_activation(forward, USE_BRANCH, forward->config->width)};
}

void forward_join(Forward *forward, Role post_norm) {
    if (!forward->config->architecture->post_norms) return;
    forward_norm(forward, post_norm,
                 (Op){.input = forward_branch(forward).output,
                      .output = forward->residual,
                      .accumulate = true});
}
