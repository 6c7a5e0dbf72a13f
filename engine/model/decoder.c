// The outline of a decoder's forward pass, written once for all architectures and all devices.
#include <math.h>

#include "engine/model/forward.h"
#include "engine/model/unread_tensors.h"

static void add_layer(Forward *forward, int layer, int group) {
    const ModelConfig *config = forward->config;
    Builder *builder = &forward->builder;
    builder->layer = layer;
    bool is_recurrent = config->kinds[layer] == LAYER_RECURRENT;
    int mixed = is_recurrent ? forward_delta(forward) : forward_attention(forward, group);
    // Once the last layer's keys and values are stored, only rows that give an output matter.
    if (layer == config->layer_count - 1) {
        forward->residual = forward_select(forward, USE_RESIDUAL, forward->residual);
        mixed = forward_select(forward, USE_MIXED, mixed);
        if (config->extra_width)
            forward->extra = forward_select(forward, USE_EXTRA, forward->extra);
    }
    Op end = forward_branch(forward);
    end.input = mixed;
    forward_product(forward, is_recurrent ? ROLE_DELTA_OUTPUT : ROLE_ATTENTION_OUTPUT, end);
    forward_join(forward, ROLE_ATTENTION_POST_NORM);
    forward_feed(forward);
    if (config->extra_width) forward_extra(forward);
    if (!config->architecture->scales_layers) return;
    builder_op(builder, (Op){OP_MULTIPLY, .output = forward->residual,
                             .multiply.weight =
                                 builder_vector(builder, ROLE_LAYER_SCALE, 1, (Conversion){0})});
}

static int count_storing(const ModelConfig *config, LayerKind kind) {
    int count = 0;
    for (int layer = 0; layer < config->storing_layer_count; layer++)
        count += config->kinds[layer] == kind;
    return count;
}

// Pages have one size, so groups should be equally large: as the smaller of the two kinds of
// attention, unless that makes too many groups. Finds how many layers a group of each kind has.
static void size_groups(const ModelConfig *config, int sizes[LAYER_KIND_COUNT]) {
    const int counts[] = {count_storing(config, LAYER_FULL), count_storing(config, LAYER_WINDOWED)};
    const Heads *heads = config->heads;
    int full = heads[LAYER_FULL].kv_count * heads[LAYER_FULL].size;
    int windowed = heads[LAYER_WINDOWED].kv_count * heads[LAYER_WINDOWED].size;
    int wider = MAX(full, windowed);
    int room = MIN(counts[LAYER_FULL] * full, counts[LAYER_WINDOWED] * windowed);
    for (room = MAX(wider, room ?: config->layer_count * wider);; room += MIN(full, windowed)) {
        sizes[LAYER_FULL] = room / full, sizes[LAYER_WINDOWED] = room / windowed;
        if (DIVIDE_UP(counts[LAYER_FULL], sizes[LAYER_FULL]) +
                DIVIDE_UP(counts[LAYER_WINDOWED], sizes[LAYER_WINDOWED]) <=
            MAX_CACHE_GROUPS)
            return;
    }
}

// A kind's layers go to its groups in turn, so that any stretch of layers has about as much of
// each.
static void add_groups(const ModelConfig *config, Program *program, uint8_t groups[MAX_LAYERS]) {
    int sizes[LAYER_KIND_COUNT];
    size_groups(config, sizes);
    for (LayerKind kind = LAYER_FULL; kind <= LAYER_WINDOWED; kind++) {
        int count = count_storing(config, kind), group_count = DIVIDE_UP(count, sizes[kind]);
        for (int layer = 0, index = 0; index < count; layer++) {
            if (config->kinds[layer] == kind)
                groups[layer] = (uint8_t)(program->group_count + index++ % group_count);
        }
        while (group_count--)
            program->groups[program->group_count++].window =
                kind == LAYER_WINDOWED ? config->window : 0;
    }
}

