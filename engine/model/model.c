// The forward pass, written once for all architectures and all devices.
#include <math.h>

#include "engine/model/builder.h"

typedef struct {
    Builder builder;
    const ModelConfig *config;
    int frequencies[LAYER_KIND_COUNT]; // weights
    // Activations. The last three are there only for norms of heads, and for post-norms.
    int residual, normed, queries, keys, values, mixed, hidden, raw_queries, raw_keys, branch;
} Forward;

static int width_of_queries(const ModelConfig *config) {
    return config->head_count * config->head_size;
}

static int width_of_keys(const ModelConfig *config) {
    return config->kv_head_count * config->head_size;
}

// Adds `op` as a norm of each `width` inputs, with the vectors for `role`.
static void add_norm_op(Forward *forward, Role role, int width, Op op) {
    Parameters scale = builder_vector(&forward->builder, role, width);
    op.kind = OP_NORM, op.weight = scale.weight, op.bias = scale.bias;
    op.norm = forward->config->architecture->norm, op.epsilon = forward->config->norm_epsilon;
    builder_op(&forward->builder, op);
}

static void add_norm(Forward *forward, Role role) {
    add_norm_op(forward, role, forward->config->width,
                (Op){.input = forward->residual, .output = forward->normed});
}

// Adds `op` with the matrix for `role` as its weight.
static void add_product(Forward *forward, Role role, Rows rows, int width, Op op) {
    Parameters matrix = builder_matrix(&forward->builder, role, rows, width);
    op.weight = matrix.weight;
    op.bias = matrix.bias;
    builder_op(&forward->builder, op);
}

static void add_to_residual(Forward *forward, Role role, Role post_norm, int input, int width) {
    const ModelConfig *config = forward->config;
    bool is_direct = !config->architecture->post_norms;
    add_product(forward, role, ALL_ROWS(config->width), width,
                (Op){OP_MATMUL, .input = input,
                     .output = is_direct ? forward->residual : forward->branch,
                     .accumulate = is_direct});
    if (is_direct) return;
    add_norm_op(forward, post_norm, config->width,
                (Op){.input = forward->branch, .output = forward->residual, .accumulate = true});
}

static void add_projections(Forward *forward) {
    const ModelConfig *config = forward->config;
    bool fused = config->architecture->fused_qkv, norms = config->architecture->norms_heads;
    const int raw[] = {forward->raw_queries, forward->raw_keys, forward->values};
    const int outputs[] = {forward->queries, forward->keys, forward->values};
    const int widths[] = {width_of_queries(config), width_of_keys(config), width_of_keys(config)};
    for (int i = 0, first = 0; i < 3; first += widths[i++]) {
        Rows part = {first, widths[i], widths[0] + widths[1] + widths[2]};
        add_product(
            forward, fused ? ROLE_QUERY_KEY_VALUE : ROLE_QUERY + i,
            fused ? part : ALL_ROWS(widths[i]), config->width,
            (Op){OP_MATMUL, .input = forward->normed, .output = norms ? raw[i] : outputs[i]});
    }
    for (int i = 0; norms && i < 2; i++)
        add_norm_op(forward, ROLE_QUERY_NORM + i, config->head_size,
                    (Op){.input = raw[i], .output = outputs[i]});
}

static void add_attention(Forward *forward, int group) {
    const ModelConfig *config = forward->config;
    LayerKind kind = config->kinds[forward->builder.layer];
    if (!forward->frequencies[kind]) kind = LAYER_FULL;
    add_norm(forward, ROLE_ATTENTION_NORM);
    add_projections(forward);
    int layer = builder_cache_layer(
        &forward->builder,
        (CacheLayer){group, config->head_count, config->kv_head_count, config->head_size});
    builder_op(&forward->builder,
               (Op){OP_STORE_KV, .layer = layer, .input = forward->queries, .keys = forward->keys,
                    .values = forward->values, .weight = forward->frequencies[kind],
                    .pairing = config->pairing, .scale = config->rotations[kind].magnitude});
    builder_op(&forward->builder, (Op){OP_ATTENTION, .layer = layer, .input = forward->queries,
                                       .output = forward->mixed, .scale = config->attention_scale});
}

