// Gated DeltaNet's mixer. kernels/ops/recurrence.h has its arithmetic.
#include "engine/model/blocks/blocks.h"

// Qwen3-Next joins matrices, and groups their rows by key head. For each key head,
//
//     ssm_in has   its query | its key | the values of its value heads | their gates
//     ssm_ba has   the gains of its value heads | their decays
static bool is_joined(const Builder *b, const char *name) {
    return has_tensor(b, name) && !(weights_storage(b->weights, "attn_qkv") & STORED_HEADS_APART);
}

// From the groups of ssm_in, without their gates, to all queries, then all keys, then all values.
static bool derive_order(const Derivation *order, DerivationInput *input, int part, float *output) {
    (void)input, (void)part;
    int size = order->sizes[0], group_width = order->sizes[1];
    const int starts[] = {0, size, 2 * size, group_width};
    for (size_t kind = 0; kind + 1 < COUNT_OF(starts); kind++) {
        for (int group = 0; group < order->width; group += group_width) {
            for (int i = starts[kind]; i < starts[kind + 1]; i++) *output++ = (float)(group + i);
        }
    }
    return true;
}

// The rows of ssm_in that make the gates, or else the others.
static Rows joined_rows(const Recurrence *shape, bool of_gates) {
    int values = shape->value_head_count / shape->key_head_count * shape->head_size;
    int heads = 2 * shape->head_size + values;
    return (Rows){of_gates ? heads : 0, of_gates ? values : heads, heads + values,
                  shape->key_head_count};
}

// Reordering the product, and not the matrix, leaves a quantized matrix as it is.
static Value project_heads(Builder *b, Value x, const Recurrence *shape) {
    int width = recurrence_width(shape);
    if (!is_joined(b, "ssm_in")) return linear(b, x, "attn_qkv", width);
    Rows rows = joined_rows(shape, false);
    Value groups = linear_with(b, x, "ssm_in", rows, PRECISION_USUAL);
    Derivation order = {derive_order, .row_count = 1, .width = width,
                        .sizes = {shape->head_size, rows.count}};
    PermuteOp op = {weights_derived_vector(b->weights, (SourceTensor){0}, order)};
    return emit(b, (Op){OP_PERMUTE, .input = groups, .permute = op}, width);
}

static Value project_gates(Builder *b, Value x, const Recurrence *shape) {
    return is_joined(b, "ssm_in")
               ? linear_with(b, x, "ssm_in", joined_rows(shape, true), PRECISION_USUAL)
               : linear(b, x, "attn_gate", shape->value_head_count * shape->head_size);
}

// The decays, or else the gains.
static Value project_steps(Builder *b, Value x, const Recurrence *shape, bool of_decays) {
    int count = shape->value_head_count, each = count / shape->key_head_count;
    if (!is_joined(b, "ssm_ba"))
        return linear_with(b, x, of_decays ? "ssm_alpha" : "ssm_beta", ALL_ROWS(count),
                           PRECISION_STORED);
    Rows rows = {of_decays ? each : 0, each, 2 * each, shape->key_head_count};
    return linear_with(b, x, "ssm_ba", rows, PRECISION_STORED);
}

Value gated_delta(Builder *b, Value x) {
    const Recurrence *shape = &b->config->recurrence;
    int head_count = shape->value_head_count;
    int width = recurrence_width(shape), value_width = head_count * shape->head_size;
    DeltaOp rule = {declare_recurrent_state(b, *shape)};
    Value heads = project_heads(b, x, shape);
    rule.decays = project_steps(b, x, shape, true);
    rule.gains = project_steps(b, x, shape, false);
    Value gate = activate(b, project_gates(b, x, shape), FUNCTION_SILU, 0);

    ConvolveOp convolution = {rule.layer, weights_taps(b->weights, "ssm_conv1d", width)};
    heads = emit(b, (Op){OP_CONVOLVE, .input = heads, .convolve = convolution}, width);
    rule.rates = weights_vector(b->weights, "ssm_a", head_count);
    rule.bias = weights_vector(b->weights, "ssm_dt", head_count);
    rule.pairing = weights_storage(b->weights, "attn_qkv") & STORED_HEADS_APART ? PAIRING_HALVES
                                                                                : PAIRING_ADJACENT;
    Value mixed = emit(b, (Op){OP_DELTA, .input = heads, .delta = rule}, value_width);

    mixed = multiply(b, norm_heads(b, mixed, "ssm_norm", shape->head_size), gate, 0);
    return linear(b, mixed, "ssm_out", b->config->width);
}
