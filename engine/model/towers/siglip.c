// SigLIP, which sees squares of one size. SmolVLM cuts a picture into such tiles, and sets a
// square's patches side by side. Gemma 3 squeezes the picture into one, and takes their mean.
#include "engine/model/towers/parts.h"

enum { MOST_SIDE = 4096, USUAL_TILES = 4, GEMMA_TOKENS = 256 };

// clang-format off
static const Convention SIGLIP_FOLDER = {
    &TOWER_FOLDER,
    .tensors = NAMES(
        {"v.patch_embd", "embeddings.patch_embedding"},
        {"v.position_embd", "embeddings.position_embedding"},
        {"attn_norm", "layer_norm1"},
        {"attn_q", "self_attn.q_proj"},
        {"attn_k", "self_attn.k_proj"},
        {"attn_v", "self_attn.v_proj"},
        {"attn_output", "self_attn.out_proj"},
        {"ffn_norm", "layer_norm2"},
        {"ffn_up", "mlp.fc1"},
        {"ffn_down", "mlp.fc2"},
        {"v.post_ln", "post_layernorm"}),
    .layer_prefix = "encoder.layers.",
    .defaults = DEFAULTS(SIZES(12, 768, 3072, 12, 1), {"image_size", 224}),
};

static const Convention SMOLVLM_FOLDER = {
    &SIGLIP_FOLDER,
    .tensors = NAMES({"mm.model.fc", "connector.modality_projection.proj"}),
    .model_prefix = "model.vision_model.",
    .defaults = DEFAULTS(SIZES(12, 1152, 3072, 16, 1), {"patch_size", 32}),
};

static const Convention GEMMA3_TOWER_FOLDER = {
    &SIGLIP_FOLDER,
    .tensors = NAMES(
        {"mm.soft_emb_norm", "multi_modal_projector.mm_soft_emb_norm", STORED_LESS_ONE},
        {"mm.input_projection", "multi_modal_projector.mm_input_projection_weight",
         STORED_TRANSPOSED}),
    .model_prefix = "vision_tower.vision_model.|model.vision_tower.vision_model.|"
                    "vision_tower.|model.vision_tower.",
};

static const Convention GEMMA3_TOWER_GGUF = {
    &TOWER_GGUF,
    .tensors = NAMES({"mm.input_projection", .storage = STORED_TRANSPOSED}),
};
// clang-format on

static void read_siglip(const TowerFiles *files, Tower *tower, Filter filter) {
    read_tower_layers(files, tower, FUNCTION_GELU_TANH);
    tower->processor = (Processor){filter, {0.5f, 0.5f, 0.5f}, {0.5f, 0.5f, 0.5f}};
    read_tower_colours(files, tower);
    int side = reader_size(&files->vision, "image_size", READER_REQUIRED, MOST_SIDE);
    tower->processor.tile_side = side;
    tower->positions = (Positions){POSITIONS_GRID, .side = MAX(1, side / tower->patch_side)};
}

static void siglip(Builder *b) {
    Patches patches = take_patches(b);
    Value x = add(b, patches.position, embed_patches(b, patches.pixels, "v.patch_embd", 0, 1));
    x = tower_layers(b, x, project_qkv);
    end_patches(b, x, layer_norm(b, x, "v.post_ln"));
}

// ---- SmolVLM ----

static void read_smolvlm(const TowerFiles *files, Tower *tower, ModelConfig *decoder) {
    (void)decoder;
    Processor *processor = &tower->processor;
    read_siglip(files, tower, FILTER_LANCZOS);
    tower->square_side = reader_size(files->whole.object ? &files->whole : &files->vision,
                                     "scale_factor", 2, TOWER_MOST_SQUARE_SIDE);
    int side = processor->tile_side;
    if (read_processor_size(files, "max_image_size", "longest_edge", side) != side)
        reader_refuse(&files->processor, "setting", TEXT("max_image_size"));
    int edge =
        reader_size(&files->vision, "vision.preproc_image_size", USUAL_TILES * side, INT32_MAX);
    processor->longest_edge =
        MIN(read_processor_size(files, "size", "longest_edge", edge), MOST_SIDE);
    processor->never_tiles = !reader_flag(&files->processor, "do_image_splitting", true);
}

