#include "engine/model/config.h"

#include <math.h>
#include <stdlib.h>

#include "base/common.h"
#include "engine/model/names.h"
#include "engine/model/rotation.h"
#include "engine/model/unread_keys.h"

enum { MAX_HEADS = 1024, USUAL_FULL_LAYERS = 28, USUAL_GATE_LIMIT = 7, USUAL_FULL_HEAD_SIZE = 512 };

static Function read_function(const Reader *reader, const char *key, Function fallback) {
    const Json *json = reader_get(reader, key);
    Text name = json_text(json);
    if (text_is(name, "silu") || text_is(name, "swish")) return FUNCTION_SILU;
    if (text_is(name, "gelu_new") || text_is(name, "gelu_pytorch_tanh")) return FUNCTION_GELU_TANH;
    if (text_is(name, "gelu")) return FUNCTION_GELU;
    if (json) reader_refuse(reader, key, name);
    return fallback;
}

// unread_keys.c refuses the settings that no family reads.
static void refuse_variants(const Reader *reader) {
    const Json *scaled = reader_get(reader, "scale_attn_weights");
    if (scaled && !json_true(scaled)) reader_refuse(reader, "scale_attn_weights", TEXT("false"));
    // It may also be "vision", which leaves text alone.
    const Json *both_ways = reader_get(reader, "use_bidirectional_attention");
    if (json_true(both_ways) || text_is(json_text(both_ways), "all"))
        reader_refuse(reader, "setting", TEXT("use_bidirectional_attention"));
}

static void read_encoder(const Reader *reader, ModelConfig *config) {
    Text positions = json_text(reader_get(reader, "position_embedding_type"));
    if (positions.size && !text_is(positions, "absolute"))
        reader_refuse(reader, "position_embedding_type", positions);
    const char *key = reader->prefix ? "attention.causal" : "is_decoder";
    if (json_true(reader_get(reader, key))) reader_refuse(reader, key, TEXT("true"));
    if (!config->architecture->is_like_roberta || reader->prefix) return;
    config->first_position = 1 + reader_count(reader, "pad_token_id", 1, MAX_DIMENSION);
    config->context_size = MAX(1, config->context_size - config->first_position);
}

static void refuse_looking_ahead(const Reader *reader) {
    const char *key = reader->prefix ? "attention.causal" : "is_causal";
    const Json *causal = reader_get(reader, key);
    if (json_is(causal, JSON_BOOL) && !causal->boolean) reader_refuse(reader, key, TEXT("false"));
}

// config.json may leave out what its class takes for granted. A null is not left out: it stands for
// no window, or for as many KV heads as there are heads.
static void find_defaults(const Reader *reader, bool is_part, ModelConfig *config) {
    const Names *names = config->names;
    for (Key key = 0; key < KEY_COUNT; key++) {
        config->defaults[key] = names->defaults[key] ?: is_part ? names->part_defaults[key] : 0;
        for (size_t i = 0; config->defaults[key] && i < reader->object->count; i++) {
            if (text_is(reader->object->items[i].key, names->keys[key])) config->defaults[key] = 0;
        }
    }
}

static int read_key(const Reader *reader, const ModelConfig *config, Key key, int fallback,
                    int limit) {
    return reader_size(reader, config->names->keys[key], config->defaults[key] ?: fallback, limit);
}

static int read_count(const Reader *reader, const ModelConfig *config, Key key, int limit) {
    return reader_count(reader, config->names->keys[key], config->defaults[key], limit);
}

static void require_multiple(const Reader *reader, const char *what, int value, const char *who,
                             int multiple) {
    if (!reader_ok(reader) || value % multiple == 0) return;
    error_set(reader->error, ERROR_UNSUPPORTED,
              "the model's %s is %d, and its %s need a multiple of %d", what, value, who, multiple);
}

