#include "engine/model/architecture.h"

#include "base/common.h"

const Names GGUF_NAMES = {
    .keys = {[KEY_LAYER_COUNT] = "block_count",
             [KEY_WIDTH] = "embedding_length",
             [KEY_HIDDEN_WIDTH] = "feed_forward_length",
             [KEY_HEAD_COUNT] = "attention.head_count",
             [KEY_KV_HEAD_COUNT] = "attention.head_count_kv",
             [KEY_HEAD_SIZE] = "attention.key_length",
             [KEY_CONTEXT_SIZE] = "context_length",
             [KEY_WINDOW] = "attention.sliding_window"},
    .tensors = {[ROLE_EMBEDDING] = "token_embd",
                [ROLE_POSITIONS] = "position_embd",
                [ROLE_ATTENTION_NORM] = "blk.#.attn_norm",
                [ROLE_QUERY] = "blk.#.attn_q",
                [ROLE_KEY] = "blk.#.attn_k",
                [ROLE_VALUE] = "blk.#.attn_v",
                [ROLE_QUERY_KEY_VALUE] = "blk.#.attn_qkv",
                [ROLE_QUERY_NORM] = "blk.#.attn_q_norm",
                [ROLE_KEY_NORM] = "blk.#.attn_k_norm",
                [ROLE_ATTENTION_POST_NORM] = "blk.#.post_attention_norm",
                [ROLE_FEED_FORWARD_POST_NORM] = "blk.#.post_ffw_norm",
                [ROLE_ATTENTION_OUTPUT] = "blk.#.attn_output",
                [ROLE_FEED_FORWARD_NORM] = "blk.#.ffn_norm",
                [ROLE_GATE] = "blk.#.ffn_gate",
                [ROLE_UP] = "blk.#.ffn_up",
                [ROLE_DOWN] = "blk.#.ffn_down",
                [ROLE_OUTPUT_NORM] = "output_norm",
                [ROLE_OUTPUT] = "output"},
    .optional_prefix = "",
};

// What most folders have in common.
#define USUAL_KEYS                                                                                 \
    [KEY_LAYER_COUNT] = "num_hidden_layers", [KEY_WIDTH] = "hidden_size",                          \
    [KEY_HIDDEN_WIDTH] = "intermediate_size", [KEY_HEAD_COUNT] = "num_attention_heads",            \
    [KEY_KV_HEAD_COUNT] = "num_key_value_heads", [KEY_HEAD_SIZE] = "head_dim",                     \
    [KEY_CONTEXT_SIZE] = "max_position_embeddings", [KEY_NORM_EPSILON] = "rms_norm_eps",           \
    [KEY_WINDOW] = "sliding_window"
#define USUAL_TENSORS                                                                              \
    [ROLE_EMBEDDING] = "embed_tokens", [ROLE_ATTENTION_NORM] = "layers.#.input_layernorm",         \
    [ROLE_QUERY] = "layers.#.self_attn.q_proj", [ROLE_KEY] = "layers.#.self_attn.k_proj",          \
    [ROLE_VALUE] = "layers.#.self_attn.v_proj",                                                    \
    [ROLE_QUERY_KEY_VALUE] = "layers.#.self_attn.qkv_proj",                                        \
    [ROLE_QUERY_NORM] = "layers.#.self_attn.q_norm",                                               \
    [ROLE_KEY_NORM] = "layers.#.self_attn.k_norm",                                                 \
    [ROLE_ATTENTION_OUTPUT] = "layers.#.self_attn.o_proj", [ROLE_GATE] = "layers.#.mlp.gate_proj", \
    [ROLE_DOWN] = "layers.#.mlp.down_proj", [ROLE_OUTPUT_NORM] = "norm", [ROLE_OUTPUT] = "lm_head"

static const Names LLAMA_NAMES = {
    .keys = {USUAL_KEYS, [KEY_FUNCTION] = "hidden_act"},
    .tensors = {USUAL_TENSORS, [ROLE_FEED_FORWARD_NORM] = "layers.#.post_attention_layernorm",
                [ROLE_UP] = "layers.#.mlp.up_proj"},
    .optional_prefix = "model.",
};

static const Names PHI3_NAMES = {
    .keys = {USUAL_KEYS, [KEY_FUNCTION] = "hidden_act"},
    .tensors = {USUAL_TENSORS, [ROLE_FEED_FORWARD_NORM] = "layers.#.post_attention_layernorm",
                [ROLE_UP] = "layers.#.mlp.gate_up_proj"},
    .optional_prefix = "model.",
};

