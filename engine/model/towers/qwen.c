// The tower of Qwen3-VL and Qwen3.5, which sees a picture at its own shape. Qwen3-VL also taps some
// of its layers, whose features the decoder adds after its first ones.
#include <stdio.h>

#include "engine/model/towers/parts.h"

enum { FRAME_COUNT = 2, USUAL_LEAST_PIXELS = 256 * 256, USUAL_MOST_PIXELS = 4096 * 4096 };

// clang-format off
static const Convention QWEN_TOWER_FOLDER = {
    &TOWER_FOLDER,
    .keys = NAMES({"block_count", "depth"}, {"attention.head_count", "num_heads"}),
    .tensors = NAMES(
        {"v.patch_embd", "patch_embed.proj"},
        {"v.position_embd", "pos_embed"},
        {"attn_norm", "norm1"},
        {"attn_qkv", "attn.qkv"},
        {"attn_output", "attn.proj"},
        {"ffn_norm", "norm2"},
        {"ffn_up", "mlp.linear_fc1"},
        {"ffn_down", "mlp.linear_fc2"},
        {"v.post_ln", "merger.norm"},
        {"mm.0", "merger.linear_fc1"},
        {"mm.2", "merger.linear_fc2"}),
    .model_prefix = "model.visual.|visual.|model.language_model.visual.",
    .layer_prefix = "blocks.",
    .defaults = DEFAULTS(SIZES(27, 1152, 4304, 16, 1)),
    .ignored_keys = "num_position_embeddings", // the tensor tells
};
// clang-format on

// A file lists the layers, or has a flag for each.
static void read_taps(const Reader *reader, Tower *tower) {
    const Json *list = reader_get(reader, "deepstack_visual_indexes|vision.is_deepstack_layers|"
                                          "vision.deepstack_visual_indexes");
    for (size_t i = 0; json_is(list, JSON_ARRAY) && i < list->count; i++) {
        const Json *item = &list->items[i];
        if (item->kind == JSON_BOOL && !item->boolean) continue;
        double layer = item->kind == JSON_BOOL ? (double)i : item->number;
        if (tower->tap_count == TOWER_MOST_TAPS ||
            !(layer >= 0 && layer < tower->config.layer_count)) {
            reader_refuse(reader, "setting", list->key);
            return;
        }
        tower->tap_layers[tower->tap_count++] = (int)layer;
    }
}

// M-RoPE: the decoder's frequencies take the three axes in turn, as long as each has a share left.
static void read_decoder_axes(const Reader *text, Rotation *rotation) {
    Reader scaling = reader_enter(text, "rope_parameters|rope_scaling");
    const Json *shares =
        reader_get(&scaling, "mrope_section") ?: reader_get(text, "rope.dimension_sections");
    if (!json_is(shares, JSON_ARRAY) || shares->count < AXIS_COUNT) {
        READER_FAIL(text, ERROR_INVALID, "it needs a model that states the sections of its M-RoPE");
        return;
    }
    rotation->has_axes = true;
    for (int i = 0; i < rotation->count; i++) {
        int axis = i % AXIS_COUNT;
        rotation->axes[i] = (float)(i < AXIS_COUNT * shares->items[axis].number ? axis : AXIS_TIME);
    }
}

static void read_qwen_tower(const TowerFiles *files, Tower *tower, ModelConfig *decoder) {
    const Reader *reader = &files->vision;
    Processor *processor = &tower->processor;
    read_tower_layers(files, tower, FUNCTION_GELU_TANH);
    tower->config.norm_epsilon = 1e-6f; // GGUF has the decoder's in its place
    tower->square_side = reader_size(reader, "spatial_merge_size", 2, TOWER_MOST_SQUARE_SIDE);
    tower->positions.kind = POSITIONS_GRID;
    read_tower_rope(files, tower, 10000, AXIS_DOWN, false);
    read_taps(reader, tower);
    read_decoder_axes(&files->text, &decoder->rotation);

    *processor = (Processor){FILTER_BICUBIC, {0.5f, 0.5f, 0.5f}, {0.5f, 0.5f, 0.5f}};
    read_tower_colours(files, tower);
    int least = read_processor_size(files, "size", "shortest_edge", USUAL_LEAST_PIXELS);
    int most = read_processor_size(files, "size", "longest_edge", USUAL_MOST_PIXELS);
    int side = tower_square_pixels(tower);
    processor->least_pixels = reader_size(&files->processor, "min_pixels", least, INT32_MAX);
    processor->most_tokens =
        MAX(1, reader_size(&files->processor, "max_pixels", most, INT32_MAX) / (side * side));
}