static void read_sizes(const Reader *reader, ModelConfig *config) {
    config->layer_count = read_key(reader, config, KEY_LAYER_COUNT, READER_REQUIRED, MAX_LAYERS);
    // These only guess further tokens.
    config->layer_count -= reader_count(reader, "nextn_predict_layers", 0, config->layer_count - 1);
    config->storing_layer_count =
        config->layer_count -
        read_count(reader, config, KEY_SHARING_LAYER_COUNT, config->layer_count - 1);
    config->width = read_key(reader, config, KEY_WIDTH, READER_REQUIRED, MAX_DIMENSION);
    config->hidden_width =
        read_key(reader, config, KEY_HIDDEN_WIDTH, 4 * config->width, MAX_DIMENSION);
    Reader last = *reader;
    last.layer = config->layer_count - 1;
    config->sharing_hidden_width =
        read_key(&last, config, KEY_HIDDEN_WIDTH, 4 * config->width, MAX_DIMENSION) *
        (1 + json_true(reader_get(reader, "use_double_wide_mlp")));
    config->extra_width = read_count(reader, config, KEY_EXTRA_WIDTH, MAX_DIMENSION / MAX_LAYERS);
    require_multiple(reader, "embedding for each layer", config->extra_width, "norms",
                     NORM_PART_MULTIPLE);
    config->head_count = read_key(reader, config, KEY_HEAD_COUNT, READER_REQUIRED, MAX_HEADS);
    config->context_size =
        read_key(reader, config, KEY_CONTEXT_SIZE, READER_REQUIRED, MAX_DIMENSION);
}

// ---- Kinds of layer ----

// A folder lists names, and GGUF whether each layer is of the `other` kind.
static void read_listed_kinds(const Reader *reader, const Json *list, LayerKind other,
                              ModelConfig *config) {
    // GGUF's list goes on over the layers that only guess further tokens.
    size_t count = (size_t)config->layer_count;
    if ((reader->prefix ? list->count < count : list->count != count) && reader_ok(reader))
        error_set(reader->error, ERROR_INVALID,
                  "the model's layer_types does not list its %d layers", config->layer_count);
    const char *other_name = other == LAYER_WINDOWED ? "sliding_attention" : "linear_attention";
    for (int i = 0; reader_ok(reader) && i < config->layer_count; i++) {
        const Json *item = &list->items[i];
        Text type = json_text(item);
        bool is_other =
            reader->prefix ? json_true(item) || item->number : text_is(type, other_name);
        config->kinds[i] = is_other ? other : LAYER_FULL;
        if (!is_other && !reader->prefix && !text_is(type, "full_attention"))
            reader_refuse(reader, "layer type", type);
    }
}

static void read_window(const Reader *reader, ModelConfig *config) {
    const Architecture *architecture = config->architecture;
    const Json *asked = reader_get(reader, "use_sliding_window");
    bool has_none = architecture->windows == WINDOWS_NONE ||
                    (architecture->windows_need_asking && reader->prefix);
    if (has_none) {
        bool is_off = asked && !json_true(asked);
        int window = is_off ? 0 : read_count(reader, config, KEY_WINDOW, INT32_MAX);
        if (window && window < config->context_size)
            reader_refuse(reader, "setting", text_of(config->names->keys[KEY_WINDOW]));
    } else if (!architecture->windows_need_asking || json_true(asked)) {
        config->window = read_count(reader, config, KEY_WINDOW, MAX_DIMENSION);
    }
}

static void read_kinds(const Reader *reader, ModelConfig *config) {
    const Architecture *architecture = config->architecture;
    bool has_others = config->window || architecture->is_recurrent;
    LayerKind other = architecture->is_recurrent ? LAYER_RECURRENT : LAYER_WINDOWED;
    const Json *list =
        reader_get(reader, reader->prefix ? config->names->keys[KEY_PERIOD] : "layer_types");
    if (!has_others) {
        // Without a window, a windowed layer sees everything too.
        for (size_t i = 0; list && !reader->prefix && i < list->count; i++) {
            Text type = json_text(&list->items[i]);
            if (!text_is(type, "full_attention") && !text_is(type, "sliding_attention"))
                reader_refuse(reader, "layer type", type);
        }
        return;
    }
    if (list && (!reader->prefix || json_is(list, JSON_ARRAY))) {
        read_listed_kinds(reader, list, other, config);
        return;
    }
    int full_count =
        architecture->windows == WINDOWS_LATER
            ? reader_count(reader, "max_window_layers", USUAL_FULL_LAYERS, MAX_DIMENSION)
            : 0;
    int period =
        reader_count(reader, config->names->keys[KEY_PERIOD], architecture->period, MAX_LAYERS);
    for (int i = 0; i < config->layer_count; i++)
        config->kinds[i] =
            i < full_count || (period && i % period == period - 1) ? LAYER_FULL : other;
}

