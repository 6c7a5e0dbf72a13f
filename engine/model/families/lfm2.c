// LFM2 and LFM2.5: most layers have a short convolution between two gates, and the others
// attention. Their mixtures choose experts by sigmoid scores.
#include "engine/model/config/hybrid.h"
#include "engine/model/families/family.h"

// clang-format off
static const Convention LFM2_GGUF = {
    &ANY_GGUF,
    .tensors = NAMES({"output_norm", "token_embd_norm|output_norm"}),
};

static const Convention LFM2_MOE_FOLDER = {
    &SIGMOID_FOLDER,
    .keys = NAMES(
        {"norm_epsilon", "norm_eps"},
        {"shortconv.l_cache", "conv_L_cache"},
        {"tie_word_embeddings", "tie_embedding|tie_word_embeddings"}),
    .tensors = NAMES(
        {"attn_norm", "operator_norm"},
        {"attn_q_norm", "self_attn.q_layernorm"},
        {"attn_k_norm", "self_attn.k_layernorm"},
        {"attn_output", "self_attn.out_proj"},
        {"shortconv.in_proj", "conv.in_proj"},
        {"shortconv.conv", "conv.conv"},
        {"shortconv.out_proj", "conv.out_proj"},
        {"ffn_norm", "ffn_norm"},
        {"ffn_gate", "feed_forward.w1"},
        {"ffn_up", "feed_forward.w3"},
        {"ffn_down", "feed_forward.w2"},
        {"ffn_gate_inp", "feed_forward.gate"},
        {"exp_probs_b.bias", "feed_forward.expert_bias"},
        {"ffn_gate_exps", "feed_forward.experts.@.w1"},
        {"ffn_up_exps", "feed_forward.experts.@.w3"},
        {"ffn_gate_up_exps", "feed_forward.experts.gate_up_proj"},
        {"ffn_down_exps", "feed_forward.experts.@.w2|feed_forward.experts.down_proj"},
        {"output_norm", "embedding_norm"}),
    .defaults = DEFAULTS(
        {"norm_epsilon", 1e-5}, {"attention.head_count_kv", 8}, {"tie_word_embeddings", true}),
    // transformers reads neither of the first two, and the tensors show the last.
    .ignored_keys = "block_norm_eps|block_use_swiglu|use_expert_bias",
};

static const Convention LFM2_FOLDER = {
    &LFM2_MOE_FOLDER,
    .keys = NAMES({"feed_forward_length", "block_ff_dim|intermediate_size"}),
    .defaults = DEFAULTS({"block_auto_adjust_ff_dim", true}),
};
// clang-format on

// Older folders have only the numbers of the layers with attention.
static void read_mixers(const Reader *reader, ModelConfig *config) {
    const Json *numbers = reader_get(reader, "full_attn_idxs");
    const LayerType *types =
        LAYER_TYPES({"full_attention", MIXER_ATTENTION}, {"conv", MIXER_CONVOLUTION});
    if (read_layer_types(reader, config, types)) return;
    read_layers_without_heads(reader, config, MIXER_CONVOLUTION);
    if (!json_is(numbers, JSON_ARRAY)) return;
    FOR_EACH_LAYER (layer, config) layer->mixer = MIXER_CONVOLUTION;
    for (size_t i = 0; i < numbers->count; i++) {
        double number = numbers->items[i].number;
        if (number >= 0 && number < config->layer_count)
            config->layers[(int)number].mixer = MIXER_ATTENTION;
    }
}

// A folder may state the width that a network without a gate would have.
static void adjust_hidden_widths(const Reader *reader, ModelConfig *config) {
    double factor = reader_positive(reader, "block_ffn_dim_multiplier", 1);
    if (!reader_flag(reader, "block_auto_adjust_ff_dim", false)) return;
    int multiple = reader_size(reader, "block_multiple_of", 256, MAX_DIMENSION);
    FOR_EACH_LAYER (layer, config) {
        int share = 2 * layer->hidden_width / 3;
        int width = (int)fmax(1, fmin(factor * share, MAX_DIMENSION));
        layer->hidden_width = MIN(ROUND_UP(width, multiple), MAX_DIMENSION);
    }
}

static void read_lfm2(const Reader *reader, ModelConfig *config) {
    read_mixers(reader, config);
    require_attention(reader, config);
    config->recurrence.width = config->width;
    require_multiple(reader, "width", config->width, "convolutions", STRIP_LANES);
    config->tap_count = reader_size(reader, "shortconv.l_cache", 3, TAP_COUNT);
    read_heads(reader, config);
    check_head_norms(reader, config);
    config->function = FUNCTION_SILU;
    adjust_hidden_widths(reader, config);
    read_sigmoid_mixture(reader, config);
    read_rope(reader, config, (Rope){.base = 1e6});
}

// One matrix makes the gate before the convolution, the gate after it, and its input.
static Value project_third(Builder *b, Value x, int index) {
    int width = b->config->width;
    Rows rows = SOME_ROWS(index * width, width, 3 * width);
    return linear_with(b, x, "shortconv.in_proj", rows, PRECISION_USUAL);
}

static Value gated_convolution(Builder *b, Value x) {
    int width = b->config->width;
    Value output_gate = project_third(b, x, 1);
    Value input_gate = project_third(b, x, 0);
    Value input = gated(b, input_gate, FUNCTION_NONE, project_third(b, x, 2));
    ConvolveOp op = {declare_recurrent_state(b, b->config->recurrence), .is_linear = true};
    op.taps = weights_padded_taps(b->weights, "shortconv.conv", width, b->config->tap_count);
    op.bias = weights_bias(b->weights, "shortconv.conv", width);
    Value mixed = emit(b, (Op){OP_CONVOLVE, .input = input, .convolve = op}, width);
    return linear(b, multiply(b, mixed, output_gate, 0), "shortconv.out_proj", width);
}

static Value mix(Builder *b, Value x) {
    if (b->layer->mixer == MIXER_CONVOLUTION) return gated_convolution(b, x);
    return attention_of(b, norm_queries_and_keys(b, project_qkv(b, x)));
}

static void lfm2_decoder(Builder *b) {
    Value x = embed_tokens(b);
    while (next_layer(b)) {
        x = add(b, x, mix(b, rms_norm(b, x, "attn_norm")));
        x = add(b, x, feed_forward(b, rms_norm(b, x, "ffn_norm")));
    }
    predict(b, rms_norm(b, x, "output_norm"), (Logits){0});
}

const Architecture LFM2[] = {
    {.name = "lfm2",
     .text_part_of = "lfm2_vl",
     .gguf = &LFM2_GGUF,
     .folder = &LFM2_FOLDER,
     .read = read_lfm2,
     .decoder = lfm2_decoder},
    {.name = "lfm2moe",
     .other_name = "lfm2_moe",
     .gguf = &LFM2_GGUF,
     .folder = &LFM2_MOE_FOLDER,
     .read = read_lfm2,
     .decoder = lfm2_decoder},
    {0},
};
