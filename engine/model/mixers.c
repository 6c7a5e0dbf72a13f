// The part of a layer that looks at other positions: attention, or a recurrence.
#include "engine/model/forward.h"

enum { QUERIES, KEYS, VALUES };

static void multiply(Forward *forward, int output, int factors) {
    builder_op(&forward->builder, (Op){OP_MULTIPLY, .input = factors, .output = output});
}

static Rows projection_rows(const Forward *forward, const int widths[3], int part) {
    const ModelConfig *config = forward->config;
    if (config->architecture->fused_qkv) {
        int first = part == QUERIES ? 0 : widths[QUERIES] + (part - KEYS) * widths[KEYS];
        return SOME_ROWS(first, widths[part], widths[QUERIES] + 2 * widths[KEYS]);
    }
    if (part != QUERIES || !config->architecture->gates_attention) return ALL_ROWS(widths[part]);
    int size = widths[QUERIES] / config->head_count;
    return (Rows){0, size, 2 * size, config->head_count};
}

// Makes the first `count` of queries, keys and values.
static void project(Forward *forward, int normed, LayerKind kind, int count, int outputs[3]) {
    const ModelConfig *config = forward->config;
    const Architecture *architecture = config->architecture;
    Builder *builder = &forward->builder;
    Heads heads = config->heads[kind];
    const int widths[] = {config->head_count * heads.size, heads.kv_count * heads.size,
                          heads.kv_count * heads.size};
    int normed_count = architecture->norms_values ? 3 : architecture->norms_heads ? 2 : 0, raw[3];
    for (int i = 0; i < count; i++) {
        outputs[i] = forward_activation(forward, USE_QUERIES + i, widths[i]);
        if (i == VALUES && config->values_may_be_keys && kind == LAYER_FULL &&
            !builder_has(builder, ROLE_VALUE)) {
            raw[VALUES] = raw[KEYS];
            continue;
        }
        raw[i] = i < normed_count ? forward_activation(forward, USE_RAW_QUERIES + i, widths[i])
                                  : outputs[i];
        forward_product_of(forward, architecture->fused_qkv ? ROLE_QUERY_KEY_VALUE : ROLE_QUERY + i,
                           projection_rows(forward, widths, i),
                           (Op){.input = normed, .output = raw[i]});
    }
    for (int i = 0; i < count && i < normed_count; i++) {
        Parameters scale = i == VALUES ? (Parameters){builder_ones(builder, heads.size)}
                                       : builder_norm(builder, ROLE_QUERY_NORM + i, heads.size, 1);
        forward_norm_with(forward, scale, (Op){.input = raw[i], .output = outputs[i]});
    }
}

int forward_attention(Forward *forward, int group) {
    const ModelConfig *config = forward->config;
    Builder *builder = &forward->builder;
    LayerKind kind = config->kinds[builder->layer];
    LayerKind rotation = forward->frequencies[kind] ? kind : LAYER_FULL;
    Heads heads = config->heads[kind];
    bool stores = builder->layer < config->storing_layer_count;
    bool is_encoder = config->architecture->is_encoder;
    int normed = is_encoder ? forward->residual : forward_normed(forward, ROLE_ATTENTION_NORM),
        parts[3] = {0};
    project(forward, normed, kind, stores ? 3 : 1, parts);
    // No later step reads an encoder's keys and values, so its layers take turns at one place.
    if (stores && !(is_encoder && builder->layer)) {
        forward->cache_layers[kind] = builder_cache_layer(
            builder, (CacheLayer){group, config->head_count, heads.kv_count, heads.size});
    }
    int layer = forward->cache_layers[kind], width = config->head_count * heads.size;
    builder_op(builder,
               (Op){OP_STORE_KV, .output = parts[QUERIES],
                    .store_kv = {layer, parts[KEYS], parts[VALUES], forward->frequencies[rotation],
                                 forward->long_frequencies[rotation], config->pairing,
                                 config->rotations[rotation].magnitude}});
    int mixed = forward_activation(forward, USE_MIXED, width);
    int sinks = config->architecture->has_sinks
                    ? builder_vector(builder, ROLE_SINKS, config->head_count, (Conversion){0})
                    : 0;
    builder_op(builder, (Op){OP_ATTENTION, .input = parts[QUERIES], .output = mixed,
                             .attention = {layer, sinks, config->attention_scale}});
    if (!config->architecture->gates_attention) return mixed;
    Op gate = {.input = normed,
               .output = forward_activation(forward, USE_GATE, width),
               .matmul.function = FUNCTION_SIGMOID};
    Rows rows = {heads.size, heads.size, 2 * heads.size, config->head_count};
    multiply(forward, mixed, forward_product_of(forward, ROLE_QUERY, rows, gate));
    return mixed;
}

static int project_to(Forward *forward, Role role, Use use, int width, Op op) {
    op.output = forward_activation(forward, use, width);
    return forward_product(forward, role, op);
}

int forward_delta(Forward *forward) {
    const Recurrence *shape = &forward->config->recurrence;
    Builder *builder = &forward->builder;
    bool is_gguf = builder->checkpoint->kind == CHECKPOINT_GGUF;
    int layer = forward->recurrent_count++, head_count = shape->value_head_count;
    int width = recurrence_width(shape), value_width = head_count * shape->head_size;
    Op from = {.input = forward_normed(forward, ROLE_ATTENTION_NORM)};
    int raw = project_to(forward, ROLE_DELTA_INPUT, USE_RAW_QUERIES, width, from);
    int decays = project_to(forward, ROLE_DELTA_DECAYS, USE_DECAYS, head_count, from);
    int gains = project_to(forward, ROLE_DELTA_GAINS, USE_GAINS, head_count, from);
    from.matmul.function = FUNCTION_SILU;
    int gate = project_to(forward, ROLE_DELTA_GATE, USE_GATE, value_width, from);

    int heads = forward_activation(forward, USE_QUERIES, width);
    builder_op(builder, (Op){OP_CONVOLVE, .convolve.layer = layer, .input = raw, .output = heads,
                             .convolve.taps = builder_taps(builder, ROLE_DELTA_TAPS, width)});
    // GGUF has the value heads in another order.
    Op rule = {OP_DELTA,
               .delta.layer = layer,
               .input = heads,
               .delta.decays = decays,
               .delta.gains = gains,
               .output = forward_activation(forward, USE_RAW_VALUES, value_width),
               .delta.pairing = is_gguf ? PAIRING_HALVES : PAIRING_ADJACENT};
    rule.delta.rates = builder_vector(builder, ROLE_DELTA_RATES, head_count,
                                      (Conversion){.is_logarithm = !is_gguf});
    rule.delta.bias = builder_vector(builder, ROLE_DELTA_BIAS, head_count, (Conversion){0});
    builder_op(builder, rule);

    int mixed = forward_activation(forward, USE_MIXED, value_width);
    forward_norm_with(forward, builder_norm(builder, ROLE_DELTA_NORM, shape->head_size, 1),
                      (Op){.input = rule.output, .output = mixed});
    multiply(forward, mixed, gate);
    return mixed;
}
