#include "engine/model/config.h"

#include <math.h>
#include <stdio.h>

#include "base/common.h"

enum { MAX_LAYERS = 1024, MAX_HEADS = 1024, REQUIRED = -1 };

// Reads the keys of one object. After a fault it keeps the first error and returns harmless values,
// so that a list of reads needs one check.
typedef struct {
    const Json *object;
    const char *prefix; // GGUF puts the architecture's name before each key
    Error *error;
} Reader;

static bool reader_ok(const Reader *reader) {
    return reader->error->kind == ERROR_NONE;
}

static const Json *reader_get(const Reader *reader, const char *key) {
    if (!key || !reader->prefix) return key ? json_get(reader->object, key) : NULL;
    char full_key[128];
    snprintf(full_key, sizeof full_key, "%s.%s", reader->prefix, key);
    return json_get(reader->object, full_key);
}

static double read_positive(const Reader *reader, const char *key, double fallback) {
    const Json *json = reader_get(reader, key);
    if (!json && fallback != REQUIRED) return fallback;
    if (json_is(json, JSON_NUMBER) && json->number > 0 && json->number < 1e30) return json->number;
    if (reader_ok(reader)) {
        error_set(reader->error, ERROR_INVALID, "the model's %s is %s", key,
                  json ? "not a positive number" : "missing");
    }
    return 1;
}

static int read_size(const Reader *reader, const char *key, int fallback, int limit) {
    double size = read_positive(reader, key, fallback);
    if (size == floor(size) && size >= 1 && size <= limit) return (int)size;
    if (reader_ok(reader)) {
        error_set(reader->error, ERROR_UNSUPPORTED,
                  "the model's %s is %.15g, not a whole number from 1 to %d",
                  key ? key : "head size", size, limit);
    }
    return 1;
}

static void refuse(const Reader *reader, const char *what, Text value) {
    if (!reader_ok(reader)) return;
    error_set(reader->error, ERROR_UNSUPPORTED, "the model's %s \"%.*s\" is not supported", what,
              TEXT_ARGS(value));
}

static Function read_function(const Reader *reader, const char *key, Function fallback) {
    const Json *json = reader_get(reader, key);
    Text name = json_text(json);
    if (text_is(name, "silu") || text_is(name, "swish")) return FUNCTION_SILU;
    if (text_is(name, "gelu_new") || text_is(name, "gelu_pytorch_tanh")) return FUNCTION_GELU_TANH;
    if (json) refuse(reader, key, name);
    return fallback;
}

static void fill_frequencies(ModelConfig *config, int rotated_width, double base, double slowdown) {
    config->frequency_count = rotated_width / 2;
    for (int i = 0; i < config->frequency_count; i++) {
        config->frequencies[i] = (float)(pow(base, -2.0 * i / rotated_width) / slowdown);
    }
}

// Llama 3 slows the channels that turn little over its first context, keeps those that turn a lot,
// and blends between.
static void scale_as_llama3(const Reader *scaling, ModelConfig *config) {
    double factor = read_positive(scaling, "factor", REQUIRED);
    double low = read_positive(scaling, "low_freq_factor", REQUIRED);
    double high = read_positive(scaling, "high_freq_factor", REQUIRED);
    double context = read_positive(scaling, "original_max_position_embeddings", REQUIRED);
    for (int i = 0; i < config->frequency_count; i++) {
        double turns = context * config->frequencies[i] / (2 * M_PI);
        double kept = turns <= low ? 0 : turns >= high ? 1 : (turns - low) / (high - low);
        config->frequencies[i] = (float)(config->frequencies[i] * (kept + (1 - kept) / factor));
    }
}

static void read_folder_rotation(const Reader *reader, ModelConfig *config) {
    const char *key = reader_get(reader, "rope_scaling") ? "rope_scaling" : "rope_parameters";
    Reader scaling = {reader_get(reader, key), NULL, reader->error};
    if (scaling.object && !json_is(scaling.object, JSON_OBJECT) && reader_ok(reader)) {
        error_set(reader->error, ERROR_INVALID, "the model's %s is not an object", key);
    }
    double base = read_positive(&scaling, "rope_theta", read_positive(reader, "rope_theta", 10000));
    Text type = json_text(reader_get(&scaling, "rope_type"));
    if (!type.size) type = json_text(reader_get(&scaling, "type"));
    bool linear = text_is(type, "linear");
    config->pairing = PAIRING_HALVES;
    fill_frequencies(config, config->head_size, base,
                     linear ? read_positive(&scaling, "factor", REQUIRED) : 1);
    if (text_is(type, "llama3")) {
        scale_as_llama3(&scaling, config);
    } else if (type.size && !linear && !text_is(type, "default")) {
        refuse(reader, "RoPE scaling", type);
    }
}

