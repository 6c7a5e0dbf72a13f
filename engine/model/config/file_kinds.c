#include "engine/model/config/file_kinds.h"

// A GGUF file with tied matrices just leaves the output matrix out.
static void read_gguf_tying(const Reader *whole, const Reader *text_part, ModelConfig *config) {
    (void)whole, (void)text_part;
    config->may_tie = true;
}

// A model that also takes images may say one thing, and its text part another.
static void read_folder_tying(const Reader *whole, const Reader *text_part, ModelConfig *config) {
    const char *key = "tie_word_embeddings";
    const Json *outer = reader_get(whole, key), *inner = reader_get(text_part, key) ?: outer;
    config->is_tied =
        inner ? json_true(inner) && json_true(outer ?: inner) : reader_flag(text_part, key, false);
    config->may_tie = json_true(inner) || json_true(outer);
}

static const FileKind FILE_KINDS[] = {
    [CHECKPOINT_GGUF] = {.architecture_key = "general.architecture",
                         .prefixes_keys = true,
                         .read_tying = read_gguf_tying,
                         .read_rotations = rotation_read_gguf,
                         .read_pooling = readout_read_gguf,
                         .read_adapter = adapter_settings_read_gguf,
                         .adapter_start = "",
                         .adapter_endings = {".weight.lora_a", ".weight.lora_b"}},
    [CHECKPOINT_FOLDER] = {.architecture_key = "model_type",
                           .read_tying = read_folder_tying,
                           .read_rotations = rotation_read_folder,
                           .read_pooling = readout_read_folder,
                           .read_adapter = adapter_settings_read_folder,
                           .adapter_start = "base_model.model.",
                           .adapter_endings = {".lora_A.weight", ".lora_B.weight"}},
};

const FileKind *file_kind(const Checkpoint *checkpoint) {
    return &FILE_KINDS[checkpoint->kind == CHECKPOINT_GGUF ? CHECKPOINT_GGUF : CHECKPOINT_FOLDER];
}

const Convention *file_convention(const Checkpoint *checkpoint, const Architecture *architecture) {
    return checkpoint->kind == CHECKPOINT_GGUF ? architecture->gguf : architecture->folder;
}
