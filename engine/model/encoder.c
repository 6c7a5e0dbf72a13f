// The outline of an encoder's forward pass. Each norm takes a sum, and its result starts the next
// one, so two activations take turns as the residual.
#include "engine/model/forward.h"

static void add_embeddings(Forward *forward) {
    const ModelConfig *config = forward->config;
    Builder *builder = &forward->builder;
    int sum = forward_activation(forward, USE_NORMED, config->width);
    forward_embed(forward, sum);
    int part_count = builder_row_count(builder, ROLE_PARTS);
    builder->model->tells_parts_apart = part_count > 1 && !config->architecture->is_like_roberta;
    Parameters parts = builder_matrix(builder, ROLE_PARTS, ALL_ROWS(part_count), config->width);
    builder_op(builder, (Op){OP_ADD_PART, .output = sum, .embed.table = parts.weight});
    forward->residual = forward_activation(forward, USE_RESIDUAL, config->width);
    forward_norm(forward, ROLE_EMBEDDING_NORM, (Op){.input = sum, .output = forward->residual});
}

// `selects`: only the rows that give an output matter after the attention.
static void add_layer(Forward *forward, bool selects) {
    int mixed = forward_attention(forward, 0);
    if (selects) {
        forward->residual = forward_select(forward, USE_RESIDUAL, forward->residual);
        mixed = forward_select(forward, USE_MIXED, mixed);
    }
    forward_product(forward, ROLE_ATTENTION_OUTPUT,
                    (Op){.input = mixed, .output = forward->residual, .accumulate = true});
    int normed = forward_normed(forward, ROLE_MIXED_NORM);
    forward_dense(forward, normed, (Op){.output = normed, .accumulate = true});
    forward_norm(forward, ROLE_LAYER_NORM, (Op){.input = normed, .output = forward->residual});
}

// A cap at 1 is the tanh.
static int add_score(Forward *forward, int input) {
    Builder *builder = &forward->builder;
    int label_count = builder_row_count(builder, ROLE_SCORE);
    if (label_count != 1 && builder_ok(builder))
        error_set(builder->error, ERROR_UNSUPPORTED,
                  "the model's classifier has %d labels, and a reranker has one", label_count);
    if (builder_has(builder, ROLE_POOLER)) {
        input = forward_product(
            forward, ROLE_POOLER,
            (Op){.input = input,
                 .output = forward_activation(forward, USE_NORMED, forward->config->width),
                 .matmul.function = FUNCTION_SOFT_CAP,
                 .matmul.limit = 1});
    }
    return forward_product(
        forward, ROLE_SCORE,
        (Op){.input = input, .output = forward_activation(forward, USE_LOGITS, 1)});
}

void forward_encoder(Forward *forward) {
    Builder *builder = &forward->builder;
    Model *model = builder->model;
    int layer_count = forward->config->layer_count;
    bool takes_mean = model->readout.pooling == POOLING_MEAN;
    model->program.group_count = 1;
    model->last_free_layer = layer_count;
    add_embeddings(forward);
    for (builder->layer = 0; builder->layer < layer_count; builder->layer++) {
        add_layer(forward, builder->layer == layer_count - 1 && !takes_mean);
        model->layer_starts[builder->layer + 1] = (int)BUFFER_COUNT(&model->ops, Op);
    }
    int pooled =
        takes_mean ? forward_select(forward, USE_RESIDUAL, forward->residual) : forward->residual;
    model->readout_activation =
        model->readout.kind == READOUT_SCORE ? add_score(forward, pooled) : pooled;
}
