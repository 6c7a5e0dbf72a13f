#include "engine/model/forward.h"

#include <math.h>

int forward_width(const Forward *forward, int activation) {
    const Buffer *all = &forward->builder.model->activations;
    return all->failed ? 1 : BUFFER_ITEMS(all, Activation)[activation].width;
}

int forward_activation(Forward *forward, Use use, int width) {
    for (int i = 0; i < (int)forward->uses.size; i++) {
        if (forward->uses.data[i] == (char)use && forward_width(forward, i + 1) == width)
            return i + 1;
    }
    buffer_append(&forward->uses, &(char){(char)use}, 1);
    return builder_activation(&forward->builder, width);
}

int forward_select(Forward *forward, Use use, int input) {
    forward->builder.selected = true;
    if (!forward->uses.failed && input) forward->uses.data[input - 1] = -1;
    int output = forward_activation(forward, use, forward_width(forward, input));
    builder_op(&forward->builder,
               (Op){OP_SELECT_ROWS, .input = input, .output = output,
                    .select_rows.pooling = forward->builder.model->readout.pooling});
    return output;
}

Parameters forward_embed(Forward *forward, int output) {
    const ModelConfig *config = forward->config;
    Builder *builder = &forward->builder;
    int size = builder->model->vocabulary_size = builder_row_count(builder, ROLE_EMBEDDING);
    Parameters embedding = builder_matrix(builder, ROLE_EMBEDDING, ALL_ROWS(size), config->width),
               positions = {0};
    if (config->architecture->learned_positions) {
        int first = config->first_position, count = config->context_size;
        positions = builder_matrix(builder, ROLE_POSITIONS, SOME_ROWS(first, count, first + count),
                                   config->width);
    }
    builder_op(builder,
               (Op){OP_EMBED, .output = output, .embed.table = embedding.weight,
                    .embed.positions = positions.weight,
                    .embed.scale =
                        config->architecture->scales_embedding ? (float)sqrt(config->width) : 0});
    return embedding;
}

int forward_norm_with(Forward *forward, Parameters scale, Op op) {
    op.kind = OP_NORM, op.norm.scale.weight = scale.weight, op.norm.scale.bias = scale.bias;
    op.norm.kind = forward->config->architecture->norm;
    op.norm.epsilon = op.norm.epsilon ?: forward->config->norm_epsilon;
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

typedef struct {
    Parameters matrix;
    Adaptation adaptation;
} Product;

static Product find_product(Forward *forward, Role role, Rows rows, int input) {
    int width = forward_width(forward, input);
    Parameters matrix = builder_matrix(&forward->builder, role, rows, width);
    return (Product){matrix, adapters_add(&forward->adapters, role, rows, width)};
}

// Adapters' first half comes before the matmul, so that a device may run the two at once.
static void add_product(Forward *forward, Product product, Op op) {
    Builder *builder = &forward->builder;
    Adaptation adaptation = product.adaptation;
    int lowered = adaptation.rank ? forward_activation(forward, USE_LOWERED, adaptation.rank) : 0;
    if (adaptation.rank)
        builder_op(builder, (Op){OP_ADAPT, .input = op.input, .output = lowered,
                                 .matmul.matrix.weight = adaptation.lower});
    op.kind = op.matmul.up.weight ? OP_GATED_MATMUL : OP_MATMUL;
    op.matmul.matrix.weight = product.matrix.weight, op.matmul.matrix.bias = product.matrix.bias;
    builder_op(builder, op);
    if (adaptation.rank)
        builder_op(builder, (Op){OP_ADAPT, .input = lowered, .output = op.output,
                                 .matmul.matrix.weight = adaptation.raise, .accumulate = true});
}

int forward_product_of(Forward *forward, Role role, Rows rows, Op op) {
    Builder *builder = &forward->builder;
    Product product = find_product(forward, role, rows, op.input);
    if (!product.adaptation.rank || !op.matmul.function) {
        add_product(forward, product, op);
        return op.output;
    }
    add_product(forward, product, (Op){.input = op.input, .output = op.output});
    builder_op(builder, (Op){OP_MULTIPLY, .output = op.output,
                             .multiply = {builder_ones(builder, 1), 0, op.matmul.function}});
    return op.output;
}

int forward_gated_product(Forward *forward, const Role roles[2], const Rows rows[2], Op op) {
    Product up = find_product(forward, roles[1], rows[1], op.input);
    Product gate = find_product(forward, roles[0], rows[0], op.input);
    if (!gate.adaptation.rank && !up.adaptation.rank) {
        op.matmul.up.weight = up.matrix.weight, op.matmul.up.bias = up.matrix.bias;
        add_product(forward, gate, op);
        return op.output;
    }
    int factors = forward_activation(forward, USE_UP, forward_width(forward, op.output));
    add_product(forward, gate, (Op){.input = op.input, .output = op.output});
    add_product(forward, up, (Op){.input = op.input, .output = factors});
    builder_op(&forward->builder, (Op){OP_MULTIPLY, .input = factors, .output = op.output,
                                       .multiply.function = op.matmul.function});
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
