// The forward pass, written once for all architectures and all devices.
#include <math.h>

#include "engine/model/builder.h"

typedef struct {
    Builder builder;
    const ModelConfig *config;
    int frequencies;                                            // a weight
    int residual, normed, queries, keys, values, mixed, hidden; // activations
} Forward;

static int width_of_queries(const ModelConfig *config) {
    return config->head_count * config->head_size;
}

static int width_of_keys(const ModelConfig *config) {
    return config->kv_head_count * config->head_size;
}

static void add_norm(Forward *forward, Role role) {
    const ModelConfig *config = forward->config;
    Parameters scale = builder_vector(&forward->builder, role, config->width);
    builder_op(&forward->builder,
               (Op){OP_NORM, .input = forward->residual, .output = forward->normed,
                    .weight = scale.weight, .bias = scale.bias, .norm = config->architecture->norm,
                    .epsilon = config->norm_epsilon});
}

// Adds `op` with the matrix for `role` as its weight.
static void add_product(Forward *forward, Role role, Rows rows, int width, Op op) {
    Parameters matrix = builder_matrix(&forward->builder, role, rows, width);
    op.weight = matrix.weight;
    op.bias = matrix.bias;
    builder_op(&forward->builder, op);
}

static void add_to_residual(Forward *forward, Role role, int input, int width) {
    add_product(forward, role, ALL_ROWS(forward->config->width), width,
                (Op){OP_MATMUL, .input = input, .output = forward->residual, .accumulate = true});
}

static void add_attention(Forward *forward) {
    const ModelConfig *config = forward->config;
    add_norm(forward, ROLE_ATTENTION_NORM);
    const int outputs[] = {forward->queries, forward->keys, forward->values};
    const int widths[] = {width_of_queries(config), width_of_keys(config), width_of_keys(config)};
    bool fused = config->architecture->fused_qkv;
    for (int i = 0, first = 0; i < 3; first += widths[i++]) {
        Rows part = {first, widths[i], widths[0] + widths[1] + widths[2]};
        add_product(forward, fused ? ROLE_QUERY_KEY_VALUE : ROLE_QUERY + i,
                    fused ? part : ALL_ROWS(widths[i]), config->width,
                    (Op){OP_MATMUL, .input = forward->normed, .output = outputs[i]});
    }
    int layer = builder_cache_layer(
        &forward->builder,
        (CacheLayer){0, config->head_count, config->kv_head_count, config->head_size});
    builder_op(&forward->builder, (Op){OP_STORE_KV, .layer = layer, .input = forward->queries,
                                       .keys = forward->keys, .values = forward->values,
                                       .weight = forward->frequencies, .pairing = config->pairing});
    builder_op(&forward->builder,
               (Op){OP_ATTENTION, .layer = layer, .input = forward->queries,
                    .output = forward->mixed, .scale = (float)(1 / sqrt(config->head_size))});
}

static void add_feed_forward(Forward *forward) {
    const ModelConfig *config = forward->config;
    Rows rows = ALL_ROWS(config->hidden_width);
    add_norm(forward, ROLE_FEED_FORWARD_NORM);
    Op op = {OP_MATMUL, .input = forward->normed, .output = forward->hidden,
             .function = config->function};
    if (config->architecture->gated) {
        Parameters up = builder_matrix(&forward->builder, ROLE_UP, rows, config->width);
        op.kind = OP_GATED_MATMUL;
        op.second_weight = up.weight;
        op.second_bias = up.bias;
    }
    add_product(forward, config->architecture->gated ? ROLE_GATE : ROLE_UP, rows, config->width,
                op);
    add_to_residual(forward, ROLE_DOWN, forward->hidden, config->hidden_width);
}

static int select_rows(Forward *forward, int input, int width) {
    forward->builder.selected = true;
    int output = builder_activation(&forward->builder, width);
    builder_op(&forward->builder, (Op){OP_SELECT_ROWS, .input = input, .output = output});
    return output;
}

static void add_layer(Forward *forward, int layer) {
    const ModelConfig *config = forward->config;
    forward->builder.layer = layer;
    add_attention(forward);
    // Once the last layer's keys and values are stored, only rows that give an output matter.
    if (layer == config->layer_count - 1) {
        forward->residual = select_rows(forward, forward->residual, config->width);
        forward->mixed = select_rows(forward, forward->mixed, width_of_queries(config));
    }
    add_to_residual(forward, ROLE_ATTENTION_OUTPUT, forward->mixed, width_of_queries(config));
    add_feed_forward(forward);
}

static void add_model(Forward *forward, Model *model) {
    const ModelConfig *config = forward->config;
    Builder *builder = &forward->builder;
    model->vocabulary_size = builder_row_count(builder, ROLE_EMBEDDING);
    Rows vocabulary = ALL_ROWS(model->vocabulary_size);
    Parameters embedding = builder_matrix(builder, ROLE_EMBEDDING, vocabulary, config->width),
               positions = {0};
    if (config->architecture->learned_positions) {
        positions =
            builder_matrix(builder, ROLE_POSITIONS, ALL_ROWS(config->context_size), config->width);
    }
    builder_op(builder, (Op){OP_EMBED, .output = forward->residual, .weight = embedding.weight,
                             .second_weight = positions.weight});

    for (int layer = 0; layer < config->layer_count; layer++) add_layer(forward, layer);

    add_norm(forward, ROLE_OUTPUT_NORM);
    Parameters output =
        config->tied ? embedding : builder_matrix(builder, ROLE_OUTPUT, vocabulary, config->width);
    model->logits = builder_activation(builder, model->vocabulary_size);
    builder_op(builder, (Op){OP_MATMUL, .input = forward->normed, .output = model->logits,
                             .weight = output.weight, .bias = output.bias});
    builder_op(builder, (Op){OP_SAMPLE, .input = model->logits});
}

bool model_build(Model *model, const Checkpoint *checkpoint, const char *quantize, Error *error) {
    *model = (Model){.program.group_count = 1};
    const ModelConfig *config = &model->config;
    Forward forward = {.config = config};
    Builder *builder = &forward.builder;
    if (!builder_start(builder, model, checkpoint, quantize, error)) return false;
    if (config_read(checkpoint, &model->config, error)) {
        forward.frequencies = builder_frequencies(builder);
        forward.residual = builder_activation(builder, config->width);
        forward.normed = builder_activation(builder, config->width);
        forward.queries = builder_activation(builder, width_of_queries(config));
        forward.keys = builder_activation(builder, width_of_keys(config));
        forward.values = builder_activation(builder, width_of_keys(config));
        forward.mixed = builder_activation(builder, width_of_queries(config));
        forward.hidden = builder_activation(builder, config->hidden_width);
        add_model(&forward, model);
    }
    return builder_finish(builder) || error_prefix(error, "%s", checkpoint->path);
}

void model_free(Model *model) {
    buffer_free(&model->ops);
    buffer_free(&model->weights);
    buffer_free(&model->activations);
    buffer_free(&model->cache_layers);
    buffer_free(&model->sources);
}
