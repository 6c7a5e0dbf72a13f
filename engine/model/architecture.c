#include "engine/model/architecture.h"

#include "base/common.h"
#include "engine/model/names.h"

#define LIKE_LLAMA .norm = NORM_RMS, .function = FUNCTION_SILU, .gated = true
#define LIKE_QWEN3                                                                                 \
    LIKE_LLAMA, .norms_heads = true, .norm_epsilon = 1e-6, .gguf_pairing = PAIRING_HALVES
#define LIKE_QWEN3_5                                                                               \
    LIKE_QWEN3, .gates_attention = true, .is_recurrent = true, .period = 4, .rotated_share = 0.25, \
                .folder_norms_lack_one = true, .folder_names = &QWEN3_5_NAMES
#define LIKE_GEMMA                                                                                 \
    .norm = NORM_RMS, .function = FUNCTION_GELU_TANH, .gated = true, .norms_heads = true,          \
    .post_norms = true, .scales_embedding = true, .windows = WINDOWS_IN_TURN, .period = 6,         \
    .windows_rotate_apart = true, .rope_base = 1e6, .norm_epsilon = 1e-6,                          \
    .gguf_pairing = PAIRING_HALVES, .folder_ties = true
#define LIKE_GEMMA4                                                                                \
    LIKE_GEMMA, .norms_values = true, .scales_layers = true, .has_dense_beside_experts = true,     \
                .heads_differ = true, .needs_rope_keys = true
#define LIKE_BERT                                                                                  \
    .norm = NORM_LAYER, .function = FUNCTION_GELU, .learned_positions = true, .is_encoder = true,  \
    .norm_epsilon = 1e-12

static const Architecture ARCHITECTURES[] = {
    {"llama", LIKE_LLAMA, .norm_epsilon = 1e-6, .gguf_pairing = PAIRING_ADJACENT,
     .folder_names = &LLAMA_NAMES},
    // In GGUF these two go as llama.
    {"mistral", LIKE_LLAMA, .windows = WINDOWS_ALL, .norm_epsilon = 1e-6,
     .gguf_pairing = PAIRING_ADJACENT, .folder_names = &MISTRAL_NAMES},
    {"mixtral", LIKE_LLAMA, .windows = WINDOWS_ALL, .rope_base = 1e6, .norm_epsilon = 1e-5,
     .gguf_pairing = PAIRING_ADJACENT, .folder_names = &MIXTURE_NAMES},
    // What GGUF calls the text part of a Mistral that also takes images.
    {"mistral3", LIKE_LLAMA, .gguf_pairing = PAIRING_ADJACENT, .folder_names = &LLAMA_NAMES},
    {"qwen2", LIKE_LLAMA, .windows = WINDOWS_LATER, .windows_need_asking = true,
     .norm_epsilon = 1e-6, .gguf_pairing = PAIRING_HALVES, .folder_names = &QWEN2_NAMES},
    {"qwen3", LIKE_QWEN3, .windows = WINDOWS_LATER, .windows_need_asking = true,
     .folder_names = &QWEN3_NAMES},
    {"qwen3moe", "qwen3_moe", LIKE_QWEN3, .windows = WINDOWS_ALL, .windows_need_asking = true,
     .folder_names = &QWEN3_MOE_NAMES},
    {"qwen35", "qwen3_5_text", LIKE_QWEN3_5},
    {"qwen35moe", "qwen3_5_moe_text", LIKE_QWEN3_5},
    {"phi3", LIKE_LLAMA, .fused_qkv = true, .fused_gate = true, .rotated_share = 1,
     .windows = WINDOWS_ALL, .norm_epsilon = 1e-5, .gguf_pairing = PAIRING_HALVES,
     .folder_names = &PHI3_NAMES},
    {"gemma3", "gemma3_text", LIKE_GEMMA, .gguf_narrow_layer_count = 62,
     .gguf_may_lack_epsilon = true, .ollama_rope_factor = 8, .folder_norms_lack_one = true,
     .folder_names = &GEMMA3_NAMES},
    {"gemma4", "gemma4_text", LIKE_GEMMA4, .folder_names = &GEMMA4_NAMES},
    {"gemma4", "gemma4_unified_text", LIKE_GEMMA4, .folder_names = &GEMMA4_UNIFIED_NAMES},
    {"gpt-oss", "gpt_oss", .norm = NORM_RMS, .function = FUNCTION_CLAMPED_GATE, .gated = true,
     .has_sinks = true, .windows = WINDOWS_IN_TURN, .period = 2, .rope_base = 150000,
     .norm_epsilon = 1e-5, .needs_rope_keys = true, .gguf_yarn_is_smooth = true,
     .gguf_pairing = PAIRING_HALVES, .folder_interleaves_experts = true,
     .folder_names = &GPT_OSS_NAMES},
    {
        .name = "gpt2",
        .norm = NORM_LAYER,
        .function = FUNCTION_GELU_TANH,
        .learned_positions = true,
        .fused_qkv = true,
        .norm_epsilon = 1e-5,
        .output_needs_floats = true,
        .folder_transposes = true,
        .folder_ties = true,
        .folder_names = &GPT2_NAMES,
    },
    // In GGUF these three go as bert.
    {"bert", LIKE_BERT, .folder_names = &BERT_NAMES},
    {"roberta", LIKE_BERT, .is_like_roberta = true, .folder_names = &ROBERTA_NAMES},
    {"xlm-roberta", LIKE_BERT, .is_like_roberta = true, .folder_names = &ROBERTA_NAMES},
};