// ---- Heads ----

static Heads read_heads(const Reader *reader, const ModelConfig *config, Heads usual) {
    const char *const *keys = config->names->keys;
    return (Heads){reader_size(reader, keys[KEY_KV_HEAD_COUNT], usual.kv_count, MAX_HEADS),
                   reader_size(reader, keys[KEY_HEAD_SIZE], usual.size, MAX_HEAD_SIZE)};
}

// GGUF states the windowed layers' size apart. A folder lists what differs for each layer or, if it
// is older, states the full layers' heads apart.
static Heads read_own_heads(const Reader *reader, const ModelConfig *config, Heads heads) {
    bool is_windowed = config->kinds[reader->layer] == LAYER_WINDOWED;
    const Json *layers = reader_enter(reader, "per_layer_config").object;
    for (size_t i = 0; reader_ok(reader) && layers && i < layers->count; i++) {
        if (strtol(layers->items[i].key.data, NULL, 10) != reader->layer) continue;
        return read_heads(&(Reader){&layers->items[i], NULL, reader->error}, config, heads);
    }
    if (reader->prefix && is_windowed)
        heads.size = reader_size(reader, "attention.key_length_swa", heads.size, MAX_HEAD_SIZE);
    if (reader->prefix || is_windowed || layers) return heads;
    heads.size = reader_size(reader, "global_head_dim", USUAL_FULL_HEAD_SIZE, MAX_HEAD_SIZE);
    if (config->values_may_be_keys)
        heads.kv_count =
            reader_size(reader, "num_global_key_value_heads", heads.kv_count, MAX_HEADS);
    return heads;
}

static void refuse_other_layer_keys(const Reader *reader, const ModelConfig *config) {
    const Json *layers = reader_enter(reader, "per_layer_config").object;
    const char *known = config->architecture->heads_differ ? "head_dim|num_key_value_heads" : "";
    for (size_t i = 0; layers && i < layers->count; i++)
        refuse_other_keys(&(Reader){&layers->items[i], NULL, reader->error}, known);
}

// A kind's first layer speaks for it. The tensors of one that differs are refused for their shapes.
static void read_all_heads(const Reader *whole, ModelConfig *config) {
    const int *defaults = config->defaults;
    Heads usual = {defaults[KEY_KV_HEAD_COUNT] ?: config->head_count,
                   defaults[KEY_HEAD_SIZE] ?: config->width / config->head_count};
    config->values_may_be_keys =
        config->architecture->norms_values &&
        (whole->prefix || json_true(reader_get(whole, "attention_k_eq_v")));
    for (LayerKind kind = LAYER_FULL; kind <= LAYER_WINDOWED; kind++) {
        const uint8_t *first = memchr(config->kinds, kind, (size_t)config->layer_count);
        first = first ?: memchr(config->kinds, LAYER_FULL, (size_t)config->layer_count);
        Reader reader = *whole;
        reader.layer = first ? (int)(first - config->kinds) : 0;
        Heads heads = read_heads(&reader, config, usual);
        if (config->architecture->heads_differ) heads = read_own_heads(&reader, config, heads);
        config->heads[kind] = heads;
        if (reader_ok(&reader) && config->head_count % heads.kv_count) {
            error_set(reader.error, ERROR_INVALID,
                      "the model's %d heads cannot share its %d KV heads", config->head_count,
                      heads.kv_count);
        }
        if (reader_ok(&reader) && reader.layer >= config->storing_layer_count) {
            error_set(reader.error, ERROR_INVALID,
                      "the model's layer %d has no earlier one to share keys with", reader.layer);
        }
        if (config->architecture->norms_heads)
            require_multiple(&reader, "head size", heads.size, "norms", NORM_PART_MULTIPLE);
    }
}

