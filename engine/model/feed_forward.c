// The part of a layer that works on each position alone: a dense network, experts, or both.
#include <math.h>

#include "engine/model/forward.h"

// The roles of up and down follow `gate`. Returns the hidden activation.
static int widen(Forward *forward, Role gate, int input, int count) {
    const ModelConfig *config = forward->config;
    bool gated = config->architecture->gated, fused = config->architecture->fused_gate;
    int total = fused ? 2 * count : count;
    Op op = {.input = input,
             .output = forward_activation(forward, USE_HIDDEN, count),
             .matmul.function = config->function,
             .matmul.limit = config->gate_limit};
    Rows rows[] = {SOME_ROWS(0, count, total), SOME_ROWS(total - count, count, total)};
    if (!gated) return forward_product_of(forward, gate + 1, rows[0], op);
    return forward_gated_product(forward, (Role[]){fused ? gate + 1 : gate, gate + 1}, rows, op);
}

void forward_dense(Forward *forward, int input, Op end) {
    const ModelConfig *config = forward->config;
    bool stores = forward->builder.layer < config->storing_layer_count;
    end.input = widen(forward, ROLE_GATE, input,
                      stores ? config->hidden_width : config->sharing_hidden_width);
    forward_product(forward, ROLE_DOWN, end);
}

// Here and below, `end` is as in forward_dense.
static void add_shared_expert(Forward *forward, int input, Op end) {
    Op router = {.input = input,
                 .output = forward_activation(forward, USE_GATE, 1),
                 .matmul.function = FUNCTION_SIGMOID};
    int share = forward_product(forward, ROLE_SHARED_ROUTER, router);
    end.input = widen(forward, ROLE_SHARED_GATE, input,
                      builder_row_count(&forward->builder, ROLE_SHARED_UP));
    builder_op(&forward->builder, (Op){OP_MULTIPLY, .input = share, .output = end.input});
    forward_product(forward, ROLE_SHARED_DOWN, end);
}

// `scales` is a weight, or 0.
static int add_router(Forward *forward, int input, int scales) {
    const Mixture *mixture = &forward->config->mixture;
    int logits = forward_activation(forward, USE_LOGITS, mixture->count);
    int routes = forward_activation(forward, USE_ROUTES, 2 * mixture->chosen_count);
    forward_product(forward, ROLE_ROUTER, (Op){.input = input, .output = logits});
    builder_op(&forward->builder, (Op){OP_ROUTE, .input = logits, .output = routes,
                                       .route = {scales, mixture->among_chosen}});
    return routes;
}

// The gates of all experts, or else their ups.
static Parameters expert_half(Forward *forward, bool is_up) {
    const ModelConfig *config = forward->config;
    Builder *builder = &forward->builder;
    int count = config->mixture.width;
    if (!builder_has(builder, ROLE_EXPERT_GATE_UP))
        return builder_experts(builder, ROLE_EXPERT_GATE + is_up, ALL_ROWS(count), config->width);
    bool take_turns = builder->checkpoint->kind == CHECKPOINT_FOLDER &&
                      config->architecture->folder_interleaves_experts;
    Rows rows =
        take_turns ? (Rows){is_up, 1, 2, count} : SOME_ROWS(is_up * count, count, 2 * count);
    return builder_experts(builder, ROLE_EXPERT_GATE_UP, rows, config->width);
}

static void add_experts(Forward *forward, int input, int routes, Op end) {
    const ModelConfig *config = forward->config;
    const Mixture *mixture = &config->mixture;
    Builder *builder = &forward->builder;
    Parameters gate = expert_half(forward, false), up = expert_half(forward, true);
    int hidden = forward_activation(forward, USE_HIDDEN, mixture->chosen_count * mixture->width);
    builder_op(builder,
               (Op){OP_EXPERT_UP, .matmul.routes = routes, .input = input, .output = hidden,
                    .matmul.matrix = {gate.weight, gate.bias}, .matmul.up = {up.weight, up.bias},
                    .matmul.function = config->function, .matmul.limit = config->gate_limit});
    Parameters down =
        builder_experts(builder, ROLE_EXPERT_DOWN, ALL_ROWS(config->width), mixture->width);
    builder_op(builder,
               (Op){OP_EXPERT_DOWN, .matmul.routes = routes, .input = hidden, .output = end.output,
                    .matmul.matrix = {down.weight, down.bias}, .accumulate = end.accumulate});
}

// Each of the two has norms of its own, and so has the router.
static void add_dense_and_experts(Forward *forward, int normed, Op end) {
    const ModelConfig *config = forward->config;
    Builder *builder = &forward->builder;
    int partial = forward_activation(forward, USE_PARTIAL, config->width);
    forward_dense(forward, normed, (Op){.output = partial});
    forward_norm(forward, ROLE_DENSE_POST_NORM, (Op){.input = partial, .output = end.output});

    Parameters scale =
        builder_norm(builder, ROLE_ROUTER_NORM, config->width, 1 / sqrt(config->width));
    forward_norm_with(forward, scale, (Op){.input = forward->residual, .output = normed});
    int routes = add_router(
        forward, normed,
        builder_vector(builder, ROLE_EXPERT_SCALES, config->mixture.count, (Conversion){0}));
    add_experts(forward, forward_normed(forward, ROLE_EXPERT_NORM), routes,
                (Op){.output = partial});
    forward_norm(forward, ROLE_EXPERT_POST_NORM,
                 (Op){.input = partial, .output = end.output, .accumulate = true});
}

void forward_feed(Forward *forward) {
    const ModelConfig *config = forward->config;
    const Builder *builder = &forward->builder;
    // Some families' GGUF files name this norm for what comes before it.
    bool is_named_post =
        !config->architecture->post_norms && builder_has(builder, ROLE_ATTENTION_POST_NORM);
    int normed =
        forward_normed(forward, is_named_post ? ROLE_ATTENTION_POST_NORM : ROLE_FEED_FORWARD_NORM);
    Op end = forward_branch(forward);
    if (!config->mixture.count && builder_has(builder, ROLE_ROUTER) && !builder->error->kind) {
        error_set(builder->error, ERROR_INVALID, "the model has experts, but its %s is missing",
                  config->names->keys[KEY_EXPERT_COUNT]);
    }
    if (!config->mixture.count ||
        (!builder_has(builder, ROLE_ROUTER) && builder_has(builder, ROLE_UP))) {
        forward_dense(forward, normed, end);
    } else if (config->architecture->has_dense_beside_experts) {
        add_dense_and_experts(forward, normed, end);
    } else {
        add_experts(forward, normed, add_router(forward, normed, 0), end);
        end.accumulate = true;
        if (builder_has(builder, ROLE_SHARED_UP)) add_shared_expert(forward, normed, end);
    }
    forward_join(forward, ROLE_FEED_FORWARD_POST_NORM);
}

void forward_extra(Forward *forward) {
    const ModelConfig *config = forward->config;
    Op end = forward_branch(forward);
    end.input = forward_activation(forward, USE_GATE, config->extra_width);
    forward_product(
        forward, ROLE_EXTRA_GATE,
        (Op){.input = forward->residual, .output = end.input, .matmul.function = config->function});
    builder_op(&forward->builder,
               (Op){OP_MULTIPLY, .input = forward->extra, .output = end.input,
                    .multiply.offset = forward->builder.layer * config->extra_width});
    forward_product(forward, ROLE_EXTRA_OUTPUT, end);
    forward_join(forward, ROLE_EXTRA_POST_NORM);
}