static const Names GEMMA3_NAMES = {
    .keys = {USUAL_KEYS, [KEY_FUNCTION] = "hidden_activation",
             [KEY_QUERY_SIZE] = "query_pre_attn_scalar"},
    .tensors = {USUAL_TENSORS, [ROLE_ATTENTION_POST_NORM] = "layers.#.post_attention_layernorm",
                [ROLE_FEED_FORWARD_NORM] = "layers.#.pre_feedforward_layernorm",
                [ROLE_UP] = "layers.#.mlp.up_proj",
                [ROLE_FEED_FORWARD_POST_NORM] = "layers.#.post_feedforward_layernorm"},
    .optional_prefix = "model.",
    .defaults = {[KEY_HEAD_COUNT] = 8,
                 [KEY_KV_HEAD_COUNT] = 4,
                 [KEY_HEAD_SIZE] = 256,
                 [KEY_CONTEXT_SIZE] = 131072,
                 [KEY_WINDOW] = 4096,
                 [KEY_QUERY_SIZE] = 256},
};

static const Names GPT2_NAMES = {
    .keys = {[KEY_LAYER_COUNT] = "n_layer",
             [KEY_WIDTH] = "n_embd",
             [KEY_HIDDEN_WIDTH] = "n_inner",
             [KEY_HEAD_COUNT] = "n_head",
             [KEY_CONTEXT_SIZE] = "n_positions",
             [KEY_NORM_EPSILON] = "layer_norm_epsilon",
             [KEY_FUNCTION] = "activation_function"},
    .tensors = {[ROLE_EMBEDDING] = "wte",
                [ROLE_POSITIONS] = "wpe",
                [ROLE_ATTENTION_NORM] = "h.#.ln_1",
                [ROLE_QUERY_KEY_VALUE] = "h.#.attn.c_attn",
                [ROLE_ATTENTION_OUTPUT] = "h.#.attn.c_proj",
                [ROLE_FEED_FORWARD_NORM] = "h.#.ln_2",
                [ROLE_UP] = "h.#.mlp.c_fc",
                [ROLE_DOWN] = "h.#.mlp.c_proj",
                [ROLE_OUTPUT_NORM] = "ln_f",
                [ROLE_OUTPUT] = "lm_head"},
    .optional_prefix = "transformer.",
};

#define LIKE_LLAMA .norm = NORM_RMS, .function = FUNCTION_SILU, .gated = true

static const Architecture ARCHITECTURES[] = {
    {"llama", LIKE_LLAMA, .norm_epsilon = 1e-6, .gguf_pairing = PAIRING_ADJACENT,
     .folder_names = &LLAMA_NAMES},
    // In GGUF it goes as llama.
    {"mistral", LIKE_LLAMA, .windows = WINDOWS_ALL, .norm_epsilon = 1e-6,
     .gguf_pairing = PAIRING_ADJACENT, .folder_names = &LLAMA_NAMES},
    {"qwen2", LIKE_LLAMA, .windows = WINDOWS_IF_ASKED, .norm_epsilon = 1e-6,
     .gguf_pairing = PAIRING_HALVES, .folder_names = &LLAMA_NAMES},
    {"qwen3", LIKE_LLAMA, .norms_heads = true, .windows = WINDOWS_IF_ASKED, .norm_epsilon = 1e-6,
     .gguf_pairing = PAIRING_HALVES, .folder_names = &LLAMA_NAMES},
    {"phi3", LIKE_LLAMA, .fused_qkv = true, .fused_gate = true, .rotates_part = true,
     .windows = WINDOWS_ALL, .norm_epsilon = 1e-5, .gguf_pairing = PAIRING_HALVES,
     .folder_names = &PHI3_NAMES},
    {
        .name = "gemma3",
        .folder_name = "gemma3_text",
        .norm = NORM_RMS,
        .function = FUNCTION_GELU_TANH,
        .gated = true,
        .norms_heads = true,
        .post_norms = true,
        .scales_embedding = true,
        .windows = WINDOWS_IN_TURN,
        .windows_rotate_apart = true,
        .rope_base = 1e6,
        .norm_epsilon = 1e-6,
        .gguf_pairing = PAIRING_HALVES,
        .folder_ties = true,
        .folder_norms_lack_one = true,
        .folder_names = &GEMMA3_NAMES,
    },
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
};

const Json *architecture_text_part(const Checkpoint *checkpoint) {
    const Json *part = json_get(checkpoint->metadata, "text_config");
    return json_get(part, "model_type") ? part : checkpoint->metadata;
}

const Architecture *architecture_find(const Checkpoint *checkpoint, Error *error) {
    const char *key = checkpoint->kind == CHECKPOINT_GGUF ? "general.architecture" : "model_type";
    Text name = json_text(json_get(architecture_text_part(checkpoint), key));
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
        buffer_printf(&known, "%s%s", i ? ", " : "", ARCHITECTURES[i].name);
    }
    error_set(error, ERROR_UNSUPPORTED,
              "the architecture \"%.*s\" is not supported; pagoda runs %s", TEXT_ARGS(name),
              buffer_text(&known).data);
    buffer_free(&known);
    return NULL;
}
