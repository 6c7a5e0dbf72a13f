// GPT-2: learned positions, layer norms, and an MLP without a gate.
#include "engine/model/families/family.h"

// clang-format off
static const Convention GPT2_FOLDER = {
    &ANY_FOLDER,
    .keys = NAMES(
        {"block_count", "n_layer"},
        {"embedding_length", "n_embd"},
        {"feed_forward_length", "n_inner"},
        {"attention.head_count", "n_head"},
        {"context_length", "n_positions"},
        {"norm_epsilon", "layer_norm_epsilon"},
        {"activation", "activation_function"}),
    .tensors = NAMES(
        {"token_embd", "wte"},
        {"position_embd", "wpe"},
        {"attn_norm", "ln_1"},
        {"attn_qkv", "attn.c_attn", STORED_TRANSPOSED},
        {"attn_output", "attn.c_proj", STORED_TRANSPOSED},
        {"ffn_norm", "ln_2"},
        {"ffn_up", "mlp.c_fc", STORED_TRANSPOSED},
        {"ffn_down", "mlp.c_proj", STORED_TRANSPOSED},
        {"output_norm", "ln_f"}),
    .model_prefix = "transformer.",
    .layer_prefix = "h.",
    .defaults = DEFAULTS({"norm_epsilon", 1e-5}, {"tie_word_embeddings", true}),
};
// clang-format on

static void read_gpt2(const Reader *reader, ModelConfig *config) {
    read_heads(reader, config);
    read_function(reader, config, FUNCTION_GELU_TANH);
    config->has_learned_positions = true;
    // A few channels of the last norm are hundreds of times the others, which int8 would round
    // away.
    config->output_needs_floats = true;
}

static void gpt2_decoder(Builder *b) {
    Value x = embed_tokens(b);
    while (next_layer(b)) {
        x = add(b, x, attention_of(b, project_fused_qkv(b, layer_norm(b, x, "attn_norm"))));
        x = add(b, x, plain_mlp(b, layer_norm(b, x, "ffn_norm")));
    }
    predict(b, layer_norm(b, x, "output_norm"), (Logits){0});
}

const Architecture GPT2[] = {
    {.name = "gpt2",
     .gguf = &LAYER_NORM_GGUF,
     .folder = &GPT2_FOLDER,
     .read = read_gpt2,
     .decoder = gpt2_decoder},
    {0},
};
