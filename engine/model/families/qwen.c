// Qwen2, which is Llama with biases, and Qwen3, which norms its heads instead and may have experts.
// The text of Qwen3-VL is Qwen3.
#include "engine/model/families/family.h"

enum { USUAL_FULL_LAYERS = 28 };

static const Convention QWEN2_FOLDER = {
    &USUAL_FOLDER, .defaults = DEFAULTS({"attention.sliding_window", 4096}),
    .part_defaults = DEFAULTS(SIZES(32, 4096, 22016, 32, 32768), {"attention.head_count_kv", 32}),
    .ignored_keys = "sliding_window", // it counts only with use_sliding_window
};

static const Convention QWEN3_FOLDER = {
    &QWEN2_FOLDER,
    .tensors = NAMES({"cls.output", "score"}), // of Qwen3-Reranker as a classifier
    .part_defaults = DEFAULTS({"attention.key_length", 128}),
};

static const Convention QWEN3_MOE_FOLDER = {
    &MIXTURE_FOLDER, .keys = NAMES({"expert_weights_norm", "norm_topk_prob"}),
    .defaults = DEFAULTS({"attention.sliding_window", 4096}, {"expert_weights_norm", false}),
    .ignored_keys = "sliding_window", // it counts only with use_sliding_window
};

static const Convention VL_FOLDER = {&QWEN3_FOLDER, .defaults = DEFAULTS({"rope_theta", 500000})};
static const Convention VL_MOE_FOLDER = {&MIXTURE_FOLDER,
                                         .defaults = DEFAULTS({"rope_theta", 500000})};

static const Convention VL_TRANSPOSED_MOE_FOLDER = {
    &VL_MOE_FOLDER,
    .tensors = NAMES({"ffn_gate_up_exps|ffn_down_exps", .storage = STORED_TRANSPOSED}),
};

// As Qwen published them. transformers saves them the usual way round.
static bool has_transposed_experts(const Checkpoint *checkpoint) {
    const Json *width = json_get(config_text_part(checkpoint), "hidden_size");
    const Tensor *up =
        checkpoint_find(checkpoint, "model.language_model.layers.0.mlp.experts.gate_up_proj");
    const Tensor *down =
        checkpoint_find(checkpoint, "model.language_model.layers.0.mlp.experts.down_proj");
    return width && up && down && (double)down->width == width->number &&
           up->width == 2 * down->matrix_rows && (double)up->matrix_rows == width->number;
}

static void read_qwen(const Reader *reader, ModelConfig *config, int full_count) {
    if (reader_flag(reader, "use_sliding_window", false))
        read_windows(reader, config, (FullLayers){.first_count = full_count});
    read_heads(reader, config);
    read_function(reader, config, FUNCTION_SILU);
    read_mixture(reader, config);
    read_rope(reader, config, (Rope){0});
}

static void read_qwen2(const Reader *reader, ModelConfig *config) {
    read_qwen(reader, config,
              reader_count(reader, "max_window_layers", USUAL_FULL_LAYERS, MAX_DIMENSION));
}

static void read_qwen3(const Reader *reader, ModelConfig *config) {
    read_qwen2(reader, config);
    check_head_norms(reader, config);
}

static void read_qwen3_moe(const Reader *reader, ModelConfig *config) {
    read_qwen(reader, config, 0);
    check_head_norms(reader, config);
}

static void qwen3_decoder(Builder *b) {
    Value x = take_pictures(b, embed_tokens(b));
    while (next_layer(b)) {
        Qkv qkv = project_qkv(b, rms_norm(b, x, "attn_norm"));
        x = add(b, x, attention_of(b, norm_queries_and_keys(b, qkv)));
        x = add(b, x, feed_forward(b, rms_norm(b, x, "ffn_norm")));
        x = take_pictures(b, x);
    }
    predict(b, rms_norm(b, x, "output_norm"), (Logits){0});
}

const Architecture QWEN[] = {
    {.name = "qwen2",
     .text_part_of = "llava_onevision|internvl",
     .gguf = &ANY_GGUF,
     .folder = &QWEN2_FOLDER,
     .read = read_qwen2,
     .decoder = llama_decoder},
    {.name = "qwen3",
     .gguf = &ANY_GGUF,
     .folder = &QWEN3_FOLDER,
     .read = read_qwen3,
     .decoder = qwen3_decoder},
    {.name = "qwen3moe",
     .other_name = "qwen3_moe",
     .gguf = &ANY_GGUF,
     .folder = &QWEN3_MOE_FOLDER,
     .read = read_qwen3_moe,
     .decoder = qwen3_decoder},
    {.name = "qwen3vl",
     .other_name = "qwen3_vl_text",
     .text_part_of = "qwen3_vl",
     .gguf = &ANY_GGUF,
     .folder = &VL_FOLDER,
     .read = read_qwen3,
     .decoder = qwen3_decoder},
    {.name = "qwen3vlmoe",
     .other_name = "qwen3_vl_moe_text",
     .text_part_of = "qwen3_vl_moe",
     .gguf = &ANY_GGUF,
     .folder = &VL_MOE_FOLDER,
     .read = read_qwen3_moe,
     .decoder = qwen3_decoder},
    {.name = "qwen3vlmoe",
     .other_name = "qwen3_vl_moe_text",
     .claims = has_transposed_experts,
     .gguf = &ANY_GGUF,
     .folder = &VL_TRANSPOSED_MOE_FOLDER,
     .read = read_qwen3_moe,
     .decoder = qwen3_decoder},
    {0},
};
