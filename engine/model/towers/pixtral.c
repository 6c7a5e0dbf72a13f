// Mistral Small 3's tower: Llama's layers over patches, with RoPE for both axes. In the prompt, a
// token ends each row of the picture.
#include "engine/model/towers/parts.h"

// clang-format off
static const Convention PIXTRAL_GGUF = {
    &TOWER_GGUF,
    .keys = NAMES({"rope_theta", "rope.freq_base"}), // in files made from Mistral's own format
    .tensors = NAMES({"attn_q|attn_k", .storage = STORED_PAIRS_ADJACENT}),
};

static const Convention PIXTRAL_FOLDER = {
    &TOWER_FOLDER,
    .tensors = NAMES(
        {"v.patch_embd", "patch_conv"},
        {"v.pre_ln", "ln_pre"},
        {"attn_norm", "attention_norm"},
        {"attn_q", "attention.q_proj"},
        {"attn_k", "attention.k_proj"},
        {"attn_v", "attention.v_proj"},
        {"attn_output", "attention.o_proj"},
        {"ffn_gate", "feed_forward.gate_proj"},
        {"ffn_up", "feed_forward.up_proj"},
        {"ffn_down", "feed_forward.down_proj"},
        {"mm.input_norm", "multi_modal_projector.norm"},
        {"mm.patch_merger", "multi_modal_projector.patch_merger.merging_layer"},
        {"mm.1", "multi_modal_projector.linear_1"},
        {"mm.2", "multi_modal_projector.linear_2"}),
    .model_prefix = "vision_tower.|model.vision_tower.",
    .layer_prefix = "transformer.layers.",
    .defaults = DEFAULTS(SIZES(24, 1024, 4096, 16, 1), {"norm_epsilon", 1e-5}, {"image_size", 1024}),
};
// clang-format on

static void read_pixtral(const TowerFiles *files, Tower *tower, ModelConfig *decoder) {
    (void)decoder;
    const Reader *reader = &files->vision, *whole = &files->whole;
    read_tower_layers(files, tower,
                      reader_flag(reader, "use_silu", false) ? FUNCTION_SILU : FUNCTION_GELU);
    read_tower_rope(files, tower, 10000, AXIS_DOWN, true);
    tower->square_side = reader_size(whole->object ? whole : reader, "spatial_merge_size",
                                     whole->object ? 2 : 1, TOWER_MOST_SQUARE_SIDE);
    const Json *layer = reader_get(whole, "vision_feature_layer");
    if (layer && layer->number != -1) reader_refuse(whole, "setting", layer->key);
    const Json *function = reader_get(whole, "projector_hidden_act");
    if (function && !text_is(json_text(function), "gelu"))
        reader_refuse(whole, "setting", function->key);

    tower->processor = (Processor){FILTER_BICUBIC,
                                   {0.48145466f, 0.4578275f, 0.40821073f},
                                   {0.26862954f, 0.26130258f, 0.27577711f}};
    read_tower_colours(files, tower);
    int edge = reader_size(reader, "image_size", READER_REQUIRED, MAX_DIMENSION);
    tower->processor.longest_edge =
        MIN(read_processor_size(files, "size", "longest_edge", edge), UINT16_MAX);
}

// The merger takes a square channel by channel, and not patch by patch.
static bool derive_channels_first(const Derivation *order, DerivationInput *input, int part,
                                  float *output) {
    (void)input, (void)part;
    int patch_count = order->sizes[0], width = order->width / patch_count;
    for (int i = 0; i < order->width; i++) {
        int source = i % patch_count * width + i / patch_count;
        output[i] = (float)source;
    }
    return true;
}

static void pixtral(Builder *b) {
    const Tower *tower = b->tower;
    int width = b->config->width, patch_count = tower->square_side * tower->square_side;
    Value x =
        rms_norm(b, embed_patches(b, take_patches(b).pixels, "v.patch_embd", 0, 1), "v.pre_ln");
    while (next_layer(b)) {
        Value mixed = attend_to_view(b, &x, project_qkv(b, rms_norm(b, x, "attn_norm")));
        x = add(b, x, linear(b, mixed, "attn_output", width));
        x = add(b, x, gated_mlp(b, rms_norm(b, x, "ffn_norm")));
    }
    bool merges = has_tensor(b, "mm.patch_merger") || patch_count > 1; // Pixtral 12B does not
    if (merges)
        x = rms_norm_with(b, x, weights_norm(b->weights, "mm.input_norm", width, 1),
                          tower->text_epsilon);
    end_patches(b, x, x);
    x = take_squares(b, STASH_STATE, patch_count * width);
    if (merges)
        x = linear(b, reorder(b, x, derive_channels_first, patch_count), "mm.patch_merger", width);
    x = activate(b, linear(b, x, "mm.1", tower->text_width), FUNCTION_GELU, 0);
    give_features(b, &(Value){linear(b, x, "mm.2", tower->text_width)}, 1);
}

// For fewer tokens, its edge gets shorter by a square at a time.
static Layout lay_out_pixtral(const Tower *tower, Size picture, int most_tokens) {
    int side = tower_square_pixels(tower);
    for (int edge = tower->processor.longest_edge;; edge -= side) {
        double factor = fmax(1, (double)MAX(picture.width, picture.height) / MAX(edge, side));
        Layout layout =
            layout_whole((Size){ROUND_UP(MAX(1, (int)(picture.width / factor)), side),
                                ROUND_UP(MAX(1, (int)(picture.height / factor)), side)});
        Size squares = tower_squares(tower, &layout);
        if ((int64_t)squares.width * squares.height <= most_tokens) return layout;
    }
}

static void spell_pixtral(const Layout *layout, int range, bool is_end, Buffer *text) {
    (void)layout;
    if (range) buffer_printf(text, is_end ? "[IMG_END]" : "[IMG_BREAK]");
}

const TowerKind PIXTRAL_TOWERS[] = {
    {"pixtral", "mistral3", &PIXTRAL_GGUF, &PIXTRAL_FOLDER, read_pixtral, pixtral, lay_out_pixtral,
     .low_tokens = 256, .mark = "[IMG]", .placeholder = "[IMG]", .has_ranges_by_row = true,
     .spell = spell_pixtral},
    {0},
};