static void read_gguf_rotation(const Reader *reader, const Checkpoint *checkpoint,
                               ModelConfig *config) {
    Text type = json_text(reader_get(reader, "rope.scaling.type"));
    double slowdown = 1;
    if (!type.size || text_is(type, "linear")) {
        slowdown = read_positive(reader, "rope.scale_linear", 1);
        slowdown = read_positive(reader, "rope.scaling.factor", slowdown);
    } else if (!text_is(type, "none")) {
        refuse(reader, "RoPE scaling", type);
    }
    config->pairing = config->architecture->gguf_pairing;
    int rotated_width =
        read_size(reader, "rope.dimension_count", config->head_size, config->head_size);
    fill_frequencies(config, rotated_width, read_positive(reader, "rope.freq_base", 10000),
                     slowdown);

    // GGUF holds Llama 3's scaling as a divisor for each frequency.
    const Tensor *tensor = checkpoint_find(checkpoint, "rope_freqs.weight");
    if (!tensor || !reader_ok(reader)) return;
    float divisors[MAX_HEAD_SIZE / 2];
    if (tensor->unsupported_type || tensor->format != FORMAT_F32 || tensor->row_count != 1 ||
        tensor->width != (size_t)config->frequency_count) {
        error_set(reader->error, ERROR_INVALID, "the tensor rope_freqs.weight is not %d floats",
                  config->frequency_count);
    } else if (checkpoint_read(checkpoint, tensor, 0, 1, divisors, reader->error)) {
        for (int i = 0; i < config->frequency_count; i++) config->frequencies[i] /= divisors[i];
    }
}

// Settings that would change the answers if they were passed over.
static void refuse_variants(const Reader *reader) {
    const Json *quantization = reader_get(reader, "quantization_config");
    const Json *experts = reader_get(reader, "expert_count");
    const Json *scaled = reader_get(reader, "scale_attn_weights");
    if (quantization)
        refuse(reader, "quantization", json_text(json_get(quantization, "quant_method")));
    if (experts && experts->number > 0) refuse(reader, "feed-forward", TEXT("mixture of experts"));
    if (scaled && !json_true(scaled)) refuse(reader, "scale_attn_weights", TEXT("false"));
    if (json_true(reader_get(reader, "scale_attn_by_inverse_layer_idx"))) {
        refuse(reader, "scale_attn_by_inverse_layer_idx", TEXT("true"));
    }
}

static void read_sizes(const Reader *reader, ModelConfig *config) {
    const char *const *keys = config->names->keys;
    config->layer_count = read_size(reader, keys[KEY_LAYER_COUNT], REQUIRED, MAX_LAYERS);
    config->width = read_size(reader, keys[KEY_WIDTH], REQUIRED, MAX_DIMENSION);
    config->hidden_width =
        read_size(reader, keys[KEY_HIDDEN_WIDTH], 4 * config->width, MAX_DIMENSION);
    config->head_count = read_size(reader, keys[KEY_HEAD_COUNT], REQUIRED, MAX_HEADS);
    config->kv_head_count =
        read_size(reader, keys[KEY_KV_HEAD_COUNT], config->head_count, MAX_HEADS);
    config->head_size =
        read_size(reader, keys[KEY_HEAD_SIZE], config->width / config->head_count, MAX_HEAD_SIZE);
    config->context_size = read_size(reader, keys[KEY_CONTEXT_SIZE], REQUIRED, MAX_DIMENSION);
    if (reader_ok(reader) && config->head_count % config->kv_head_count) {
        error_set(reader->error, ERROR_INVALID, "the model's %d heads cannot share its %d KV heads",
                  config->head_count, config->kv_head_count);
    }
}

bool config_read(const Checkpoint *checkpoint, ModelConfig *config, Error *error) {
    const Architecture *architecture = architecture_find(checkpoint, error);
    if (!architecture) return false;
    bool gguf = checkpoint->kind == CHECKPOINT_GGUF, rms = architecture->norm == NORM_RMS;
    *config = (ModelConfig){architecture, .names = gguf ? &GGUF_NAMES : architecture->folder_names};
    Reader reader = {checkpoint->metadata, gguf ? architecture->name : NULL, error};
    error->kind = ERROR_NONE;

    refuse_variants(&reader);
    read_sizes(&reader, config);
    config->function =
        read_function(&reader, config->names->keys[KEY_FUNCTION], architecture->function);
    if (gguf) {
        const char *key = rms ? "attention.layer_norm_rms_epsilon" : "attention.layer_norm_epsilon";
        config->norm_epsilon = (float)read_positive(&reader, key, REQUIRED);
        config->tied = !checkpoint_find(checkpoint, "output.weight");
        if (!architecture->learned_positions) read_gguf_rotation(&reader, checkpoint, config);
    } else {
        const char *key = config->names->keys[KEY_NORM_EPSILON];
        const Json *tied = reader_get(&reader, "tie_word_embeddings");
        config->norm_epsilon = (float)read_positive(&reader, key, rms ? 1e-6 : 1e-5);
        config->tied = tied ? json_true(tied) : architecture->folder_ties;
        if (!architecture->learned_positions) read_folder_rotation(&reader, config);
    }
    return reader_ok(&reader);
}
