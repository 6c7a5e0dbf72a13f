// Nemotron-H, Nemotron Nano 2 and Nemotron 3. Each layer has one branch: Mamba-2, attention without
// RoPE, or a feed-forward network without a gate. Experts may work in a narrower, latent space.
#include "engine/model/config/hybrid.h"
#include "engine/model/families/family.h"

enum { OWN_LATENT_WIDTH };

// clang-format off
static const Convention NEMOTRON_GGUF = {
    &LLAMA_GGUF,
    .keys = NAMES(
        {"norm_epsilon", "attention.layer_norm_epsilon|attention.layer_norm_rms_epsilon"}),
    .ignored_keys = "rope.dimension_count|rope.freq_base|rope.scaling.finetuned",
};

static const Convention NEMOTRON_FOLDER = {
    &SIGMOID_FOLDER,
    .keys = NAMES(
        {"layer_list", "layers_block_type"},
        {"layer_pattern", "layers_block_type|hybrid_override_pattern"},
        {"norm_epsilon", "layer_norm_epsilon"},
        {"attention.key_length", "head_dim|attention_head_dim"},
        {"ssm.group_count", "mamba_n_groups|n_groups"},
        {"ssm.time_step_rank", "mamba_num_heads"},
        {"ssm.head_size", "mamba_head_dim"},
        {"ssm.state_size", "ssm_state_size"},
        {"ssm.conv_kernel", "mamba_d_conv|conv_kernel"}),
    .tensors = NAMES(
        {"token_embd", "embeddings|embedding"},
        {"attn_norm", "norm"},
        {"attn_q", "mixer.q_proj"},
        {"attn_k", "mixer.k_proj"},
        {"attn_v", "mixer.v_proj"},
        {"attn_output", "mixer.o_proj"},
        MAMBA_TENSORS("mixer"),
        {"ffn_up", "mixer.up_proj"},
        {"ffn_down", "mixer.down_proj"},
        {"ffn_gate_inp", "mixer.gate"},
        {"exp_probs_b.bias", "mixer.gate.e_score_correction_bias"},
        {"ffn_latent_down", "mixer.fc1_latent_proj"},
        {"ffn_up_exps", "mixer.experts.@.up_proj|mixer.experts.up_proj"},
        {"ffn_down_exps", "mixer.experts.@.down_proj|mixer.experts.down_proj"},
        {"ffn_latent_up", "mixer.fc2_latent_proj"},
        {"ffn_up_shexp", "mixer.shared_experts.up_proj"},
        {"ffn_down_shexp", "mixer.shared_experts.down_proj"},
        {"output_norm", "norm_f"}),
    .model_prefix = "backbone.",
    .defaults = DEFAULTS(
        {"norm_epsilon", 1e-5}, {"attention.key_length", 128}, {"ssm.group_count", 8}),
    // transformers reads none of the first row in its forward pass, and it saves the settings of
    // experts even for a model without any.
    .ignored_keys =
        "rope_theta|partial_rotary_factor|norm_eps|rms_norm_eps|rescale_prenorm_residual|"
        "n_routed_experts|num_experts_per_tok|moe_intermediate_size|moe_latent_size|topk_group|"
        "routed_scaling_factor|moe_shared_expert_intermediate_size|moe_shared_expert_overlap",
};
// clang-format on

static void read_experts(const Reader *reader, ModelConfig *config) {
    read_sigmoid_mixture(reader, config);
    int width = reader_count(reader, "moe_latent_size", 0, MAX_DIMENSION / MAX_EXPERTS);
    require_multiple(reader, "latent width", width, "experts", EXPERT_ROW_MULTIPLE);
    config->own[OWN_LATENT_WIDTH] = width;
}

// In GGUF, a layer with a hidden width has no mixer.
static void read_unlisted_layers(const Reader *reader, ModelConfig *config) {
    read_layers_without_heads(reader, config, MIXER_MAMBA);
    for (int i = 0; i < config->layer_count; i++) {
        Reader own = reader_at(reader, i);
        if (reader_count(&own, "feed_forward_length", 0, MAX_DIMENSION))
            config->layers[i].mixer = MIXER_NONE;
    }
}

static void read_nemotron(const Reader *reader, ModelConfig *config) {
    const LayerType *types =
        LAYER_TYPES({"M|mamba|linear_attention", MIXER_MAMBA},
                    {"*|attention|full_attention", MIXER_ATTENTION}, {"-|mlp|E|moe", MIXER_NONE});
    bool is_listed = read_layer_types(reader, config, types);
    if (!is_listed) read_unlisted_layers(reader, config);
    require_attention(reader, config);
    read_mamba_sizes(reader, config, "mamba_hidden_act");
    read_heads(reader, config);
    Text function = json_text(reader_get(reader, "mlp_hidden_act"));
    if (function.size && !text_is(function, "relu2"))
        reader_refuse(reader, "mlp_hidden_act", function);
    config->function = FUNCTION_RELU_SQUARED;
    if (!is_listed || has_layer_type(reader, "E|moe")) read_experts(reader, config);
}

static Value mixture(Builder *b, Value x) {
    int latent_width = (int)b->config->own[OWN_LATENT_WIDTH];
    Value routes = route(b, x, 0);
    Value input = latent_width ? linear(b, x, "ffn_latent_down", latent_width) : x;
    Value sum = plain_experts(b, input, routes);
    if (latent_width) sum = linear(b, sum, "ffn_latent_up", b->config->width);
    return add(b, sum, plain_shared_expert(b, x));
}

static Value branch(Builder *b, Value x) {
    if (b->layer->mixer == MIXER_MAMBA) return mamba(b, x, b->config->norm_epsilon);
    if (b->layer->mixer == MIXER_ATTENTION) return attention(b, x);
    return has_experts(b) ? mixture(b, x) : plain_mlp(b, x);
}

static void nemotron_decoder(Builder *b) {
    Value x = embed_tokens(b);
    while (next_layer(b)) x = add(b, x, branch(b, rms_norm(b, x, "attn_norm")));
    predict(b, rms_norm(b, x, "output_norm"), (Logits){0});
}

const Architecture NEMOTRON[] = {
    {.name = "nemotron_h",
     .gguf = &NEMOTRON_GGUF,
     .folder = &NEMOTRON_FOLDER,
     .read = read_nemotron,
     .decoder = nemotron_decoder},
    {.name = "nemotron_h_moe",
     .gguf = &NEMOTRON_GGUF,
     .folder = &NEMOTRON_FOLDER,
     .read = read_nemotron,
     .decoder = nemotron_decoder},
    {0},
};
