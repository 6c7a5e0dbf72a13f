// The blocks that towers share, and the stages between them.
#include "engine/model/towers/parts.h"

Patches take_patches(Builder *b) {
    const Tower *tower = b->tower;
    Patches patches = {stage_receive(b, STASH_INPUT, 3 * tower->patch_side * tower->patch_side)};
    if (tower->positions.kind)
        patches.position = stage_receive(b, STASH_POSITIONS, b->config->width);
    return patches;
}

// The tensor is [output][colour][frame][pixel].
static bool derive_frame(const Derivation *matrix, DerivationInput *input, int part,
                         float *output) {
    (void)part;
    size_t pixel_count = (size_t)matrix->width / 3;
    const float *all = derivation_read(input, 0, (int)input->tensor->row_count);
    for (size_t i = 0; all && i < (size_t)matrix->row_count * 3; i++)
        memcpy(output + i * pixel_count,
               all + (i * matrix->sizes[1] + matrix->sizes[0]) * pixel_count,
               pixel_count * sizeof(float));
    return all != NULL;
}

Value embed_patches(Builder *b, Value pixels, const char *name, int frame, int frame_count) {
    int width = b->config->width, side = b->tower->patch_side;
    const Tensor *tensor = weights_tensor(b->weights, name);
    if (tensor && tensor->dimension_count == 2) return linear(b, pixels, name, width);
    SourceTensor origin = {name, (int)MIN((int64_t)width * 3 * frame_count * side, INT32_MAX),
                           side};
    Derivation matrix = {derive_frame, 1, width, width_of(b, pixels), {frame, frame_count}};
    Affine affine = {weights_derived_matrix(b->weights, origin, matrix, PRECISION_STORED),
                     frame ? 0 : weights_bias(b->weights, name, width)};
    return emit(b, (Op){OP_MATMUL, .input = pixels, .matmul.matrix = affine}, width);
}

// `x` is the state after the layer before the one at hand.
static void send_taps(Builder *b, Value x) {
    for (int i = 0; i < b->tower->tap_count; i++) {
        if (b->tower->tap_layers[i] == b->layer_index - 1) stage_send(b, STASH_TAPS + i, x);
    }
}

Value attend_to_view(Builder *b, Value *x, Qkv qkv) {
    Stored stored = store_keys_and_values(b, qkv);
    send_taps(b, *x);
    return attend_in_next_stage(b, x, stored);
}

// Early GGUF files have the names of its two matrices swapped.
static Value tower_mlp(Builder *b, Value x) {
    const Tensor *down = weights_tensor(b->weights, "ffn_down");
    int width = b->config->width;
    if (!down || down->row_count == (size_t)width) return plain_mlp(b, x);
    Value hidden = linear(b, x, "ffn_down", weights_row_count(b->weights, "ffn_down"));
    return linear(b, activate(b, hidden, b->config->function, 0), "ffn_up", width);
}

Value tower_layers(Builder *b, Value x, Qkv (*project)(Builder *b, Value x)) {
    while (next_layer(b)) {
        Value mixed = attend_to_view(b, &x, project(b, layer_norm(b, x, "attn_norm")));
        x = add(b, x, linear(b, mixed, "attn_output", b->config->width));
        x = add(b, x, tower_mlp(b, layer_norm(b, x, "ffn_norm")));
    }
    return x;
}

void end_patches(Builder *b, Value last, Value x) {
    send_taps(b, last);
    stage_send(b, STASH_STATE, x);
    b->has_selected = true;
}

Value take_squares(Builder *b, Stash stash, int width) {
    return stage_receive(b, stash, width);
}

void give_features(Builder *b, const Value *parts, int count) {
    for (int i = 0; i < count; i++) stage_send(b, STASH_FEATURES + i, parts[i]);
}

Value reorder(Builder *b, Value x, Derive *source, int size) {
    int width = width_of(b, x);
    int order = weights_derived_vector(b->weights, (SourceTensor){0},
                                       (Derivation){source, 1, 1, width, {size}});
    return emit(b, (Op){OP_PERMUTE, .input = x, .permute.order = order}, width);
}