static int find_last_free_layer(const ModelConfig *config) {
    int last = config->layer_count;
    for (int layer = config->storing_layer_count; layer < config->layer_count; layer++) {
        const uint8_t *source =
            memrchr(config->kinds, config->kinds[layer], (size_t)config->storing_layer_count);
        last = MIN(last, source ? (int)(source - config->kinds) : last);
    }
    return last;
}

static void add_layers(Forward *forward, Model *model) {
    const ModelConfig *config = forward->config;
    uint8_t groups[MAX_LAYERS] = {0};
    add_groups(config, &model->program, groups);
    for (int layer = 0; layer < config->layer_count; layer++) {
        add_layer(forward, layer, groups[layer]);
        model->layer_starts[layer + 1] = (int)BUFFER_COUNT(&model->ops, Op);
    }
    model->program.recurrence = config->recurrence;
    model->last_free_layer = find_last_free_layer(config);
}

// Each layer's part of the second embedding is the mean, at equal length, of a row of its own table
// and of a projection of the first. That projection's scale is left to its norm's epsilon.
static void add_extra_embedding(Forward *forward, Rows vocabulary) {
    const ModelConfig *config = forward->config;
    Builder *builder = &forward->builder;
    int width = config->layer_count * config->extra_width;
    forward->extra = forward_activation(forward, USE_EXTRA, width);
    Parameters table = builder_matrix(builder, ROLE_EXTRA_EMBEDDING, vocabulary, width);
    builder_op(builder, (Op){OP_EMBED, .output = forward->extra, .embed.table = table.weight,
                             .embed.scale = (float)sqrt(config->extra_width / 2.0)});
    int projected =
        forward_product(forward, ROLE_EXTRA_PROJECTION,
                        (Op){.input = forward->residual,
                             .output = forward_activation(forward, USE_PARTIAL, width)});
    forward_norm_with(forward,
                      builder_norm(builder, ROLE_EXTRA_NORM, config->extra_width, M_SQRT1_2),
                      (Op){.input = projected,
                           .output = forward->extra,
                           .accumulate = true,
                           .norm.epsilon = config->norm_epsilon * (float)config->width});
}

static void add_head(Forward *forward, Model *model, Parameters embedding, int normed) {
    const ModelConfig *config = forward->config;
    Builder *builder = &forward->builder;
    Parameters output =
        config->tied
            ? embedding
            : builder_matrix(builder, ROLE_OUTPUT, ALL_ROWS(model->vocabulary_size), config->width);
    model->logits = builder_activation(builder, model->vocabulary_size);
    builder_op(builder,
               (Op){OP_MATMUL, .input = normed, .output = model->logits,
                    .matmul.matrix = {output.weight, output.bias},
                    .matmul.function = config->logit_cap ? FUNCTION_SOFT_CAP : FUNCTION_NONE,
                    .matmul.limit = config->logit_cap});
    builder_op(builder, (Op){OP_SAMPLE, .input = model->logits});
}

void forward_decoder(Forward *forward) {
    const ModelConfig *config = forward->config;
    Builder *builder = &forward->builder;
    Model *model = builder->model;
    for (LayerKind kind = 0; kind < LAYER_KIND_COUNT; kind++) {
        forward->frequencies[kind] = builder_frequencies(builder, kind, false);
        forward->long_frequencies[kind] = builder_frequencies(builder, kind, true);
    }
    model->program.short_context = config->rotations[LAYER_FULL].short_context;
    forward->residual = forward_activation(forward, USE_RESIDUAL, config->width);
    if (config->tied && has_own_output(builder)) model->config.tied = false;
    model->config.tied |= config->may_tie && !builder_has(builder, ROLE_OUTPUT);
    Parameters embedding = forward_embed(forward, forward->residual);
    if (config->extra_width) add_extra_embedding(forward, ALL_ROWS(model->vocabulary_size));

    add_layers(forward, model);

    model->readout_activation = forward_normed(forward, ROLE_OUTPUT_NORM);
    model->generates = config->tied || builder_has(builder, ROLE_OUTPUT) || !model->readout.kind;
    if (model->generates) add_head(forward, model, embedding, model->readout_activation);
}