static double read_query_size(const Reader *reader, const ModelConfig *config) {
    const Architecture *architecture = config->architecture;
    if (architecture->norms_values) return 1;
    if (reader->prefix && config->layer_count == architecture->gguf_narrow_layer_count)
        return (double)config->width / config->head_count;
    return read_key(reader, config, KEY_QUERY_SIZE, config->heads[LAYER_FULL].size, MAX_DIMENSION);
}

// ---- The rest ----

static void read_mixture(const Reader *reader, ModelConfig *config) {
    Mixture *mixture = &config->mixture;
    mixture->count = read_count(reader, config, KEY_EXPERT_COUNT, MAX_EXPERTS);
    if (!mixture->count) return;
    mixture->chosen_count = read_key(reader, config, KEY_CHOSEN_COUNT, READER_REQUIRED,
                                     MIN(mixture->count, MAX_CHOSEN_EXPERTS));
    mixture->width =
        read_key(reader, config, KEY_EXPERT_WIDTH, READER_REQUIRED, MAX_DIMENSION / MAX_EXPERTS);
    const char *key = config->names->keys[KEY_AMONG_CHOSEN];
    const Json *among_chosen = reader_get(reader, key);
    mixture->among_chosen = among_chosen ? json_true(among_chosen) : !key || reader->prefix;
    // With experts, it has their limit too.
    read_key(reader, config, KEY_WIDTH, READER_REQUIRED, MAX_DIMENSION / MAX_EXPERTS);
    require_multiple(reader, "width", config->width, "experts", EXPERT_ROW_MULTIPLE);
    require_multiple(reader, "hidden width", mixture->width, "experts", EXPERT_ROW_MULTIPLE);
}

static void read_recurrence(const Reader *reader, ModelConfig *config) {
    Recurrence *shape = &config->recurrence;
    for (int i = 0; i < config->layer_count; i++)
        shape->layer_count += config->kinds[i] == LAYER_RECURRENT;
    if (!shape->layer_count) return;
    if (shape->layer_count == config->layer_count && reader_ok(reader))
        error_set(reader->error, ERROR_UNSUPPORTED, "the model has no layer of attention");
    shape->key_head_count =
        read_key(reader, config, KEY_DELTA_KEY_HEAD_COUNT, READER_REQUIRED, MAX_HEADS);
    shape->value_head_count =
        read_key(reader, config, KEY_DELTA_VALUE_HEAD_COUNT, READER_REQUIRED, MAX_HEADS);
    shape->head_size =
        read_key(reader, config, KEY_DELTA_HEAD_SIZE, READER_REQUIRED, MAX_DELTA_HEAD_SIZE);
    const char *who = "recurrent layers";
    require_multiple(reader, "head size", shape->head_size, who, DELTA_HEAD_MULTIPLE);
    require_multiple(reader, "count of value heads", shape->value_head_count, who,
                     shape->key_head_count);
    int tap_count = read_key(reader, config, KEY_TAP_COUNT, TAP_COUNT, MAX_DIMENSION);
    if (reader_ok(reader) && tap_count != TAP_COUNT) {
        error_set(reader->error, ERROR_UNSUPPORTED,
                  "the model's convolutions span %d positions, and only %d are supported",
                  tap_count, TAP_COUNT);
    }
}

