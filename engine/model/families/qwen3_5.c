// Qwen3.5: most layers have the gated delta rule, and the others attention with a gate. Its
// mixtures have one more expert, which every token takes. Qwen3-Next only stores it differently.
#include "engine/model/families/family.h"

// clang-format off
static const Convention NEXT_GGUF = {
    &ANY_GGUF,
    .tensors = NAMES({"ffn_norm", "post_attention_norm|ffn_norm"}, {"ssm_dt", "ssm_dt.bias|ssm_dt"}),
    .ignored_keys = "ssm.inner_size",
};

static const Convention QWEN3_5_GGUF = {
    &NEXT_GGUF,
    .tensors =
        NAMES({"attn_qkv|attn_gate|ssm_alpha|ssm_beta|ssm_out", .storage = STORED_HEADS_APART}),
};

static const Convention QWEN3_5_FOLDER = {
    &MIXTURE_FOLDER,
    .keys = NAMES(
        {"layer_pattern", "layer_types|full_attention_interval"},
        {"ssm.group_count", "linear_num_key_heads"},
        {"ssm.time_step_rank", "linear_num_value_heads"},
        {"ssm.state_size", "linear_key_head_dim"},
        {"ssm.conv_kernel", "linear_conv_kernel_dim"}),
    .tensors = NAMES(
        {"attn_norm|attn_q_norm|attn_k_norm|ffn_norm|output_norm", .storage = STORED_LESS_ONE},
        {"attn_qkv", "linear_attn.in_proj_qkv"},
        {"attn_gate", "linear_attn.in_proj_z"},
        {"ssm_alpha", "linear_attn.in_proj_a"},
        {"ssm_beta", "linear_attn.in_proj_b"},
        {"ssm_conv1d", "linear_attn.conv1d"},
        {"ssm_a", "linear_attn.A_log", STORED_AS_LOGARITHM},
        {"ssm_dt", "linear_attn.dt_bias"},
        {"ssm_norm", "linear_attn.norm"},
        {"ssm_out", "linear_attn.out_proj"},
        {"ffn_gate_inp_shexp", "mlp.shared_expert_gate"},
        {"ffn_gate_shexp", "mlp.shared_expert.gate_proj"},
        {"ffn_up_shexp", "mlp.shared_expert.up_proj"},
        {"ffn_down_shexp", "mlp.shared_expert.down_proj"}),
    .defaults = DEFAULTS({"attention.key_length", 256}),
};

static const Convention NEXT_FOLDER = {
    &QWEN3_5_FOLDER,
    .keys = NAMES({"expert_weights_norm", "norm_topk_prob"}),
    .tensors = NAMES({"ssm_in", "linear_attn.in_proj_qkvz"}, {"ssm_ba", "linear_attn.in_proj_ba"}),
};

static const Convention MTP_FOLDER = {
    &QWEN3_5_FOLDER,
    .tensors = NAMES(
        {"nextn.enorm", "/mtp.pre_fc_norm_embedding", STORED_LESS_ONE},
        {"nextn.hnorm", "/mtp.pre_fc_norm_hidden", STORED_LESS_ONE},
        {"nextn.eh_proj", "/mtp.fc"},
        {"nextn.shared_head_norm", "/mtp.norm", STORED_LESS_ONE}),
    .layer_prefix = "mtp.layers.",
};
// clang-format on

static void read_qwen3_5(const Reader *reader, ModelConfig *config) {
    read_delta_layers(reader, config, (FullLayers){.period = 4});
    read_heads(reader, config);
    check_head_norms(reader, config);
    read_function(reader, config, FUNCTION_SILU);
    if (config->function != FUNCTION_SILU) // the convolution would take it too
        reader_refuse(reader, "hidden_act", json_text(reader_get(reader, "activation")));
    read_mixture(reader, config);
    read_rope(reader, config, (Rope){.rotated_share = 0.25});
}

// Ollama's files say whether they have Qwen3.5's order of heads.
static void read_next(const Reader *reader, ModelConfig *config) {
    if (reader_flag(reader, "ssm.v_head_reordered", false))
        reader_refuse(reader, "setting", TEXT("ssm.v_head_reordered"));
    read_qwen3_5(reader, config);
}

// The matrix of the queries has each head's rows, and then those of a gate for its output.
static Value gated_attention(Builder *b, Value x) {
    int size = b->layer->head_size, count = b->layer->head_count;
    Qkv qkv = {linear_with(b, x, "attn_q", (Rows){0, size, 2 * size, count}, PRECISION_USUAL)};
    qkv.keys = linear(b, x, "attn_k", kv_width(b));
    qkv.values = linear(b, x, "attn_v", kv_width(b));
    Value mixed = attend(b, norm_queries_and_keys(b, qkv), (AttentionOp){0});
    Value gate = linear_with(b, x, "attn_q", (Rows){size, size, 2 * size, count}, PRECISION_USUAL);
    mixed = multiply(b, mixed, activate(b, gate, FUNCTION_SIGMOID, 0), 0);
    return linear(b, mixed, "attn_output", b->config->width);
}

static Value qwen3_5_layer(Builder *b, Value x) {
    Value normed = rms_norm(b, x, "attn_norm");
    x = add(b, x, (b->layer->mixer == MIXER_DELTA ? gated_delta : gated_attention)(b, normed));
    return add(b, x, feed_forward_with_shared(b, rms_norm(b, x, "ffn_norm")));
}

static void qwen3_5_decoder(Builder *b) {
    Value x = take_pictures(b, embed_tokens(b));
    while (next_layer(b)) x = take_pictures(b, qwen3_5_layer(b, x));
    predict(b, rms_norm(b, x, "output_norm"), (Logits){0});
}

#define SHARED_FIELDS .decoder = qwen3_5_decoder, .layer = qwen3_5_layer, .mtp_folder = &MTP_FOLDER

const Architecture QWEN3_5[] = {
    {.name = "qwen35",
     .other_name = "qwen3_5_text",
     .text_part_of = "qwen3_5",
     .gguf = &QWEN3_5_GGUF,
     .folder = &QWEN3_5_FOLDER,
     .read = read_qwen3_5,
     SHARED_FIELDS},
    {.name = "qwen35moe",
     .other_name = "qwen3_5_moe_text",
     .text_part_of = "qwen3_5_moe",
     .gguf = &QWEN3_5_GGUF,
     .folder = &QWEN3_5_FOLDER,
     .read = read_qwen3_5,
     SHARED_FIELDS},
    {.name = "qwen3next",
     .other_name = "qwen3_next",
     .gguf = &NEXT_GGUF,
     .folder = &NEXT_FOLDER,
     .read = read_next,
     SHARED_FIELDS},
    {0},
};
