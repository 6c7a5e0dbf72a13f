// The settings that towers share.
#include "engine/model/towers/parts.h"

// clang-format off
const Convention TOWER_GGUF = {
    .keys = NAMES(
        {"block_count", "vision.block_count"},
        {"embedding_length", "vision.embedding_length"},
        {"feed_forward_length", "vision.feed_forward_length"},
        {"attention.head_count", "vision.attention.head_count"},
        {"attention.head_count_kv", "vision.attention.head_count_kv"},
        {"attention.key_length", "vision.attention.head_dim"},
        {"norm_epsilon", "vision.attention.layer_norm_epsilon"},
        {"patch_size", "vision.patch_size"},
        {"image_size", "vision.image_size"},
        {"image_mean", "vision.image_mean"},
        {"image_std", "vision.image_std"},
        {"spatial_merge_size", "vision.spatial_merge_size"},
        {"scale_factor", "vision.projector.scale_factor"}),
    .tensors = NAMES(
        {"attn_norm", "ln1"},
        {"attn_output", "attn_out"},
        {"ffn_norm", "ln2"}),
    .model_prefix = "",
    .layer_prefix = "v.blk.",
    .defaults = DEFAULTS({"norm_epsilon", 1e-6}),
};

const Convention TOWER_FOLDER = {
    &ANY_FOLDER,
    .keys = NAMES(
        {"attention.head_count_kv", "num_key_value_heads"},
        {"attention.key_length", "head_dim"},
        {"norm_epsilon", "layer_norm_eps|rms_norm_eps"}),
    .defaults = DEFAULTS({"norm_epsilon", 1e-6}, {"patch_size", 16}),
};
// clang-format on

void read_tower_layers(const TowerFiles *files, Tower *tower, Function usual) {
    const Reader *reader = &files->vision;
    ModelConfig *config = &tower->config;
    config->layer_count = reader_size(reader, "block_count", READER_REQUIRED, MAX_LAYERS);
    config->width = reader_size(reader, "embedding_length", READER_REQUIRED, MAX_DIMENSION);
    config->norm_epsilon = (float)reader_positive(reader, "norm_epsilon", READER_REQUIRED);
    tower->patch_side = reader_size(reader, "patch_size", READER_REQUIRED, TOWER_MOST_PATCH_SIDE);
    read_function(reader, config, usual);
    LayerConfig layer = {
        .head_count = reader_size(reader, "attention.head_count", READER_REQUIRED, MAX_HEADS)};
    layer.kv_head_count =
        reader_size(reader, "attention.head_count_kv", layer.head_count, MAX_HEADS);
    layer.head_size = reader_size(reader, "attention.key_length", config->width / layer.head_count,
                                  MAX_HEAD_SIZE);
    layer.hidden_width = reader_size(reader, "feed_forward_length", READER_REQUIRED, MAX_DIMENSION);
    if (layer.head_count % layer.kv_head_count || layer.head_size % 4)
        READER_FAIL(reader, ERROR_UNSUPPORTED,
                    "%d heads of %d channels, with %d for keys, are not supported",
                    layer.head_count, layer.head_size, layer.kv_head_count);
    for (; layer.kv_layer < config->layer_count; layer.kv_layer++)
        config->layers[layer.kv_layer] = layer;
}

static void read_colour(const TowerFiles *files, const char *key, float least, float values[3]) {
    const Json *list = reader_get(&files->processor, key) ?: reader_get(&files->vision, key);
    for (size_t i = 0; list && i < 3; i++) {
        const Json *item = json_is(list, JSON_ARRAY) && list->count == 3 ? &list->items[i] : list;
        values[i] = (float)item->number;
        if (item->kind != JSON_NUMBER || !(values[i] >= least && values[i] <= 1e3f))
            READER_FAIL(&files->vision, ERROR_INVALID, "its %s is not three usable numbers", key);
    }
}

void read_tower_colours(const TowerFiles *files, Tower *tower) {
    const Reader *reader = &files->processor;
    Processor *processor = &tower->processor;
    processor->filter = reader_size(reader, "resample", (int)processor->filter, FILTER_BICUBIC);
    if (!reader_flag(reader, "do_resize", true)) reader_refuse(reader, "do_resize", TEXT("false"));
    if (!reader_flag(reader, "do_rescale", true) ||
        fabs(reader_positive(reader, "rescale_factor", 1 / 255.0) * 255 - 1) > 1e-4)
        reader_refuse(reader, "setting", TEXT("rescale_factor"));
    read_colour(files, "image_mean", 0, processor->mean);
    read_colour(files, "image_std", 1e-3f, processor->deviation);
    for (int i = 0; i < 3 && !reader_flag(reader, "do_normalize", true); i++)
        processor->mean[i] = 0, processor->deviation[i] = 1;
}

int read_processor_size(const TowerFiles *files, const char *object, const char *key,
                        int fallback) {
    Reader size = reader_enter(&files->processor, object);
    return reader_size(&size, key, fallback, INT32_MAX);
}

void read_tower_rope(const TowerFiles *files, Tower *tower, double usual_base, Axis first,
                     bool interleaves) {
    ModelConfig *config = &tower->config;
    Reader parameters = reader_enter(&files->vision, "rope_parameters");
    Text type = json_text(reader_get(&parameters, "rope_type"));
    if (type.size && !text_is_listed(type, "default|axial", '|'))
        reader_refuse(&parameters, "RoPE scaling", type);
    double base = reader_positive(&parameters, "rope_theta",
                                  reader_positive(&files->vision, "rope_theta", usual_base));
    Rotation *rotation = &config->rotation;
    int half = config->layers->head_size / 4;
    rotation->count = 2 * half;
    rotation->has_axes = true;
    for (int i = 0; i < 2 * half; i++) {
        bool is_second = i >= half;
        rotation->frequencies[i] =
            (float)pow(base, -(i % half + 0.5 * (is_second && interleaves)) / half);
        rotation->axes[i] = (float)(is_second ? AXIS_DOWN + AXIS_ACROSS - first : first);
    }
    FOR_EACH_LAYER (layer, config) layer->rotation = rotation;
}

Size size_within(Size size, int square_pixels, int most_tokens) {
    int columns = MAX(1, size.width / square_pixels), rows = MAX(1, size.height / square_pixels);
    int *longer = columns > rows ? &columns : &rows, *shorter = columns > rows ? &rows : &columns;
    *shorter = MIN(*shorter, most_tokens);
    *longer = MIN(*longer, most_tokens / *shorter);
    return (Size){columns * square_pixels, rows * square_pixels};
}
