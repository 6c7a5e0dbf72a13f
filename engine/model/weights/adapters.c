#include "engine/model/weights/adapters.h"

#include <math.h>

#include "engine/model/config/file_kinds.h"

enum { MAX_RANK = 1024 };

// It may be in another kind of file than the model.
typedef struct Adapter {
    const Checkpoint *checkpoint;
    const Convention *convention;
    AdapterSettings settings;
    bool *is_taken; // for each tensor
} Adapter;

static void adapter_blame(const Adapter *adapter, Error *error) {
    error_prefix(error, "the adapter %s", adapter->checkpoint->path);
}

void adapters_start(Adapters *adapters, Weights *weights) {
    const Checkpoint *base = weights->config->checkpoint;
    *adapters = (Adapters){weights};
    adapters->items = ARENA_NEW(&adapters->arena, Adapter, base->adapter_count + 1);
    if (!adapters->items) error_memory(weights->error);
    for (int i = 0; adapters->items && weights_ok(weights) && i < base->adapter_count; i++) {
        const Checkpoint *own = base->adapters[i];
        Adapter *adapter = &adapters->items[i];
        *adapter = (Adapter){own, file_convention(own, weights->config->architecture),
                             .is_taken = ARENA_NEW(&adapters->arena, bool, own->tensor_count + 1)};
        if (!adapter->is_taken) {
            error_memory(weights->error);
        } else if (!file_kind(own)->read_adapter(&adapter->settings, own->metadata,
                                                 weights->error)) {
            adapter_blame(adapter, weights->error);
        }
    }
}

void adapters_use_convention(Adapters *adapters, const Convention *convention) {
    const Weights *weights = adapters->weights;
    for (int i = 0; weights_ok(weights) && i < weights->config->checkpoint->adapter_count; i++)
        adapters->items[i].convention = convention;
}

// ---- Matrices ----

typedef enum { HALF_LOWER, HALF_RAISE } Half;

static const Tensor *adapter_find(const Adapter *adapter, Name name, int layer, Half half) {
    const FileKind *kind = file_kind(adapter->checkpoint);
    const Tensor *tensor = NULL;
    for (Text rest = text_of(name.spellings); !tensor && rest.size;) {
        Spelled spelled = tensor_spell(adapter->convention, text_take_until(&rest, '|'), layer, 0);
        tensor = tensor_find(adapter->checkpoint, adapter->convention, kind->adapter_start,
                             &spelled, kind->adapter_endings[half]);
    }
    return tensor;
}

static Name adapter_name(const Adapter *adapter, const Weights *weights, const char *name) {
    const Convention *other = weights->config->architecture->other_folder;
    Name usual = convention_tensor(adapter->convention, name);
    return !other || adapter_find(adapter, usual, weights->layer, HALF_LOWER)
               ? usual
               : convention_tensor(other, name);
}

static bool adapter_take(const Adapter *adapter, const Tensor *tensor, size_t row_count,
                         size_t width, Error *error) {
    adapter->is_taken[tensor - adapter->checkpoint->tensors] = true;
    return tensor_check(tensor, row_count, width, error);
}

// Fills the two parts if the adapter has both halves. It passes over a matrix whose recurrent heads
// are in another order than the model's, so adapters_finish refuses that adapter.
static bool adapter_match(const Adapter *adapter, const Weights *weights, const char *name,
                          Rows rows, int width, AdapterPart *lower, AdapterPart *raise) {
    Name own = adapter_name(adapter, weights, name);
    unsigned differences = own.storage ^ weights_storage(weights, name);
    const Tensor *a = adapter_find(adapter, own, weights->layer, HALF_LOWER),
                 *b = adapter_find(adapter, own, weights->layer, HALF_RAISE);
    if (!a || !b || differences & STORED_HEADS_APART) return true;
    size_t rank = MAX(1, MIN(a->row_count, MAX_RANK));
    rows = stored_rows(rows, own.storage);
    if (!adapter_take(adapter, a, rank, (size_t)width, weights->error) ||
        !adapter_take(adapter, b, (size_t)rows.total * rows.repeat_count, rank, weights->error))
        return false;
    AdapterSettings settings = adapter->settings;
    double divisor = settings.takes_root ? sqrt((double)rank) : (double)rank;
    double scale =
        (settings.alpha ? settings.alpha / divisor : 1) * (adapter->checkpoint->adapter_scale ?: 1);
    *lower = (AdapterPart){a, ALL_ROWS((int)rank), 1};
    *raise = (AdapterPart){b, rows, (float)scale};
    if (differences & STORED_PAIRS_ADJACENT) {
        raise->head_size = weights->config->layers[weights->layer].head_size;
        raise->pairing = own.storage & STORED_PAIRS_ADJACENT ? PAIRING_HALVES : PAIRING_ADJACENT;
    }
    return true;
}