static Value merge(Builder *b, Value x, const char *first, const char *second) {
    Value hidden = activate(b, linear(b, x, first, width_of(b, x)), FUNCTION_GELU, 0);
    return linear(b, hidden, second, b->tower->text_width);
}

static Value merge_tap(Builder *b, Value x, int tap) {
    static const char *const PARTS[][3] = {{"norm", "linear_fc1", "linear_fc2"},
                                           {"norm", "fc1", "fc2"}};
    bool is_gguf = b->config->checkpoint->kind == CHECKPOINT_GGUF;
    char names[3][TENSOR_NAME_BYTES];
    for (int i = 0; i < 3; i++)
        snprintf(names[i], sizeof names[i], "%s.%d.%s",
                 is_gguf ? "v.deepstack" : "deepstack_merger_list",
                 is_gguf ? b->tower->tap_layers[tap] : tap, PARTS[is_gguf][i]);
    return merge(b, layer_norm(b, x, names[0]), names[1], names[2]);
}

// A picture counts as two equal frames of a video. GGUF has a tensor for each.
static Value embed_frames(Builder *b, Value pixels) {
    const char *first = "v.patch_embd", *second = "v.patch_embd.weight.1";
    bool are_apart = has_tensor(b, second);
    Value x = embed_patches(b, pixels, first, 0, are_apart ? 1 : FRAME_COUNT);
    return add(b, x,
               are_apart ? embed_patches(b, pixels, second, 0, 1)
                         : embed_patches(b, pixels, first, 1, FRAME_COUNT));
}

static void qwen_tower(Builder *b) {
    const Tower *tower = b->tower;
    Patches patches = take_patches(b);
    Value x = add(b, patches.position, embed_frames(b, patches.pixels));
    x = tower_layers(b, x, project_stored_qkv);
    end_patches(b, x, layer_norm(b, x, "v.post_ln"));

    int width = tower->square_side * tower->square_side * b->config->width;
    Value parts[1 + TOWER_MOST_TAPS] = {take_squares(b, STASH_STATE, width)};
    for (int i = 0; i < tower->tap_count; i++)
        parts[1 + i] = take_squares(b, STASH_TAPS + i, width);
    parts[0] = merge(b, parts[0], "mm.0", "mm.2");
    for (int i = 0; i < tower->tap_count; i++) parts[1 + i] = merge_tap(b, parts[1 + i], i);
    give_features(b, parts, 1 + tower->tap_count);
}

// The nearest whole squares, unless that is too many pixels or too few.
static Layout lay_out_qwen(const Tower *tower, Size picture, int most_tokens) {
    int side = tower_square_pixels(tower);
    double width = picture.width, height = picture.height, most = (double)most_tokens * side * side;
    double least = fmin(tower->processor.least_pixels, most);
    double columns = nearbyint(width / side), rows = nearbyint(height / side);
    if (columns * rows > most_tokens) {
        double factor = sqrt(width * height / most);
        columns = floor(width / factor / side), rows = floor(height / factor / side);
    } else if (columns * rows * side * side < least) {
        double factor = sqrt(least / (width * height));
        columns = ceil(width * factor / side), rows = ceil(height * factor / side);
    }
    return layout_whole(
        size_within((Size){(int)columns * side, (int)rows * side}, side, most_tokens));
}

static void spell_qwen(const Layout *layout, int range, bool is_end, Buffer *text) {
    (void)layout, (void)range;
    buffer_printf(text, is_end ? "<|vision_end|>" : "<|vision_start|>");
}

const TowerKind QWEN_TOWERS[] = {
    {"qwen3vl_merger", "qwen3_vl|qwen3_vl_moe|qwen3_5|qwen3_5_moe", &TOWER_GGUF, &QWEN_TOWER_FOLDER,
     read_qwen_tower, qwen_tower, lay_out_qwen, .low_tokens = 256,
     .mark = "<|vision_start|><|image_pad|><|vision_end|>", .placeholder = "<|image_pad|>",
     .spell = spell_qwen},
    {0},
};
