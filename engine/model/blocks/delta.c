// Gated DeltaNet's mixer. kernels/ops/recurrence.h has its arithmetic.
#include "engine/model/blocks/blocks.h"

Value gated_delta(Builder *b, Value x) {
    const Recurrence *shape = &b->config->recurrence;
    int head_count = shape->value_head_count;
    int width = recurrence_width(shape), value_width = head_count * shape->head_size;
    DeltaOp rule = {declare_recurrent_state(b, *shape)};
    Value heads = linear(b, x, "attn_qkv", width);
    rule.decays = linear_with(b, x, "ssm_alpha", ALL_ROWS(head_count), PRECISION_STORED);
    rule.gains = linear_with(b, x, "ssm_beta", ALL_ROWS(head_count), PRECISION_STORED);
    Value gate = activate(b, linear(b, x, "attn_gate", value_width), FUNCTION_SILU, 0);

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
