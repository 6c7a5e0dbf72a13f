// GLM-4.5 to 4.7, and Air: experts that are routed by sigmoids, beside a shared one. Half of each
// head rotates, and all but Air norm their heads.
#include "engine/model/families/family.h"

enum { OWN_MAY_NORM_HEADS };

// clang-format off
// Only its tensors tell whether it norms its heads.
static const Convention GLM_GGUF = {
    &ANY_GGUF,
    .tensors = NAMES({"ffn_norm", "post_attention_norm"}),
    .defaults = DEFAULTS({"use_qk_norm", true}, {"expert_weights_norm", false}),
};

static const Convention GLM_FOLDER = {
    &SIGMOID_FOLDER,
    .defaults = DEFAULTS({"norm_epsilon", 1e-5}),
};
// clang-format on

static void read_glm(const Reader *reader, ModelConfig *config) {
    read_heads(reader, config);
    config->own[OWN_MAY_NORM_HEADS] = reader_flag(reader, "use_qk_norm", false);
    if (config->own[OWN_MAY_NORM_HEADS]) check_head_norms(reader, config);
    read_function(reader, config, FUNCTION_SILU);
    read_sigmoid_mixture(reader, config);
    read_rope(reader, config, (Rope){.rotated_share = 0.5});
}

static Value glm_layer(Builder *b, Value x) {
    Qkv qkv = project_qkv(b, rms_norm(b, x, "attn_norm"));
    if (b->config->own[OWN_MAY_NORM_HEADS] && has_tensor(b, "attn_q_norm"))
        qkv = norm_queries_and_keys(b, qkv);
    x = add(b, x, attention_of(b, qkv));
    return add(b, x, feed_forward_with_shared(b, rms_norm(b, x, "ffn_norm")));
}

static void glm_decoder(Builder *b) {
    Value x = embed_tokens(b);
    while (next_layer(b)) x = glm_layer(b, x);
    predict(b, rms_norm(b, x, "output_norm"), (Logits){0});
}

const Architecture GLM[] = {
    {.name = "glm4moe",
     .other_name = "glm4_moe",
     .gguf = &GLM_GGUF,
     .folder = &GLM_FOLDER,
     .read = read_glm,
     .decoder = glm_decoder,
     .layer = glm_layer},
    {0},
};