// Models that also take images, with the type that their text part has unless it names one.
static const struct {
    const char *whole, *text_part;
} USUAL_TEXT_PARTS[] = {
    {"llava", "llama"},
    {"llava_next", "llama"},
    {"llava_next_video", "llama"},
    {"llava_onevision", "qwen2"},
    {"vipllava", "llama"},
    {"idefics2", "mistral"},
    {"idefics3", "llama"},
    {"smolvlm", "llama"},
    {"internvl", "qwen2"},
    {"mistral3", "mistral"},
    {"gemma3", "gemma3_text"},
    {"gemma4", "gemma4_text"},
    {"gemma4_unified", "gemma4_unified_text"},
    {"qwen3_5", "qwen3_5_text"},
    {"qwen3_5_moe", "qwen3_5_moe_text"},
};

const Json *architecture_text_part(const Checkpoint *checkpoint) {
    const Json *whole = checkpoint->metadata;
    const Json *part = json_get(whole, "text_config") ?: json_get(whole, "llm_config");
    return json_is(part, JSON_OBJECT) && part->count ? part : whole;
}

static Text find_name(const Checkpoint *checkpoint, const char *key) {
    const Json *stated = json_get(architecture_text_part(checkpoint), key);
    if (stated) return json_text(stated);
    Text whole = json_text(json_get(checkpoint->metadata, key));
    for (size_t i = 0; i < COUNT_OF(USUAL_TEXT_PARTS); i++) {
        if (text_is(whole, USUAL_TEXT_PARTS[i].whole))
            return text_of(USUAL_TEXT_PARTS[i].text_part);
    }
    return whole;
}

const Architecture *architecture_find(const Checkpoint *checkpoint, Error *error) {
    const char *key = checkpoint->kind == CHECKPOINT_GGUF ? "general.architecture" : "model_type";
    Text name = find_name(checkpoint, key);
    if (!name.size) {
        error_set(error, ERROR_INVALID, "the model does not name its architecture in %s", key);
        return NULL;
    }
    for (size_t i = 0; i < COUNT_OF(ARCHITECTURES); i++) {
        const Architecture *row = &ARCHITECTURES[i];
        if (text_is(name, row->name) || text_is(name, row->folder_name ?: row->name)) return row;
    }
    Buffer known = {0};
    for (size_t i = 0; i < COUNT_OF(ARCHITECTURES); i++) {
        if (i && !strcmp(ARCHITECTURES[i].name, ARCHITECTURES[i - 1].name)) continue;
        buffer_printf(&known, "%s%s", i ? ", " : "", ARCHITECTURES[i].name);
    }
    error_set(error, ERROR_UNSUPPORTED,
              "the architecture \"%.*s\" is not supported; pagoda runs %s", TEXT_ARGS(name),
              buffer_text(&known).data);
    buffer_free(&known);
    return NULL;
}
