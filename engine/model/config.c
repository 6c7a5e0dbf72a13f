#include "engine/model/config.h"

#include <math.h>

#include "base/common.h"
#include "engine/model/rotation.h"

enum { MAX_HEADS = 1024, USUAL_FULL_LAYERS = 28, USUAL_PERIOD = 6 };

static Function read_function(const Reader *reader, const char *key, Function fallback) {
    const Json *json = reader_get(reader, key);
    Text name = json_text(json);
    if (text_is(name, "silu") || text_is(name, "swish")) return FUNCTION_SILU;
    if (text_is(name, "gelu_new") || text_is(name, "gelu_pytorch_tanh")) return FUNCTION_GELU_TANH;
    if (json) reader_refuse(reader, key, name);
    return fallback;
}

// Settings that would change the answers if they were passed over.
static void refuse_variants(const Reader *reader) {
    const Json *experts = reader_get(reader, "expert_count");
    const Json *scaled = reader_get(reader, "scale_attn_weights");
    if (experts && experts->number > 0)
        reader_refuse(reader, "feed-forward", TEXT("mixture of experts"));
    if (scaled && !json_true(scaled)) reader_refuse(reader, "scale_attn_weights", TEXT("false"));
    static const char *const UNKNOWN[] = {"final_logit_softcapping", "attn_logit_softcapping",
                                          "use_bidirectional_attention"};
    for (size_t i = 0; i < COUNT_OF(UNKNOWN); i++) {
        const Json *json = reader_get(reader, UNKNOWN[i]);
        if (json && (json_true(json) || json->number))
            reader_refuse(reader, "setting", text_of(UNKNOWN[i]));
    }
    if (json_true(reader_get(reader, "scale_attn_by_inverse_layer_idx"))) {
        reader_refuse(reader, "scale_attn_by_inverse_layer_idx", TEXT("true"));
    }
}

// config.json may leave out what its class takes for granted.
static int read_key(const Reader *reader, const ModelConfig *config, Key key, int fallback,
                    int limit) {
    const Names *names = config->names;
    return reader_size(reader, names->keys[key], names->defaults[key] ?: fallback, limit);
}

static void read_sizes(const Reader *reader, ModelConfig *config) {
    config->layer_count = read_key(reader, config, KEY_LAYER_COUNT, READER_REQUIRED, MAX_LAYERS);
    config->width = read_key(reader, config, KEY_WIDTH, READER_REQUIRED, MAX_DIMENSION);
    config->hidden_width =
        read_key(reader, config, KEY_HIDDEN_WIDTH, 4 * config->width, MAX_DIMENSION);
    config->head_count = read_key(reader, config, KEY_HEAD_COUNT, READER_REQUIRED, MAX_HEADS);
    config->kv_head_count =
        read_key(reader, config, KEY_KV_HEAD_COUNT, config->head_count, MAX_HEADS);
    config->head_size =
        read_key(reader, config, KEY_HEAD_SIZE, config->width / config->head_count, MAX_HEAD_SIZE);
    config->context_size =
        read_key(reader, config, KEY_CONTEXT_SIZE, READER_REQUIRED, MAX_DIMENSION);
    if (!reader_ok(reader)) return;
    if (config->head_count % config->kv_head_count) {
        error_set(reader->error, ERROR_INVALID, "the model's %d heads cannot share its %d KV heads",
                  config->head_count, config->kv_head_count);
    } else if (config->architecture->norms_heads && config->head_size % NORM_PART_MULTIPLE) {
        error_set(reader->error, ERROR_UNSUPPORTED,
                  "the model's head size is %d, and its norms need a multiple of %d",
                  config->head_size, NORM_PART_MULTIPLE);
    }
}

static void read_listed_kinds(const Reader *reader, const Json *list, ModelConfig *config) {
    if (list->count != (size_t)config->layer_count && reader_ok(reader))
        error_set(reader->error, ERROR_INVALID,
                  "the model's layer_types does not list its %d layers", config->layer_count);
    for (int i = 0; reader_ok(reader) && i < config->layer_count; i++) {
        Text type = json_text(&list->items[i]);
        config->kinds[i] = text_is(type, "sliding_attention") ? LAYER_WINDOWED : LAYER_FULL;
        if (config->kinds[i] == LAYER_FULL && !text_is(type, "full_attention"))
            reader_refuse(reader, "layer type", type);
    }
}

