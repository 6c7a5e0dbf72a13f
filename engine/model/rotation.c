#include "engine/model/rotation.h"

#include <math.h>

#include "base/common.h"

enum { USUAL_BASE = 10000 };

typedef struct {
    double base, factor, original_context;
    double fast_turns, slow_turns; // over the original context
    bool truncates;
} Yarn;

static void fill_frequencies(Rotation *rotation, int width, double base, double slowdown) {
    *rotation = (Rotation){.count = width / 2};
    for (int i = 0; i < rotation->count; i++)
        rotation->frequencies[i] = (float)(pow(base, -2.0 * i / width) / slowdown);
}

// Keeps the share `kept` of a frequency, and slows the rest.
static void blend(Rotation *rotation, int index, double kept, double factor) {
    kept = fmin(fmax(kept, 0), 1);
    rotation->frequencies[index] =
        (float)(rotation->frequencies[index] * (kept + (1 - kept) / factor));
}

// Llama 3 slows the channels that turn little over its first context, keeps those that turn a lot,
// and blends between.
static void scale_as_llama3(const Reader *scaling, Rotation *rotation) {
    double factor = reader_positive(scaling, "factor", READER_REQUIRED);
    double low = reader_positive(scaling, "low_freq_factor", READER_REQUIRED);
    double high = reader_positive(scaling, "high_freq_factor", READER_REQUIRED);
    double context = reader_positive(scaling, "original_max_position_embeddings", READER_REQUIRED);
    for (int i = 0; i < rotation->count; i++) {
        double turns = context * rotation->frequencies[i] / (2 * M_PI);
        blend(rotation, i,
              turns <= low    ? 0
              : turns >= high ? 1
                              : (turns - low) / (high - low),
              factor);
    }
}

// YaRN does the same, but blends evenly over the channels' indexes.
static void scale_as_yarn(Yarn yarn, Rotation *rotation) {
    double per_log = rotation->count / log(yarn.base);
    double first = per_log * log(yarn.original_context / (2 * M_PI * yarn.fast_turns));
    double last = per_log * log(yarn.original_context / (2 * M_PI * yarn.slow_turns));
    first = fmax(yarn.truncates ? floor(first) : first, 0);
    last = fmin(yarn.truncates ? ceil(last) : last, 2 * rotation->count - 1);
    for (int i = 0; i < rotation->count; i++)
        blend(rotation, i, 1 - (i - first) / (last == first ? 0.001 : last - first), yarn.factor);
}

static double yarn_magnitude(double factor, double weight) {
    return factor <= 1 ? 1 : 1 + 0.1 * weight * log(factor);
}

// ---- config.json ----

static void read_folder_yarn(const Reader *scaling, double base, double original,
                             const ModelConfig *config, Rotation *rotation) {
    const Json *truncate = reader_get(scaling, "truncate");
    Yarn yarn = {base,
                 reader_positive(scaling, "factor", config->context_size / original),
                 original,
                 reader_positive(scaling, "beta_fast", 32),
                 reader_positive(scaling, "beta_slow", 1),
                 !truncate || json_true(truncate)};
    scale_as_yarn(yarn, rotation);
    const Json *own = reader_get(scaling, "mscale"), *all = reader_get(scaling, "mscale_all_dim");
    double magnitude =
        own && all && own->number && all->number
            ? yarn_magnitude(yarn.factor, own->number) / yarn_magnitude(yarn.factor, all->number)
            : yarn_magnitude(yarn.factor, 1);
    rotation->magnitude = (float)reader_positive(scaling, "attention_factor", magnitude);
}

// The files' own code switches tables when a sequence outgrows the original context, which would
// make a token depend on later ones. So the server's context picks one table for all.
static void read_folder_longrope(const Reader *scaling, double original, int context_size,
                                 const ModelConfig *config, Rotation *rotation) {
    const char *key = context_size > original ? "long_factor" : "short_factor";
    const Json *list = reader_get(scaling, key);
    bool is_sound = list && list->count == (size_t)rotation->count;
    for (int i = 0; is_sound && i < rotation->count; i++) {
        is_sound = list->items[i].number > 0;
        rotation->frequencies[i] /= (float)list->items[i].number;
    }
    if (!is_sound && reader_ok(scaling)) {
        error_set(scaling->error, ERROR_INVALID, "the model's %s is not %d positive numbers", key,
                  rotation->count);
    }
    double factor = reader_positive(scaling, "factor", config->context_size / original);
    double magnitude = factor <= 1 ? 1 : sqrt(1 + log(factor) / log(original));
    rotation->magnitude = (float)reader_positive(scaling, "attention_factor", magnitude);
}

// Older files have some of the scaling's keys beside it.
static double read_either(const Reader *first, const Reader *second, const char *key,
                          double fallback) {
    return reader_positive(reader_get(first, key) ? first : second, key, fallback);
}

static void read_folder_rotation(const Reader *reader, const Reader *scaling, double usual_base,
                                 int context_size, ModelConfig *config, LayerKind kind) {
    Rotation *rotation = &config->rotations[kind];
    double base = reader_positive(scaling, "rope_theta", usual_base);
    double share = config->architecture->rotated_share;
    share = share ? read_either(scaling, reader, "partial_rotary_factor", share) : 1;
    double original =
        read_either(reader, scaling, "original_max_position_embeddings", config->context_size);
    Text type = json_text(reader_get(scaling, "rope_type") ?: reader_get(scaling, "type"));
    bool linear = text_is(type, "linear");
    fill_frequencies(rotation, (int)(config->heads[kind].size * fmin(share, 1)), base,
                     linear ? reader_positive(scaling, "factor", READER_REQUIRED) : 1);
    if (text_is(type, "llama3")) {
        scale_as_llama3(scaling, rotation);
    } else if (text_is(type, "longrope") || text_is(type, "su") ||
               reader_get(scaling, "long_factor")) {
        read_folder_longrope(scaling, original, context_size, config, rotation);
    } else if (text_is(type, "yarn")) {
        read_folder_yarn(scaling, base, original, config, rotation);
    } else if (text_is(type, "proportional")) { // only the fastest pairs turn
        double turning_count =
            floor(rotation->count * reader_positive(scaling, "partial_rotary_factor", 1));
        double factor = reader_positive(scaling, "factor", 1);
        for (int i = 0; i < rotation->count; i++)
            rotation->frequencies[i] =
                i < turning_count ? (float)(rotation->frequencies[i] / factor) : 0;
    } else if (type.size && !linear && !text_is(type, "default")) {
        reader_refuse(reader, "RoPE scaling", type);
    }
}