static void read_functions(const Reader *reader, ModelConfig *config) {
    const char *const *keys = config->names->keys;
    config->function = read_function(reader, keys[KEY_FUNCTION], config->architecture->function);
    const Json *cap = reader_get(reader, keys[KEY_LOGIT_CAP]);
    // Ollama's gemma3:1b states a cap that the model does not have. Ollama drops it too.
    bool is_stray = reader->prefix && config->architecture->ollama_rope_factor &&
                    reader_get(reader, "rope.global.freq_base");
    if (cap && cap->number && !is_stray)
        config->logit_cap = (float)reader_positive(reader, keys[KEY_LOGIT_CAP], 0);
    if (config->recurrence.layer_count && config->function != FUNCTION_SILU)
        reader_refuse(reader, keys[KEY_FUNCTION],
                      json_text(reader_get(reader, keys[KEY_FUNCTION])));
    if (config->function != FUNCTION_CLAMPED_GATE) return;
    config->gate_limit = (float)reader_positive(reader, "swiglu_limit", USUAL_GATE_LIMIT);
    if ((float)reader_positive(reader, "swiglu_alpha", CLAMPED_GATE_SLOPE) != CLAMPED_GATE_SLOPE)
        reader_refuse(reader, "setting", TEXT("swiglu_alpha"));
}

// Dual chunk attention, as in Qwen2.5-1M, is plain attention within its first chunk. So the context
// ends there.
static void keep_to_first_chunk(const Reader *reader, int asked_size, ModelConfig *config) {
    const char *key = "dual_chunk_attention_config";
    Reader chunks = reader_enter(reader, key);
    if (!chunks.object || !chunks.object->count) return;
    int size = reader_size(&chunks, "chunk_size", READER_REQUIRED, MAX_DIMENSION);
    size -= reader_count(&chunks, "local_size", 0, size - 1);
    size = MIN(size, reader_size(&chunks, "original_max_position_embeddings", size, MAX_DIMENSION));
    config->context_size = MIN(config->context_size, size);
    if (asked_size > size && reader_ok(reader))
        error_set(reader->error, ERROR_UNSUPPORTED,
                  "the model's setting \"%s\" is not supported past a context of %d tokens", key,
                  size);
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

    bool is_part = reader.object != whole.object;
    find_defaults(&reader, is_part, config);
    refuse_variants(&whole);
    refuse_variants(&reader);
    read_sizes(&reader, config);
    if (architecture->is_encoder) read_encoder(&reader, config);
    if (!architecture->is_encoder) refuse_looking_ahead(&reader);
    read_window(&reader, config);
    read_kinds(&reader, config);
    read_all_heads(&reader, config);
    refuse_other_layer_keys(&reader, config);
    config->attention_scale = (float)(1 / sqrt(read_query_size(&reader, config)));
    read_mixture(&reader, config);
    read_recurrence(&reader, config);
    read_functions(&reader, config);
    if (is_gguf) {
        const char *key =
            is_rms ? "attention.layer_norm_rms_epsilon" : "attention.layer_norm_epsilon";
        double usual =
            architecture->gguf_may_lack_epsilon ? architecture->norm_epsilon : READER_REQUIRED;
        config->norm_epsilon = (float)reader_positive(&reader, key, usual);
        config->may_tie = true;
    } else {
        const char *key = config->names->keys[KEY_NORM_EPSILON];
        // A model that also takes images may say one thing, and its text part another.
        const Json *outer = reader_get(&whole, "tie_word_embeddings");
        const Json *inner = reader_get(&reader, "tie_word_embeddings") ?: outer;
        config->norm_epsilon = (float)reader_positive(&reader, key, architecture->norm_epsilon);
        config->tied =
            inner ? json_true(inner) && json_true(outer ?: inner) : architecture->folder_ties;
        config->may_tie = json_true(inner) || json_true(outer);
    }
    keep_to_first_chunk(&reader, context_size, config);
    context_size = context_size ?: config->context_size;
    if (!architecture->learned_positions && is_gguf)
        rotation_read_gguf(&reader, checkpoint, context_size, config);
    if (!architecture->learned_positions && !is_gguf)
        rotation_read_folder(&reader, context_size, config);
    refuse_unread_keys(&reader, config);
    if (is_part) refuse_unread_outer_keys(&whole, &reader);
    return reader_ok(&reader);
}