static void read_windows(const Reader *reader, bool is_gguf, ModelConfig *config) {
    const Architecture *architecture = config->architecture;
    const Json *window = reader_get(reader, config->names->keys[KEY_WINDOW]);
    bool is_off = architecture->windows == WINDOWS_NONE ||
                  (window ? !window->number : !config->names->defaults[KEY_WINDOW]);
    bool is_asked = architecture->windows == WINDOWS_IF_ASKED;
    if (is_off || (is_asked && !json_true(reader_get(reader, "use_sliding_window")))) return;
    config->window = read_key(reader, config, KEY_WINDOW, READER_REQUIRED, MAX_DIMENSION);
    const Json *list =
        architecture->windows == WINDOWS_ALL ? NULL : reader_get(reader, "layer_types");
    if (list) {
        read_listed_kinds(reader, list, config);
        return;
    }
    const Json *full = is_asked ? reader_get(reader, "max_window_layers") : NULL;
    double full_count = full ? full->number : is_asked ? USUAL_FULL_LAYERS : 0;
    int period =
        architecture->windows != WINDOWS_IN_TURN
            ? 0
            : reader_size(reader,
                          is_gguf ? "attention.sliding_window_pattern" : "sliding_window_pattern",
                          USUAL_PERIOD, MAX_LAYERS);
    for (int i = 0; i < config->layer_count; i++)
        config->kinds[i] =
            i < full_count || (period && i % period == period - 1) ? LAYER_FULL : LAYER_WINDOWED;
}

static double read_query_size(const Reader *reader, bool is_gguf, const ModelConfig *config) {
    if (!is_gguf) return read_key(reader, config, KEY_QUERY_SIZE, config->head_size, MAX_DIMENSION);
    // GGUF does not say. Only Gemma 3 27B differs, and it is known by its layers.
    bool differs = config->architecture->windows == WINDOWS_IN_TURN && config->layer_count == 62;
    return differs ? (double)config->width / config->head_count : config->head_size;
}

bool config_read(const Checkpoint *checkpoint, int context_size, ModelConfig *config,
                 Error *error) {
    const Architecture *architecture = architecture_find(checkpoint, error);
    if (!architecture) return false;
    bool is_gguf = checkpoint->kind == CHECKPOINT_GGUF, is_rms = architecture->norm == NORM_RMS;
    *config =
        (ModelConfig){architecture, .names = is_gguf ? &GGUF_NAMES : architecture->folder_names};
    Reader whole = {checkpoint->metadata, is_gguf ? architecture->name : NULL, error},
           reader = whole;
    reader.object = architecture_text_part(checkpoint);
    error->kind = ERROR_NONE;

    refuse_variants(&whole);
    refuse_variants(&reader);
    read_sizes(&reader, config);
    read_windows(&reader, is_gguf, config);
    config->attention_scale = (float)(1 / sqrt(read_query_size(&reader, is_gguf, config)));
    config->function =
        read_function(&reader, config->names->keys[KEY_FUNCTION], architecture->function);
    if (is_gguf) {
        const char *key =
            is_rms ? "attention.layer_norm_rms_epsilon" : "attention.layer_norm_epsilon";
        config->norm_epsilon = (float)reader_positive(&reader, key, READER_REQUIRED);
        config->tied = !checkpoint_find(checkpoint, "output.weight");
    } else {
        const char *key = config->names->keys[KEY_NORM_EPSILON];
        const Json *tied =
            reader_get(&whole, "tie_word_embeddings") ?: reader_get(&reader, "tie_word_embeddings");
        config->norm_epsilon = (float)reader_positive(&reader, key, architecture->norm_epsilon);
        config->tied = tied ? json_true(tied) : architecture->folder_ties;
    }
    if (!architecture->learned_positions)
        rotation_read(&reader, checkpoint, context_size ?: config->context_size, config);
    return reader_ok(&reader);
}
