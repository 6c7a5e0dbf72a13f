// Phi-3 and Phi-4: Llama, with one matrix for queries, keys and values, and one for gate and up.
#include "engine/model/families/family.h"

// clang-format off
static const Convention PHI3_GGUF = {
    &ANY_GGUF,
    .tensors =
        NAMES({"ffn_gate", "ffn_up", STORED_FIRST_HALF}, {"ffn_up", "ffn_up", STORED_SECOND_HALF}),
};

static const Convention PHI3_FOLDER = {
    &USUAL_FOLDER,
    .tensors = NAMES(
        {"attn_qkv", "self_attn.qkv_proj"},
        {"ffn_gate", "mlp.gate_up_proj", STORED_FIRST_HALF},
        {"ffn_up", "mlp.gate_up_proj", STORED_SECOND_HALF}),
    .defaults = DEFAULTS({"norm_epsilon", 1e-5}),
    .part_defaults = DEFAULTS(SIZES(32, 3072, 8192, 32, 4096)),
};
// clang-format on

static void read_phi3(const Reader *reader, ModelConfig *config) {
    read_windows(reader, config, (FullLayers){0});
    read_heads(reader, config);
    read_function(reader, config, FUNCTION_SILU);
    read_rope(reader, config, (Rope){.rotated_share = 1});
}

static void phi3_decoder(Builder *b) {
    Value x = embed_tokens(b);
    while (next_layer(b)) {
        x = add(b, x, attention_of(b, project_fused_qkv(b, rms_norm(b, x, "attn_norm"))));
        x = add(b, x, gated_mlp(b, rms_norm(b, x, "ffn_norm")));
    }
    predict(b, rms_norm(b, x, "output_norm"), (Logits){0});
}

const Architecture PHI3[] = {
    {.name = "phi3",
     .gguf = &PHI3_GGUF,
     .folder = &PHI3_FOLDER,
     .read = read_phi3,
     .decoder = phi3_decoder},
    {0},
};
