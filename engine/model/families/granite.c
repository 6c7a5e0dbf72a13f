// Granite 3 and 4: Llama, with factors on the embedding, the scores, each branch and the logits.
// Some have experts, perhaps with a shared one, and most layers of the hybrids have Mamba-2.
//
// A layer computes x += m * branch(norm(x)), and no op both scales and adds. So the residual here
// is x / m, to which the branches add as they are. A norm of x / m equals that of x, once its
// epsilon is divided by m².
#include "engine/model/config/hybrid.h"
#include "engine/model/families/family.h"

enum { OWN_EMBEDDING_FACTOR, OWN_LOGIT_FACTOR, OWN_STATED_EPSILON };

// clang-format off
// The converter calls a hybrid without Mamba layers granite, and still writes the sizes of those.
static const Convention GRANITE_GGUF = {
    &LLAMA_GGUF,
    .ignored_keys =
        "ssm.conv_kernel|ssm.state_size|ssm.group_count|ssm.inner_size|ssm.time_step_rank",
};

static const Convention GRANITE_FOLDER = {
    &MIXTURE_FOLDER,
    .keys = NAMES(
        {"embedding_scale", "embedding_multiplier"},
        {"residual_scale", "residual_multiplier"},
        {"attention.scale", "attention_multiplier"},
        {"logit_scale", "logits_scaling"}),
    .defaults = DEFAULTS({"attention.scale", 1}),
    .part_defaults = DEFAULTS(SIZES(32, 4096, 11008, 32, 2048)),
};

static const Convention EXPERTS_FOLDER = {
    &GRANITE_FOLDER,
    .tensors = NAMES(
        {"ffn_gate_inp", "block_sparse_moe.router.layer|block_sparse_moe.router"},
        {"ffn_gate_up_exps", "block_sparse_moe.input_linear|block_sparse_moe.experts.gate_up_proj"},
        {"ffn_down_exps", "block_sparse_moe.output_linear|block_sparse_moe.experts.down_proj"},
        {"ffn_gate_shexp", "shared_mlp.input_linear", STORED_FIRST_HALF},
        {"ffn_up_shexp", "shared_mlp.input_linear", STORED_SECOND_HALF},
        {"ffn_down_shexp", "shared_mlp.output_linear"}),
};

// Without other experts, the shared one is the dense network.
static const Convention HYBRID_FOLDER = {
    &EXPERTS_FOLDER,
    .keys = NAMES(
        {"feed_forward_length", "shared_intermediate_size"},
        {"layer_pattern", "layer_types|layers_block_type"},
        {"ssm.group_count", "mamba_n_groups"},
        {"ssm.time_step_rank", "mamba_n_heads"},
        {"ssm.head_size", "mamba_d_head"},
        {"ssm.state_size", "mamba_d_state"},
        {"ssm.conv_kernel", "mamba_d_conv"}),
    .tensors = NAMES(
        MAMBA_TENSORS("mamba"),
        {"ffn_gate", "shared_mlp.input_linear", STORED_FIRST_HALF},
        {"ffn_up", "shared_mlp.input_linear", STORED_SECOND_HALF},
        {"ffn_down", "shared_mlp.output_linear"}),
    .defaults = DEFAULTS({"feed_forward_length", 1024}),
    .ignored_keys = "normalization_function", // transformers has no other norm
};
// clang-format on

static void read_layers(const Reader *reader, ModelConfig *config, bool rotates) {
    require_attention(reader, config);
    read_mamba_sizes(reader, config, "hidden_act");
    read_heads(reader, config);
    read_function(reader, config, FUNCTION_SILU);
    read_mixture(reader, config);
    read_rope(reader, config, (Rope){0});
    float score_scale = (float)reader_positive(reader, "attention.scale", 0);
    FOR_EACH_LAYER (layer, config) {
        layer->score_scale = score_scale;
        if (!rotates) layer->rotation = NULL;
    }
}

static void read_factors(const Reader *reader, ModelConfig *config) {
    double branch_factor = reader_positive(reader, "residual_scale", 1);
    config->residual_factor = branch_factor == 1 ? 0 : (float)branch_factor;
    config->own[OWN_STATED_EPSILON] = config->norm_epsilon;
    config->norm_epsilon = (float)(config->norm_epsilon / (branch_factor * branch_factor));
    config->own[OWN_EMBEDDING_FACTOR] =
        reader_positive(reader, "embedding_scale", 1) / branch_factor;
    config->own[OWN_LOGIT_FACTOR] = 1 / reader_positive(reader, "logit_scale", 1);
}

static void read_granite(const Reader *reader, ModelConfig *config) {
    read_layers_without_heads(reader, config, MIXER_MAMBA);
    // Granite's GGUF files use this key as the switch for RoPE.
    read_layers(reader, config, reader_flag(reader, "rope.scaling.finetuned", true));
    read_factors(reader, config);
}

static void read_hybrid_folder(const Reader *reader, ModelConfig *config) {
    const LayerType *types = LAYER_TYPES({"attention|full_attention", MIXER_ATTENTION},
                                         {"mamba|linear_attention", MIXER_MAMBA});
    if (!read_layer_types(reader, config, types)) {
        FOR_EACH_LAYER (layer, config) layer->mixer = MIXER_MAMBA;
    }
    Text positions = json_text(reader_get(reader, "position_embedding_type"));
    read_layers(reader, config, text_is(positions, "rope"));
    read_factors(reader, config);
}

// The norm inside Mamba is not one of the residual, so it keeps its epsilon.
static Value mix(Builder *b, Value x) {
    if (b->layer->mixer == MIXER_ATTENTION) return attention(b, x);
    return mamba(b, x, (float)b->config->own[OWN_STATED_EPSILON]);
}

static void granite_decoder(Builder *b) {
    Value x = scale(b, embed_tokens(b), b->config->own[OWN_EMBEDDING_FACTOR]);
    while (next_layer(b)) {
        x = add(b, x, mix(b, rms_norm(b, x, "attn_norm")));
        Value normed = rms_norm(b, x, "ffn_norm");
        x = add(b, x, (has_experts(b) ? feed_forward_with_shared : gated_mlp)(b, normed));
    }
    predict(b, rms_norm(b, x, "output_norm"), (Logits){.factor = b->config->own[OWN_LOGIT_FACTOR]});
}

const Architecture GRANITE[] = {
    {.name = "granite",
     .gguf = &GRANITE_GGUF,
     .folder = &GRANITE_FOLDER,
     .other_folder = &HYBRID_FOLDER,
     .read = read_granite,
     .decoder = granite_decoder},
    {.name = "granitemoe",
     .other_name = "granitemoeshared",
     .gguf = &GRANITE_GGUF,
     .folder = &EXPERTS_FOLDER,
     .read = read_granite,
     .decoder = granite_decoder},
    {.name = "granitehybrid",
     .gguf = &GRANITE_GGUF,
     .folder = &HYBRID_FOLDER,
     .read = read_granite,
     .decoder = granite_decoder},
    {.name = "granitemoehybrid",
     .gguf = &GRANITE_GGUF,
     .folder = &HYBRID_FOLDER,
     .read = read_hybrid_folder,
     .decoder = granite_decoder},
    {0},
};