static int add_weight(Weights *weights, const AdapterPart *parts, int row_count, int width) {
    int count = weights->config->checkpoint->adapter_count;
    int first = weights_append(weights, &weights->list->adapter_parts, parts, count, sizeof *parts);
    Weight shape = {WEIGHT_MATRIX, FORMAT_F16, count * ROUND_UP(row_count, EXPERT_ROW_MULTIPLE),
                    width};
    return weights_add(weights, shape,
                       (WeightSource){.expert_count = count, .adapter_list = 1 + first});
}

Adaptation adapters_add(Adapters *adapters, const char *name, Rows rows, int width) {
    if (!adapters) return (Adaptation){0};
    Weights *weights = adapters->weights;
    AdapterPart lowers[MAX_ADAPTERS], raises[MAX_ADAPTERS];
    int rank = 0;
    for (int i = 0; weights_ok(weights) && i < weights->config->checkpoint->adapter_count; i++) {
        lowers[i] = raises[i] = (AdapterPart){0};
        if (!adapter_match(&adapters->items[i], weights, name, rows, width, &lowers[i], &raises[i]))
            adapter_blame(&adapters->items[i], weights->error);
        if (lowers[i].tensor) rank = MAX(rank, (int)lowers[i].tensor->row_count);
    }
    if (!rank || !weights_ok(weights)) return (Adaptation){0};
    rank = ROUND_UP(rank, EXPERT_ROW_MULTIPLE);
    int lower = add_weight(weights, lowers, rank, width);
    return (Adaptation){lower, add_weight(weights, raises, rows.count * rows.repeat_count, rank),
                        rank};
}

// ---- The rest ----

// `words` have '|' between them.
static bool has_word(const Tensor *tensor, const char *words) {
    for (Text rest = text_of(words); rest.size;) {
        Text word = text_take_until(&rest, '|');
        if (memmem(tensor->name.data, tensor->name.size, word.data, word.size)) return true;
    }
    return false;
}

static bool is_for_tower(const Tensor *tensor) {
    return has_word(tensor, ".vision_|.visual.|.multi_modal_|.embed_vision.");
}

bool adapter_changes_tower(const Checkpoint *adapter) {
    for (size_t i = 0; i < adapter->tensor_count; i++) {
        if (is_for_tower(&adapter->tensors[i])) return true;
    }
    return false;
}

// No text goes through the parts for pictures and sound, nor through the pooler of an encoder that
// does not score.
static bool is_for_other_part(const Tensor *tensor) {
    return is_for_tower(tensor) || has_word(tensor, ".audio_|.embed_audio.|.model.pooler.");
}

static bool adapter_check_all_taken(const Adapter *adapter, Error *error) {
    const Checkpoint *own = adapter->checkpoint;
    for (size_t i = 0; i < own->tensor_count; i++) {
        if (adapter->is_taken[i] || is_for_other_part(&own->tensors[i])) continue;
        return error_set(error, ERROR_UNSUPPORTED,
                         "the tensor %.*s is not half of a pair for a matrix of the model's "
                         "attention or dense layers",
                         TEXT_ARGS(own->tensors[i].name));
    }
    return memchr(adapter->is_taken, true, own->tensor_count) ||
           error_set(error, ERROR_INVALID, "it has no tensor for the model");
}

void adapters_finish(Adapters *adapters) {
    const Weights *weights = adapters->weights;
    for (int i = 0; weights_ok(weights) && i < weights->config->checkpoint->adapter_count; i++) {
        if (!adapter_check_all_taken(&adapters->items[i], weights->error))
            adapter_blame(&adapters->items[i], weights->error);
    }
    arena_free(&adapters->arena);
}
