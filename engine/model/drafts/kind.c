#include "engine/model/drafts/kind.h"

#include <stdlib.h>

#include "engine/model/config/file_kinds.h"

// What follows `part` in a name, or NULL.
static const char *name_after(Text name, const char *part) {
    const char *found = memmem(name.data, name.size, part, strlen(part));
    return found ? found + strlen(part) : NULL;
}

// -1 for a tensor outside of the layers.
static long layer_number(Text name) {
    const char *digits = name_after(name, "blk.") ?: name_after(name, "layers.");
    return digits ? strtol(digits, NULL, 10) : -1;
}

int mtp_layer_number(const Checkpoint *checkpoint) {
    long first = MAX_LAYERS + 1;
    for (size_t i = 0; i < checkpoint->tensor_count; i++) {
        Text name = checkpoint->tensors[i].name;
        if (checkpoint->kind == CHECKPOINT_FOLDER && name_after(name, "mtp.fc.weight"))
            return 0; // Qwen counts these layers apart
        if (name_after(name, ".eh_proj.weight") && layer_number(name) >= 0)
            first = MIN(first, layer_number(name));
    }
    return first > MAX_LAYERS ? -1 : (int)first;
}

static bool is_only_mtp(const Checkpoint *checkpoint) {
    if (mtp_layer_number(checkpoint) < 0) return false;
    bool has_first_layer = false;
    for (size_t i = 0; i < checkpoint->tensor_count; i++) {
        Text name = checkpoint->tensors[i].name;
        if (layer_number(name) != 0 || name_after(name, "mtp")) continue;
        if (name_after(name, ".eh_proj.")) return true; // it was renumbered when it was taken out
        has_first_layer = true;
    }
    return !has_first_layer;
}

// Many such folders call themselves a Llama.
static bool is_eagle3_folder(const Checkpoint *checkpoint) {
    const Json *settings = checkpoint->metadata, *classes = json_get(settings, "architectures");
    const Json *method = json_get(settings, "speculators_model_type");
    if (method) return text_is(json_text(method), "eagle3");
    return (json_is(classes, JSON_ARRAY) && classes->count &&
            name_after(json_text(classes->items), "Eagle3")) ||
           checkpoint_find(checkpoint, "midlayer.hidden_norm.weight") ||
           checkpoint_find(checkpoint, "layers.0.hidden_norm.weight");
}

bool model_type_is_assistant(Text model_type) {
    return text_is_listed(model_type, "gemma4_assistant|gemma4_unified_assistant", '|');
}

DraftKind drafter_kind(const Checkpoint *checkpoint) {
    Text name = json_text(json_get(checkpoint->metadata, file_kind(checkpoint)->architecture_key));
    if (checkpoint->kind == CHECKPOINT_GGUF) {
        if (text_is(name, "gemma4-assistant")) return DRAFT_ASSISTANT;
        if (text_is(name, "eagle3")) return DRAFT_EAGLE3;
    } else {
        if (model_type_is_assistant(name)) return DRAFT_ASSISTANT;
        if (is_eagle3_folder(checkpoint)) return DRAFT_EAGLE3;
    }
    return is_only_mtp(checkpoint) ? DRAFT_MTP : DRAFT_MODEL;
}

bool refuse_head_as_model(const Checkpoint *checkpoint, Error *error) {
    DraftKind kind = drafter_kind(checkpoint);
    return kind == DRAFT_MODEL ||
           error_set(error, ERROR_INVALID,
                     "it is a draft head (%s), and not a model: give it to -md, beside its model",
                     draft_kind_name(kind));
}