static void smolvlm(Builder *b) {
    int side = b->tower->square_side;
    siglip(b);
    Value squares = take_squares(b, STASH_STATE, side * side * b->config->width);
    give_features(b, &(Value){linear(b, squares, "mm.model.fc", b->tower->text_width)}, 1);
}

// The same shape with this longer edge, and the shorter one rounded up to a multiple.
static Size with_longer_edge(Size size, int edge, int multiple) {
    double aspect = (double)size.width / size.height;
    if (size.width >= size.height)
        return (Size){edge, ROUND_UP(MAX(1, (int)(edge / aspect)), multiple)};
    return (Size){ROUND_UP(MAX(1, (int)(edge * aspect)), multiple), edge};
}

// For fewer tokens, its edge gets shorter by a tile at a time.
static Layout lay_out_smolvlm(const Tower *tower, Size picture, int most_tokens) {
    int side = tower->processor.tile_side;
    for (int edge = tower->processor.longest_edge;; edge = ROUND_UP(edge, side) - side) {
        Layout layout = layout_whole((Size){side, side});
        layout.sizes[0] = with_longer_edge(picture, edge, 2);
        if (edge <= side || tower->processor.never_tiles) return layout;
        layout.sizes[1] = with_longer_edge(layout.sizes[0], ROUND_UP(edge, side), side);
        layout.tile_columns = layout.sizes[1].width / side;
        layout.tile_rows = layout.sizes[1].height / side;
        if (tower_tokens(tower, &layout) <= most_tokens) return layout;
    }
}

static void spell_smolvlm(const Layout *layout, int range, bool is_end, Buffer *text) {
    int columns = layout->tile_columns, tile_count = columns * layout->tile_rows;
    if (!is_end && range && range % columns == 0)
        buffer_printf(text, range == tile_count ? "\n\n" : "\n");
    buffer_printf(text, "<fake_token_around_image>");
    if (range < tile_count) {
        buffer_printf(text, "<row_%d_col_%d>", 1 + range / columns, 1 + range % columns);
    } else if (!is_end) {
        buffer_printf(text, "<global-img>");
    }
}

// ---- Gemma 3 ----

static void read_gemma3_tower(const TowerFiles *files, Tower *tower, ModelConfig *decoder) {
    read_siglip(files, tower, FILTER_BILINEAR);
    int token_count =
        reader_size(&files->whole, "mm_tokens_per_image", GEMMA_TOKENS, MAX_DIMENSION);
    tower->square_side =
        reader_size(&files->vision, "scale_factor", tower->positions.side / (int)sqrt(token_count),
                    TOWER_MOST_SQUARE_SIDE);
    if (reader_flag(&files->processor, "do_pan_and_scan", false))
        reader_refuse(&files->processor, "setting", TEXT("do_pan_and_scan"));
    decoder->sight.two_way = TWO_WAY_ALWAYS;
}

static void gemma3_tower(Builder *b) {
    siglip(b);
    Value x = rms_norm(b, take_squares(b, STASH_STATE, b->config->width), "mm.soft_emb_norm");
    give_features(b, &(Value){linear(b, x, "mm.input_projection", b->tower->text_width)}, 1);
}

static Layout lay_out_gemma3(const Tower *tower, Size picture, int most_tokens) {
    (void)picture, (void)most_tokens;
    return layout_whole((Size){tower->processor.tile_side, tower->processor.tile_side});
}

static void spell_gemma3(const Layout *layout, int range, bool is_end, Buffer *text) {
    (void)layout, (void)range;
    buffer_printf(text, is_end ? "<end_of_image>\n\n" : "\n\n<start_of_image>");
}

const TowerKind SIGLIP_TOWERS[] = {
    {"idefics3", "idefics3|smolvlm", &TOWER_GGUF, &SMOLVLM_FOLDER, read_smolvlm, smolvlm,
     lay_out_smolvlm, .low_tokens = 1, .mark = "<image>", .placeholder = "<image>",
     .spell = spell_smolvlm},
    {"gemma3", "gemma3", &GEMMA3_TOWER_GGUF, &GEMMA3_TOWER_FOLDER, read_gemma3_tower, gemma3_tower,
     lay_out_gemma3, .low_tokens = GEMMA_TOKENS, .mark = "<start_of_image>",
     .placeholder = "<image_soft_token>", .spell = spell_gemma3},
    {0},
};