static void read_folder_rotations(const Reader *reader, int context_size, ModelConfig *config) {
    const Architecture *architecture = config->architecture;
    Reader all = reader_enter(reader, reader_get(reader, "rope_scaling") ? "rope_scaling"
                                                                         : "rope_parameters");
    if (architecture->needs_rope_keys && !all.object && reader_ok(reader))
        error_set(reader->error, ERROR_INVALID, "the model's rope_parameters is missing");
    Reader full = reader_get(&all, "full_attention") ? reader_enter(&all, "full_attention") : all;
    Reader windowed = reader_enter(&all, "sliding_attention");
    double base = reader_positive(reader, "rope_theta", architecture->rope_base ?: USUAL_BASE);
    read_folder_rotation(reader, &full, base, context_size, config, LAYER_FULL);
    if (!architecture->windows_rotate_apart) return;
    base = reader_positive(reader, "rope_local_base_freq", USUAL_BASE);
    read_folder_rotation(reader, &windowed, base, context_size, config, LAYER_WINDOWED);
}

// ---- GGUF ----

// Llama 3's scaling and LongRoPE's are tensors with a divisor for each frequency.
static void divide_by_tensor(const Reader *reader, const Checkpoint *checkpoint, const char *name,
                             Rotation *rotation) {
    const Tensor *tensor = checkpoint_find(checkpoint, name);
    if (!tensor || !reader_ok(reader)) return;
    float divisors[MAX_HEAD_SIZE / 2];
    if (tensor->unsupported_type || tensor->format != FORMAT_F32 || tensor->row_count != 1 ||
        tensor->width != (size_t)rotation->count) {
        error_set(reader->error, ERROR_INVALID, "the tensor %s is not %d floats", name,
                  rotation->count);
    } else if (checkpoint_read(checkpoint, tensor, 0, 1, divisors, reader->error)) {
        for (int i = 0; i < rotation->count; i++) rotation->frequencies[i] /= divisors[i];
    }
}

static void read_gguf_rotations(const Reader *reader, const Checkpoint *checkpoint,
                                int context_size, ModelConfig *config) {
    Rotation *rotation = &config->rotations[LAYER_FULL];
    Text type = json_text(reader_get(reader, "rope.scaling.type"));
    bool is_linear = !type.size || text_is(type, "linear"), is_yarn = text_is(type, "yarn");
    if (!is_linear && !is_yarn && !text_is(type, "none") && !text_is(type, "longrope"))
        reader_refuse(reader, "RoPE scaling", type);
    double factor = is_linear ? reader_positive(reader, "rope.scale_linear", 1) : 1;
    if (is_linear || is_yarn) factor = reader_positive(reader, "rope.scaling.factor", factor);
    double base = reader_positive(reader, "rope.freq_base", USUAL_BASE);
    double original =
        reader_positive(reader, "rope.scaling.original_context_length", config->context_size);
    int size = config->heads[LAYER_FULL].size;
    int width = reader_size(reader, "rope.dimension_count", size, size);
    fill_frequencies(rotation, width, base, is_linear ? factor : 1);
    if (is_yarn) {
        scale_as_yarn((Yarn){base, factor, original,
                             reader_positive(reader, "rope.scaling.yarn_beta_fast", 32),
                             reader_positive(reader, "rope.scaling.yarn_beta_slow", 1),
                             !config->architecture->gguf_yarn_is_smooth},
                      rotation);
        rotation->magnitude = (float)reader_positive(reader, "rope.scaling.yarn_attn_factor",
                                                     yarn_magnitude(factor, 1));
    }
    if (reader_get(reader, "rope.scaling.attn_factor"))
        rotation->magnitude = (rotation->magnitude ?: 1) *
                              (float)reader_positive(reader, "rope.scaling.attn_factor", 1);
    divide_by_tensor(reader, checkpoint, "rope_freqs.weight", rotation);
    divide_by_tensor(reader, checkpoint,
                     context_size > original ? "rope_factors_long.weight"
                                             : "rope_factors_short.weight",
                     rotation);
    if (!config->architecture->windows_rotate_apart) return;
    size = config->heads[LAYER_WINDOWED].size;
    width = reader_size(reader, "rope.dimension_count_swa", MIN(width, size), size);
    fill_frequencies(&config->rotations[LAYER_WINDOWED], width,
                     reader_positive(reader, "rope.freq_base_swa", USUAL_BASE), 1);
}

void rotation_read(const Reader *reader, const Checkpoint *checkpoint, int context_size,
                   ModelConfig *config) {
    bool is_gguf = checkpoint->kind == CHECKPOINT_GGUF;
    config->pairing = is_gguf ? config->architecture->gguf_pairing : PAIRING_HALVES;
    if (is_gguf) {
        read_gguf_rotations(reader, checkpoint, context_size, config);
    } else {
        read_folder_rotations(reader, context_size, config);
    }
}
