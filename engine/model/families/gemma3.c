// Gemma 3: a norm after each branch as well as before it, and windows in five layers out of six.
#include "engine/model/families/gemma.h"

enum { OWN_LOGIT_CAP };

// clang-format off
const Convention GEMMA_FOLDER = {
    &USUAL_FOLDER,
    .keys = NAMES(
        {"activation", "hidden_activation"},
        {"layer_pattern", "layer_types|sliding_window_pattern"}),
    .tensors = NAMES(
        {"post_attention_norm", "post_attention_layernorm"},
        {"ffn_norm", "pre_feedforward_layernorm"},
        {"post_ffw_norm", "post_feedforward_layernorm"}),
    .defaults = DEFAULTS(
        {"attention.head_count", 8},
        {"attention.head_count_kv", 4},
        {"attention.key_length", 256},
        {"context_length", 131072},
        {"tie_word_embeddings", true}),
    .ignored_keys = "sliding_window_pattern",
};

const Convention GEMMA3_FOLDER = {
    &GEMMA_FOLDER,
    .tensors = NAMES(
        {"attn_norm|attn_q_norm|attn_k_norm|post_attention_norm|ffn_norm|post_ffw_norm|output_norm",
         .storage = STORED_LESS_ONE}),
    .defaults = DEFAULTS({"attention.sliding_window", 4096}, {"query_pre_attn_scalar", 256}),
    .part_defaults = DEFAULTS(SIZES(26, 2304, 9216, 8, 131072)),
};
// clang-format on

void read_gemma_score_scale(const Reader *reader, ModelConfig *config, int layers_of_27b) {
    double stated = reader_positive(reader, "query_pre_attn_scalar", 0);
    FOR_EACH_LAYER (layer, config) {
        double usual = config->layer_count == layers_of_27b
                           ? (double)config->width / layer->head_count
                           : layer->head_size;
        layer->score_scale = (float)(1 / sqrt(stated ?: usual));
    }
}

void read_gemma3(const Reader *reader, ModelConfig *config) {
    enum { LAYERS_OF_27B = 62 };
    read_windows(reader, config, (FullLayers){.period = GEMMA_PERIOD});
    read_heads(reader, config);
    check_head_norms(reader, config);
    read_function(reader, config, FUNCTION_GELU_TANH);
    read_rope(reader, config, (Rope){GEMMA_ROPE_BASE, .windows_rotate_apart = true});
    read_gemma_score_scale(reader, config, LAYERS_OF_27B);
    config->own[OWN_LOGIT_CAP] = reader_unless_zero(reader, "final_logit_softcapping", 0);
}

Value gemma3_layers(Builder *b) {
    Value x = take_pictures(b, scale(b, embed_tokens(b), sqrt(b->config->width)));
    while (next_layer(b)) {
        Qkv qkv = norm_queries_and_keys(b, project_qkv(b, rms_norm(b, x, "attn_norm")));
        x = add(b, x, rms_norm(b, attention_of(b, qkv), "post_attention_norm"));
        x = add(b, x, rms_norm(b, gated_mlp(b, rms_norm(b, x, "ffn_norm")), "post_ffw_norm"));
    }
    return rms_norm(b, x, "output_norm");
}

static void gemma3_decoder(Builder *b) {
    predict(b, gemma3_layers(b), (Logits){.cap = (float)b->config->own[OWN_LOGIT_CAP]});
}

const Architecture GEMMA3[] = {
    {.name = "gemma3",
     .other_name = "gemma3_text",
     .text_part_of = "gemma3",
     .gguf = &ANY_GGUF,
     .folder = &GEMMA3_FOLDER,
     .read = read_gemma3,
     .decoder = gemma3_decoder},
    {0},
};
