// Gemma 4 sees a picture at its own shape, in a fixed number of tokens. Most sizes have layers like
// the decoder's. The unified model has none, and projects each square's pixels.
#include <stdio.h>

#include "engine/model/towers/parts.h"

enum { USUAL_TOKENS = 280, USUAL_SQUARE_SIDE = 3 };

// clang-format off
static const Convention GEMMA4_TOWER_GGUF = {
    &TOWER_GGUF,
    .keys = NAMES({"pooling_kernel_size", "vision.projector.scale_factor"}),
    .tensors = NAMES(
        {"post_attention_norm", "attn_post_norm"},
        {"post_ffw_norm", "ffn_post_norm"}),
};

static const Convention GEMMA4_TOWER_FOLDER = {
    &TOWER_FOLDER,
    .keys = NAMES({"activation", "hidden_activation"}),
    .tensors = NAMES(
        {"v.patch_embd", "patch_embedder.input_proj"},
        {"v.position_embd", "patch_embedder.position_embedding_table"},
        {"attn_norm", "input_layernorm"},
        {"attn_q", "self_attn.q_proj.linear"},
        {"attn_k", "self_attn.k_proj.linear"},
        {"attn_v", "self_attn.v_proj.linear"},
        {"attn_q_norm", "self_attn.q_norm"},
        {"attn_k_norm", "self_attn.k_norm"},
        {"attn_output", "self_attn.o_proj.linear"},
        {"post_attention_norm", "post_attention_layernorm"},
        {"ffn_norm", "pre_feedforward_layernorm"},
        {"ffn_gate", "mlp.gate_proj.linear"},
        {"ffn_up", "mlp.up_proj.linear"},
        {"ffn_down", "mlp.down_proj.linear"},
        {"post_ffw_norm", "post_feedforward_layernorm"},
        {"v.std_bias", "std_bias"},
        {"v.std_scale", "std_scale"},
        {"mm.input_projection", "embed_vision.embedding_projection"}),
    .model_prefix = "model.vision_tower.|vision_tower.",
    .layer_prefix = "encoder.layers.",
    .defaults = DEFAULTS(SIZES(16, 768, 3072, 12, 1), {"attention.key_length", 64}),
    // The tensors tell these, and the last does not count.
    .ignored_keys = "use_clipped_linears|position_embedding_size|max_position_embeddings",
};

static const Convention UNIFIED_TOWER_FOLDER = {
    &TOWER_FOLDER,
    .keys = NAMES({"embedding_length", "mm_embed_dim"}),
    .tensors = NAMES(
        {"v.patch_norm.1", "patch_ln1"},
        {"v.patch_embd", "patch_dense"},
        {"v.patch_norm.2", "patch_ln2"},
        {"v.position_embd", "pos_embedding", STORED_INTERLEAVED},
        {"v.patch_norm.3", "pos_norm"},
        {"mm.input_projection",
         "embed_vision.embedding_projection|multimodal_embedder.embedding_projection"}),
    .model_prefix = "model.vision_embedder.|model.embed_vision.|vision_embedder.|embed_vision.",
    .defaults = DEFAULTS({"embedding_length", 3840}),
};
// clang-format on

// GGUF does not say which models see a picture both ways: those without an embedding for each
// layer.
static void read_gemma4_pictures(const TowerFiles *files, Tower *tower, ModelConfig *decoder) {
    tower->square_side = reader_size(&files->vision, "pooling_kernel_size", USUAL_SQUARE_SIDE,
                                     TOWER_MOST_SQUARE_SIDE);
    tower->positions.kind = POSITIONS_AXES;
    tower->colours_last = tower->config.checkpoint->kind == CHECKPOINT_FOLDER;
    tower->processor = (Processor){FILTER_BICUBIC, {0}, {1, 1, 1}};
    read_tower_colours(files, tower);
    tower->processor.most_tokens =
        reader_size(&files->processor, "max_soft_tokens", USUAL_TOKENS, MAX_DIMENSION);
    bool is_two_way =
        decoder->checkpoint->kind == CHECKPOINT_GGUF
            ? !reader_count(&files->text, "embedding_length_per_layer_input", 0, MAX_DIMENSION)
            : text_is(json_text(reader_get(&files->text, "use_bidirectional_attention")), "vision");
    if (is_two_way) decoder->sight.two_way = TWO_WAY_IN_WINDOWS;
}

