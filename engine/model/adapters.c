#include "engine/model/adapters.h"

#include <math.h>

#include "engine/model/names.h"

enum { MAX_RANK = 1024 };

typedef struct Adapter {
    const Checkpoint *checkpoint;
    double alpha;    // over the rank, it scales the product; 0 for no scale
    bool takes_root; // of that rank
    bool *is_taken;  // for each tensor
} Adapter;

// ---- Settings ----

static bool refuse_setting(const char *key, Error *error) {
    return error_set(error, ERROR_UNSUPPORTED, "its %s is not supported", key);
}

static bool is_set(const Json *json) {
    return json && (json->boolean || json->count || json->text.size);
}

// Other ways to start an adapter change the model's own weights too.
static bool leaves_model_alone(Text start) {
    static const char *const HARMLESS[] = {"", "gaussian", "eva", "orthogonal"};
    for (size_t i = 0; i < COUNT_OF(HARMLESS); i++) {
        if (text_equal_in_any_case(start, text_of(HARMLESS[i]))) return true;
    }
    return false;
}

static bool adapter_read_folder(Adapter *adapter, const Json *config, Error *error) {
    static const char *const REFUSED[] = {"use_dora", "use_qalora", "alpha_pattern",
                                          "layer_replication", "alora_invocation_tokens"};
    if (!text_equal_in_any_case(json_text(json_get(config, "peft_type")), TEXT("LORA")))
        return refuse_setting("peft_type", error);
    for (size_t i = 0; i < COUNT_OF(REFUSED); i++) {
        if (is_set(json_get(config, REFUSED[i]))) return refuse_setting(REFUSED[i], error);
    }
    if (!leaves_model_alone(json_text(json_get(config, "init_lora_weights"))))
        return refuse_setting("init_lora_weights", error);
    const Json *alpha = json_get(config, "lora_alpha");
    adapter->alpha = alpha ? alpha->number : 0;
    adapter->takes_root = json_true(json_get(config, "use_rslora"));
    return adapter->alpha > 0 ||
           error_set(error, ERROR_INVALID, "its lora_alpha is not a positive number");
}

static bool adapter_read_gguf(Adapter *adapter, const Json *metadata, Error *error) {
    const char *invocation = "adapter.alora.invocation_tokens";
    const Json *alpha = json_get(metadata, "adapter.lora.alpha");
    adapter->alpha = alpha ? alpha->number : 0;
    if (is_set(json_get(metadata, invocation))) return refuse_setting(invocation, error);
    return text_is(json_text(json_get(metadata, "adapter.type")), "lora") ||
           refuse_setting("adapter.type", error);
}

static void adapter_blame(const Adapter *adapter, Error *error) {
    error_prefix(error, "the adapter %s", adapter->checkpoint->path);
}

void adapters_start(Adapters *adapters, Builder *builder) {
    const Checkpoint *base = builder->checkpoint;
    *adapters = (Adapters){builder};
    adapters->items = ARENA_NEW(&adapters->arena, Adapter, base->adapter_count + 1);
    if (!adapters->items) error_memory(builder->error);
    for (int i = 0; adapters->items && builder_ok(builder) && i < base->adapter_count; i++) {
        const Checkpoint *own = base->adapters[i];
        Adapter *adapter = &adapters->items[i];
        *adapter =
            (Adapter){own, .is_taken = ARENA_NEW(&adapters->arena, bool, own->tensor_count + 1)};
        __auto_type read = own->kind == CHECKPOINT_GGUF ? adapter_read_gguf : adapter_read_folder;
        if (!adapter->is_taken) {
            error_memory(builder->error);
        } else if (!read(adapter, own->metadata, builder->error)) {
            adapter_blame(adapter, builder->error);
        }
    }
}

// ---- Matrices ----

static const Tensor *adapter_find(const Adapter *adapter, const Builder *builder, Role role,
                                  bool is_raise) {
    const Checkpoint *own = adapter->checkpoint;
    // The two kinds of file have the heads of a recurrence in different orders.
    if (own->kind != builder->checkpoint->kind && role >= ROLE_DELTA_INPUT &&
        role <= ROLE_DELTA_OUTPUT)
        return NULL;
    if (own->kind == CHECKPOINT_GGUF)
        return builder_look_up_in(builder, own, &GGUF_NAMES, role, "",
                                  is_raise ? ".weight.lora_b" : ".weight.lora_a");
    return builder_look_up_in(builder, own, builder->model->config.architecture->folder_names, role,
                              "base_model.model.", is_raise ? ".lora_B.weight" : ".lora_A.weight");
}

static bool adapter_take(const Adapter *adapter, const Tensor *tensor, size_t row_count,
                         size_t width, Error *error) {
    adapter->is_taken[tensor - adapter->checkpoint->tensors] = true;
    if (tensor->unsupported_type) {
        return error_set(error, ERROR_UNSUPPORTED,
                         "the tensor %.*s has the weight format %s, which is not supported",
                         TEXT_ARGS(tensor->name), tensor->unsupported_type);
    }
    return (tensor->row_count == row_count && tensor->width == width) ||
           error_set(error, ERROR_INVALID,
                     "the tensor %.*s is %zu by %zu, where the model calls for %zu by %zu",
                     TEXT_ARGS(tensor->name), tensor->row_count, tensor->width, row_count, width);
}

