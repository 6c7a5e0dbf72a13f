// Granite 3 and 4: Llama, with factors on the embedding, the scores, each branch and the logits.
//
// A layer computes x += m * branch(norm(x)), and no op both scales and adds. So the residual here
// is x / m, to which the branches add as they are. A norm of x / m equals that of x, once its
// epsilon is divided by m².
#include "engine/model/families/family.h"

enum { OWN_EMBEDDING_FACTOR, OWN_LOGIT_FACTOR };

// clang-format off
// The converter calls a hybrid without Mamba layers granite, and still writes the sizes of those.
static const Convention GRANITE_GGUF = {
    &LLAMA_GGUF,
    .ignored_keys =
        "ssm.conv_kernel|ssm.state_size|ssm.group_count|ssm.inner_size|ssm.time_step_rank",
};

static const Convention GRANITE_FOLDER = {
    &USUAL_FOLDER,
    .keys = NAMES(
        {"embedding_scale", "embedding_multiplier"},
        {"residual_scale", "residual_multiplier"},
        {"attention.scale", "attention_multiplier"},
        {"logit_scale", "logits_scaling"}),
    .defaults = DEFAULTS({"attention.scale", 1}),
    .part_defaults = DEFAULTS(SIZES(32, 4096, 11008, 32, 2048)),
};

static const Convention HYBRID_FOLDER = {
    &GRANITE_FOLDER,
    .keys = NAMES({"feed_forward_length", "shared_intermediate_size"}),
    .tensors = NAMES(
        {"ffn_gate", "shared_mlp.input_linear", STORED_FIRST_HALF},
        {"ffn_up", "shared_mlp.input_linear", STORED_SECOND_HALF},
        {"ffn_down", "shared_mlp.output_linear"}),
    .defaults = DEFAULTS({"feed_forward_length", 1024}),
    // transformers has no other norm, and chooses no experts where there are none.
    .ignored_keys = "normalization_function|num_experts_per_tok",
};
// clang-format on

static void read_factors(const Reader *reader, ModelConfig *config, bool rotates) {
    read_heads(reader, config);
    read_function(reader, config, FUNCTION_SILU);
    read_rope(reader, config, (Rope){0});
    float score_scale = (float)reader_positive(reader, "attention.scale", 0);
    FOR_EACH_LAYER (layer, config) {
        layer->score_scale = score_scale;
        if (!rotates) layer->rotation = NULL;
    }
    double branch_factor = reader_positive(reader, "residual_scale", 1);
    config->norm_epsilon = (float)(config->norm_epsilon / (branch_factor * branch_factor));
    config->own[OWN_EMBEDDING_FACTOR] =
        reader_positive(reader, "embedding_scale", 1) / branch_factor;
    config->own[OWN_LOGIT_FACTOR] = 1 / reader_positive(reader, "logit_scale", 1);
}

// Granite's GGUF files use this key as the switch for RoPE.
static void read_granite(const Reader *reader, ModelConfig *config) {
    read_factors(reader, config, reader_flag(reader, "rope.scaling.finetuned", true));
}

// Without layer_types, all layers would be Mamba's.
static void read_hybrid(const Reader *reader, ModelConfig *config) {
    if (!reader_get(reader, "layer_types")) reader_refuse(reader, "layer type", TEXT("mamba"));
    refuse_other_layer_types(reader, "attention|full_attention");
    Text positions = json_text(reader_get(reader, "position_embedding_type"));
    read_factors(reader, config, text_is(positions, "rope"));
}

static void granite_decoder(Builder *b) {
    Value x = scale(b, embed_tokens(b), b->config->own[OWN_EMBEDDING_FACTOR]);
    while (next_layer(b)) {
        x = add(b, x, attention(b, rms_norm(b, x, "attn_norm")));
        x = add(b, x, gated_mlp(b, rms_norm(b, x, "ffn_norm")));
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
    {.name = "granitemoehybrid",
     .gguf = &GRANITE_GGUF,
     .folder = &HYBRID_FOLDER,
     .read = read_hybrid,
     .decoder = granite_decoder},
    {0},
};