// Its pixels go from -1 to 1.
static void read_gemma4_tower(const TowerFiles *files, Tower *tower, ModelConfig *decoder) {
    read_tower_layers(files, tower, FUNCTION_GELU_TANH);
    FOR_EACH_LAYER (layer, &tower->config) layer->score_scale = 1;
    read_tower_rope(files, tower, 100, AXIS_ACROSS, false);
    read_gemma4_pictures(files, tower, decoder);
    for (int i = 0; i < 3; i++) {
        tower->processor.deviation[i] /= 2;
        tower->processor.mean[i] += tower->processor.deviation[i];
    }
}

// A whole square counts as one patch.
static void read_unified_tower(const TowerFiles *files, Tower *tower, ModelConfig *decoder) {
    const Reader *reader = &files->vision;
    read_gemma4_pictures(files, tower, decoder);
    tower->config.width = reader_size(reader, "embedding_length", READER_REQUIRED, MAX_DIMENSION);
    tower->config.norm_epsilon = (float)reader_positive(reader, "norm_epsilon", READER_REQUIRED);
    tower->patch_side = tower->square_side *
                        reader_size(reader, "patch_size", READER_REQUIRED, TOWER_MOST_PATCH_SIDE);
    tower->square_side = 1;
}

// The smaller models keep each product's input and output within bounds. `side` names one of those.
static Value clamp(Builder *b, Value x, const char *matrix, const char *side) {
    Text name = weights_spelling(b->weights, matrix);
    if (text_ends_with(name, TEXT(".linear"))) name.size -= strlen(".linear");
    char low[TENSOR_NAME_BYTES], high[TENSOR_NAME_BYTES];
    snprintf(low, sizeof low, "%.*s.%s_min", (int)name.size, name.data, side);
    snprintf(high, sizeof high, "%.*s.%s_max", (int)name.size, name.data, side);
    if (!has_tensor(b, low)) return x;
    RescaleOp op = {.low = weights_vector(b->weights, low, 1)};
    op.high = weights_vector(b->weights, high, 1);
    return emit(b, (Op){OP_RESCALE, .input = x, .rescale = op}, width_of(b, x));
}

static Value clamped_linear(Builder *b, Value x, const char *name, int count) {
    return clamp(b, linear(b, clamp(b, x, name, "input"), name, count), name, "output");
}

static Value norm_unscaled(Builder *b, Value x, int width) {
    return rms_norm_with(b, x, (Affine){weights_constant(b->weights, width, 1)},
                         b->config->norm_epsilon);
}

// Each half of a head has RoPE to itself. So its middle quarters trade places, and all pairs are
// then half a head apart.
static bool derive_quarters(const Derivation *order, DerivationInput *input, int part,
                            float *output) {
    (void)input, (void)part;
    static const int STEPS[] = {0, 1, -1, 0};
    int quarter = order->sizes[0] / 4;
    for (int i = 0; i < order->width; i++) {
        int source = i + STEPS[i / quarter % 4] * quarter;
        output[i] = (float)source;
    }
    return true;
}

static Qkv gemma4_qkv(Builder *b, Value x) {
    int size = b->layer->head_size;
    Qkv qkv = {clamped_linear(b, x, "attn_q", query_width(b))};
    qkv.keys = clamped_linear(b, x, "attn_k", kv_width(b));
    qkv.values = norm_unscaled(b, clamped_linear(b, x, "attn_v", kv_width(b)), size);
    qkv = norm_queries_and_keys(b, qkv);
    qkv.queries = reorder(b, qkv.queries, derive_quarters, size);
    qkv.keys = reorder(b, qkv.keys, derive_quarters, size);
    return qkv;
}