// GGUF's converter reorders the rows of some families' queries and keys.
static int adapter_other_head_size(const Adapter *adapter, const Builder *builder, Role role) {
    const ModelConfig *config = &builder->model->config;
    bool differs = adapter->checkpoint->kind != builder->checkpoint->kind &&
                   (role == ROLE_QUERY || role == ROLE_KEY) &&
                   config->architecture->gguf_pairing == PAIRING_ADJACENT &&
                   !config->architecture->learned_positions;
    return differs ? config->heads[config->kinds[builder->layer]].size : 0;
}

// Leaves the two parts as they are if the adapter lacks either.
static bool adapter_match(const Adapter *adapter, const Builder *builder, Role role, Rows rows,
                          int width, AdapterPart *lower, AdapterPart *raise) {
    const Tensor *a = adapter_find(adapter, builder, role, false),
                 *b = adapter_find(adapter, builder, role, true);
    if (!a || !b) return true;
    size_t rank = MAX(1, MIN(a->row_count, MAX_RANK));
    if (!adapter_take(adapter, a, rank, (size_t)width, builder->error) ||
        !adapter_take(adapter, b, (size_t)rows.total * rows.repeat_count, rank, builder->error))
        return false;
    double divisor = adapter->takes_root ? sqrt((double)rank) : (double)rank;
    *lower = (AdapterPart){a, 1};
    *raise = (AdapterPart){b, (float)(adapter->alpha ? adapter->alpha / divisor : 1),
                           adapter_other_head_size(adapter, builder, role)};
    return true;
}

static int add_weight(Builder *builder, const AdapterPart *parts, Rows rows, int width) {
    Buffer *list = &builder->model->adapter_parts;
    int count = builder->checkpoint->adapter_count;
    WeightSource source = {.rows = rows,
                           .expert_count = count,
                           .adapter_list = 1 + (int)BUFFER_COUNT(list, AdapterPart)};
    buffer_append(list, parts, count * sizeof *parts);
    int row_count = count * ROUND_UP(rows.count * rows.repeat_count, EXPERT_ROW_MULTIPLE);
    return builder_add_weight(builder, (Weight){WEIGHT_MATRIX, FORMAT_F16, row_count, width},
                              source);
}

Adaptation adapters_add(Adapters *adapters, Role role, Rows rows, int width) {
    Builder *builder = adapters->builder;
    AdapterPart lowers[MAX_ADAPTERS], raises[MAX_ADAPTERS];
    int rank = 0;
    for (int i = 0; builder_ok(builder) && i < builder->checkpoint->adapter_count; i++) {
        lowers[i] = raises[i] = (AdapterPart){0};
        if (!adapter_match(&adapters->items[i], builder, role, rows, width, &lowers[i], &raises[i]))
            adapter_blame(&adapters->items[i], builder->error);
        if (lowers[i].tensor) rank = MAX(rank, (int)lowers[i].tensor->row_count);
    }
    if (!rank || !builder_ok(builder)) return (Adaptation){0};
    rank = ROUND_UP(rank, EXPERT_ROW_MULTIPLE);
    int lower = add_weight(builder, lowers, ALL_ROWS(rank), width);
    return (Adaptation){lower, add_weight(builder, raises, rows, rank), rank};
}

// ---- The rest ----

// Of a model that takes more than text, only the text part is loaded, and of an encoder that does
// not score no pooler.
static bool is_for_unloaded_part(const Tensor *tensor) {
    static const char *const WORDS[] = {".vision_",      ".visual.",       ".audio_",
                                        ".multi_modal_", ".embed_vision.", ".embed_audio.",
                                        ".model.pooler."};
    for (size_t i = 0; i < COUNT_OF(WORDS); i++) {
        if (memmem(tensor->name.data, tensor->name.size, WORDS[i], strlen(WORDS[i]))) return true;
    }
    return false;
}

static bool adapter_check_all_taken(const Adapter *adapter, Error *error) {
    const Checkpoint *own = adapter->checkpoint;
    for (size_t i = 0; i < own->tensor_count; i++) {
        if (adapter->is_taken[i] || is_for_unloaded_part(&own->tensors[i])) continue;
        return error_set(error, ERROR_UNSUPPORTED,
                         "the tensor %.*s is not half of a pair for a matrix of the model's "
                         "attention or dense layers",
                         TEXT_ARGS(own->tensors[i].name));
    }
    return memchr(adapter->is_taken, true, own->tensor_count) ||
           error_set(error, ERROR_INVALID, "it has no tensor for the model");
}

void adapters_finish(Adapters *adapters) {
    const Builder *builder = adapters->builder;
    for (int i = 0; builder_ok(builder) && i < builder->checkpoint->adapter_count; i++) {
        if (!adapter_check_all_taken(&adapters->items[i], builder->error))
            adapter_blame(&adapters->items[i], builder->error);
    }
    arena_free(&adapters->arena);
}
