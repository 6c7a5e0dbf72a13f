#include "engine/model/blocks/blocks.h"

Value plain_mlp(Builder *b, Value x) {
    Value hidden =
        activate(b, linear(b, x, "ffn_up", b->layer->hidden_width), b->config->function, 0);
    return linear(b, hidden, "ffn_down", b->config->width);
}

Value gated_hidden(Builder *b, Value x, const char *gate, const char *up, int width) {
    Value gates = linear(b, x, gate, width);
    return gated(b, gates, b->config->function, linear(b, x, up, width));
}

Value gated_mlp(Builder *b, Value x) {
    Value hidden = gated_hidden(b, x, "ffn_gate", "ffn_up", b->layer->hidden_width);
    return linear(b, hidden, "ffn_down", b->config->width);
}

bool has_experts(Builder *b) {
    bool has_router = has_tensor(b, "ffn_gate_inp");
    if (b->config->mixture.count) return has_router || !has_tensor(b, "ffn_up");
    Text keys = text_of(convention_key(b->config->convention, "expert_count"));
    Text key = text_take_until(&keys, '|');
    if (has_router)
        BUILDER_FAIL(b, ERROR_INVALID, "the model has experts, but its %.*s is missing",
                     TEXT_ARGS(key));
    return false;
}

Value route(Builder *b, Value x, int scales) {
    const Mixture *mixture = &b->config->mixture;
    Value logits = linear_with(b, x, "ffn_gate_inp", ALL_ROWS(mixture->count), PRECISION_STORED);
    return emit(b, (Op){OP_ROUTE, .input = logits, .route = {scales, mixture->among_chosen}},
                2 * mixture->chosen_count);
}

// The gates of all experts, or else their ups. A file may keep the two in one tensor.
static Affine expert_half(Builder *b, bool is_up) {
    const char *both = "ffn_gate_up_exps";
    int count = b->config->mixture.width, width = b->config->width;
    if (!has_tensor(b, both))
        return weights_experts(b->weights, is_up ? "ffn_up_exps" : "ffn_gate_exps", ALL_ROWS(count),
                               width);
    Rows rows = weights_storage(b->weights, both) & STORED_INTERLEAVED
                    ? (Rows){is_up, 1, 2, count}
                    : SOME_ROWS(is_up * count, count, 2 * count);
    return weights_experts(b->weights, both, rows, width);
}

Value experts(Builder *b, Value x, Value routes) {
    const ModelConfig *config = b->config;
    const Mixture *mixture = &config->mixture;
    MatmulOp up = {expert_half(b, false), .function = config->function,
                   .limit = config->function_limit, .routes = routes};
    up.up = expert_half(b, true);
    Value hidden = emit(b, (Op){OP_EXPERT_UP, .input = x, .matmul = up},
                        mixture->chosen_count * mixture->width);
    MatmulOp down = {
        weights_experts(b->weights, "ffn_down_exps", ALL_ROWS(config->width), mixture->width),
        .routes = routes};
    return emit(b, (Op){OP_EXPERT_DOWN, .input = hidden, .matmul = down}, config->width);
}

Value feed_forward(Builder *b, Value x) {
    return has_experts(b) ? experts(b, x, route(b, x, 0)) : gated_mlp(b, x);
}