static Value gemma4_mlp(Builder *b, Value x) {
    Value gates = clamped_linear(b, x, "ffn_gate", b->layer->hidden_width);
    Value ups = clamped_linear(b, x, "ffn_up", b->layer->hidden_width);
    return clamped_linear(b, gated(b, gates, b->config->function, ups), "ffn_down",
                          b->config->width);
}

// (x - bias) * scale
static Value standardize(Builder *b, Value x) {
    if (!has_tensor(b, "v.std_bias")) return x;
    int width = width_of(b, x);
    RescaleOp shift = {.bias = weights_norm(b->weights, "v.std_bias", width, -1).weight};
    x = emit(b, (Op){OP_RESCALE, .input = x, .rescale = shift}, width);
    return emit(b,
                (Op){OP_RESCALE, .input = x,
                     .rescale.scale = weights_vector(b->weights, "v.std_scale", width)},
                width);
}

static void project(Builder *b, Value x) {
    x = norm_unscaled(b, x, width_of(b, x));
    give_features(b, &(Value){linear(b, x, "mm.input_projection", b->tower->text_width)}, 1);
}

static void gemma4_tower(Builder *b) {
    int width = b->config->width;
    Patches patches = take_patches(b);
    Value x = add(b, patches.position, embed_patches(b, patches.pixels, "v.patch_embd", 0, 1));
    while (next_layer(b)) {
        Value mixed = attend_to_view(b, &x, gemma4_qkv(b, rms_norm(b, x, "attn_norm")));
        x = add(b, x,
                rms_norm(b, clamped_linear(b, mixed, "attn_output", width), "post_attention_norm"));
        x = add(b, x, rms_norm(b, gemma4_mlp(b, rms_norm(b, x, "ffn_norm")), "post_ffw_norm"));
    }
    end_patches(b, x, x);
    project(b, standardize(b, scale(b, take_squares(b, STASH_STATE, width), sqrt(width))));
}

static Value torch_layer_norm(Builder *b, Value x, const char *name) {
    NormOp op = {weights_norm(b->weights, name, width_of(b, x), 1), NORM_LAYER, 1e-5f};
    return emit(b, (Op){OP_NORM, .input = x, .norm = op}, width_of(b, x));
}

static void unified_tower(Builder *b) {
    Patches patches = take_patches(b);
    Value x = linear(b, torch_layer_norm(b, patches.pixels, "v.patch_norm.1"), "v.patch_embd",
                     b->config->width);
    x = add(b, patches.position, torch_layer_norm(b, x, "v.patch_norm.2"));
    project(b, torch_layer_norm(b, x, "v.patch_norm.3"));
}

// As many whole squares as the tokens allow, also for a small picture.
static Layout lay_out_gemma4(const Tower *tower, Size picture, int most_tokens) {
    int side = tower_square_pixels(tower);
    double factor =
        sqrt((double)most_tokens * side * side / ((double)picture.width * picture.height));
    int columns = (int)(factor * picture.width / side),
        rows = (int)(factor * picture.height / side);
    if (!rows) {
        columns = picture.width / picture.height;
    } else if (!columns) {
        rows = picture.height / picture.width;
    }
    return layout_whole(size_within((Size){columns * side, rows * side}, side, most_tokens));
}

static void spell_gemma4(const Layout *layout, int range, bool is_end, Buffer *text) {
    (void)layout, (void)range;
    buffer_printf(text, is_end ? "<image|>" : "<|image>");
}

#define GEMMA4_PROMPT                                                                              \
    .low_tokens = 70, .mark = "<|image|>", .placeholder = "<|image|>", .blanks_tokens = true,      \
    .spell = spell_gemma4

const TowerKind GEMMA4_TOWERS[] = {
    {"gemma4v", "gemma4", &GEMMA4_TOWER_GGUF, &GEMMA4_TOWER_FOLDER, read_gemma4_tower, gemma4_tower,
     lay_out_gemma4, GEMMA4_PROMPT},
    {"gemma4uv", "gemma4_unified", &GEMMA4_TOWER_GGUF, &UNIFIED_TOWER_FOLDER, read_unified_tower,
     unified_tower, lay_out_gemma4, GEMMA4_PROMPT},
    {0},
};