static void add_feed_forward(Forward *forward) {
    const ModelConfig *config = forward->config;
    bool gated = config->architecture->gated, fused = config->architecture->fused_gate;
    int count = config->hidden_width, total = fused ? 2 * count : count;
    add_norm(forward, ROLE_FEED_FORWARD_NORM);
    Op op = {OP_MATMUL, .input = forward->normed, .output = forward->hidden,
             .function = config->function};
    if (gated) {
        Parameters up = builder_matrix(&forward->builder, ROLE_UP,
                                       (Rows){total - count, count, total}, config->width);
        op.kind = OP_GATED_MATMUL;
        op.second_weight = up.weight;
        op.second_bias = up.bias;
    }
    add_product(forward, gated && !fused ? ROLE_GATE : ROLE_UP, (Rows){0, count, total},
                config->width, op);
    add_to_residual(forward, ROLE_DOWN, ROLE_FEED_FORWARD_POST_NORM, forward->hidden, count);
}

static int select_rows(Forward *forward, int input, int width) {
    forward->builder.selected = true;
    int output = builder_activation(&forward->builder, width);
    builder_op(&forward->builder, (Op){OP_SELECT_ROWS, .input = input, .output = output});
    return output;
}

static void add_layer(Forward *forward, int layer, int group) {
    const ModelConfig *config = forward->config;
    forward->builder.layer = layer;
    add_attention(forward, group);
    // Once the last layer's keys and values are stored, only rows that give an output matter.
    if (layer == config->layer_count - 1) {
        forward->residual = select_rows(forward, forward->residual, config->width);
        forward->mixed = select_rows(forward, forward->mixed, width_of_queries(config));
    }
    add_to_residual(forward, ROLE_ATTENTION_OUTPUT, ROLE_ATTENTION_POST_NORM, forward->mixed,
                    width_of_queries(config));
    add_feed_forward(forward);
}

// Pages have one size, so groups should have equally many layers: as many as the rarer kind has,
// unless that makes too many groups.
static void add_layers(Forward *forward, Program *program) {
    const ModelConfig *config = forward->config;
    int counts[LAYER_KIND_COUNT] = {0}, groups[LAYER_KIND_COUNT] = {0};
    for (int layer = 0; layer < config->layer_count; layer++) counts[config->kinds[layer]]++;
    int size = MIN(counts[LAYER_FULL], counts[LAYER_WINDOWED]) ?: config->layer_count;
    while (DIVIDE_UP(counts[LAYER_FULL], size) + DIVIDE_UP(counts[LAYER_WINDOWED], size) >
           MAX_CACHE_GROUPS)
        size++;
    memset(counts, 0, sizeof counts);
    for (int layer = 0; layer < config->layer_count; layer++) {
        LayerKind kind = config->kinds[layer];
        if (counts[kind]++ % size == 0) groups[kind] = program->group_count++;
        program->groups[groups[kind]].window = kind == LAYER_WINDOWED ? config->window : 0;
        add_layer(forward, layer, groups[kind]);
    }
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
    builder_op(
        builder,
        (Op){OP_EMBED, .output = forward->residual, .weight = embedding.weight,
             .second_weight = positions.weight,
             .scale = config->architecture->scales_embedding ? (float)sqrt(config->width) : 0});

    add_layers(forward, &model->program);

    add_norm(forward, ROLE_OUTPUT_NORM);
    Parameters output =
        config->tied ? embedding : builder_matrix(builder, ROLE_OUTPUT, vocabulary, config->width);
    model->logits = builder_activation(builder, model->vocabulary_size);
    builder_op(builder, (Op){OP_MATMUL, .input = forward->normed, .output = model->logits,
                             .weight = output.weight, .bias = output.bias});
    builder_op(builder, (Op){OP_SAMPLE, .input = model->logits});
}

bool model_build(Model *model, const Checkpoint *checkpoint, const char *quantize, int context_size,
                 Error *error) {
    *model = (Model){0};
    const ModelConfig *config = &model->config;
    Forward forward = {.config = config};
    Builder *builder = &forward.builder;
    if (!builder_start(builder, model, checkpoint, quantize, error)) return false;
    if (config_read(checkpoint, context_size, &model->config, error)) {
        for (LayerKind kind = 0; kind < LAYER_KIND_COUNT; kind++)
            forward.frequencies[kind] = builder_frequencies(builder, kind);
        forward.residual = builder_activation(builder, config->width);
        forward.normed = builder_activation(builder, config->width);
        forward.queries = builder_activation(builder, width_of_queries(config));
        forward.keys = builder_activation(builder, width_of_keys(config));
        forward.values = builder_activation(builder, width_of_keys(config));
        forward.mixed = builder_activation(builder, width_of_queries(config));
        forward.hidden = builder_activation(builder, config->hidden_width);
        if (config->architecture->norms_heads) {
            forward.raw_queries = builder_activation(builder, width_of_queries(config));
            forward.raw_keys = builder_activation(builder, width_of_keys(config));
        }
        if (config->architecture->post_norms)
            forward.branch = builder_activation(builder, config->width);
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
