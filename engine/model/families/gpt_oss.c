// gpt-oss: experts with a clamped gate, a window in every other layer, and attention sinks.
#include "engine/model/families/family.h"

// clang-format off
static const Convention GPT_OSS_GGUF = {
    &ANY_GGUF,
    .tensors = NAMES(
        {"ffn_norm", "post_attention_norm"},
        {"ffn_gate_up_exps", .storage = STORED_INTERLEAVED}),
    .defaults = DEFAULTS({"rope.scaling.yarn_truncate", false}),
};

static const Convention GPT_OSS_FOLDER = {
    &MIXTURE_FOLDER,
    .tensors = NAMES(
        {"attn_sinks", "self_attn.sinks"},
        {"ffn_gate_up_exps", .storage = STORED_TRANSPOSED | STORED_INTERLEAVED},
        {"ffn_down_exps", .storage = STORED_TRANSPOSED}),
    .defaults = DEFAULTS({"attention.sliding_window", 128}, {"norm_epsilon", 1e-5}),
};
// clang-format on

// A folder's hidden_act names a function that the model does not use.
static void read_gpt_oss(const Reader *reader, ModelConfig *config) {
    enum { USUAL_LIMIT = 7, ROPE_BASE = 150000 };
    read_windows(reader, config, (FullLayers){.period = 2});
    read_heads(reader, config);
    config->function = FUNCTION_CLAMPED_GATE;
    config->function_limit = (float)reader_positive(reader, "swiglu_limit", USUAL_LIMIT);
    if ((float)reader_positive(reader, "swiglu_alpha", CLAMPED_GATE_SLOPE) != CLAMPED_GATE_SLOPE)
        reader_refuse(reader, "setting", TEXT("swiglu_alpha"));
    read_mixture(reader, config);
    // It has no dense layers, so a count that is 0 or missing is refused.
    if (!config->mixture.count) reader_size(reader, "expert_count", READER_REQUIRED, MAX_EXPERTS);
    read_rope(reader, config, (Rope){ROPE_BASE, .needs_parameters = true, .assumes_yarn = true});
}

static void gpt_oss_decoder(Builder *b) {
    Value x = embed_tokens(b);
    while (next_layer(b)) {
        Qkv qkv = project_stored_qkv(b, rms_norm(b, x, "attn_norm"));
        int sinks = weights_vector(b->weights, "attn_sinks", b->layer->head_count);
        Value mixed = attend(b, qkv, (AttentionOp){.sinks = sinks});
        x = add(b, x, linear(b, mixed, "attn_output", b->config->width));
        Value normed = rms_norm(b, x, "ffn_norm");
        x = add(b, x, experts(b, normed, route(b, normed, 0)));
    }
    predict(b, rms_norm(b, x, "output_norm"), (Logits){0});
}

const Architecture GPT_OSS[] = {
    {.name = "gpt-oss",
     .other_name = "gpt_oss",
     .gguf = &GPT_OSS_GGUF,
     .folder = &GPT_OSS_FOLDER,
     .read = read_gpt_oss,
     .decoder = gpt_oss_decoder},
    {0},
};
