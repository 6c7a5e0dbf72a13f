// Gemma 4. Beyond Gemma 3, its full layers have heads of their own size, its last layers may attend
// to earlier layers' keys and values, and it may have an embedding for each layer, or experts
// beside the MLP.
#include <stdlib.h>

#include "engine/model/families/gemma.h"

enum { OWN_LOGIT_CAP, OWN_PER_LAYER_WIDTH, OWN_VALUES_MAY_BE_KEYS };

// clang-format off
const Convention GEMMA4_GGUF = {
    &ANY_GGUF,
    .defaults = DEFAULTS({"attention_k_eq_v", true}),
};

static const Convention UNIFIED_FOLDER = {
    &GEMMA_FOLDER,
    .keys = NAMES({"attention.shared_kv_layers", "num_kv_shared_layers"}),
    .tensors = NAMES({"layer_output_scale", "layer_scalar"}),
    .defaults = DEFAULTS(
        {"context_length", 262144},
        {"attention.sliding_window", 1024},
        {"global_head_dim", 512}),
    .ignored_keys = "enable_moe_block",
};

const Convention GEMMA4_FOLDER = {
    &UNIFIED_FOLDER,
    .keys = NAMES(
        {"embedding_length_per_layer_input", "hidden_size_per_layer_input"},
        {"expert_count", "num_experts"},
        {"expert_used_count", "top_k_experts"},
        {"expert_feed_forward_length", "moe_intermediate_size|expert_intermediate_size"}),
    .tensors = NAMES(
        {"ffn_gate_inp", "router.proj"},
        {"ffn_gate_inp.scale", "router.scale"},
        {"ffn_down_exps.scale", "router.per_expert_scale"},
        {"ffn_gate_exps", "experts.@.gate_proj"},
        {"ffn_up_exps", "experts.@.up_proj"},
        {"ffn_gate_up_exps", "experts.gate_up_proj"},
        {"ffn_down_exps", "experts.down_proj|experts.@.down_proj"},
        {"pre_ffw_norm_2", "pre_feedforward_layernorm_2"},
        {"post_ffw_norm_1", "post_feedforward_layernorm_1"},
        {"post_ffw_norm_2", "post_feedforward_layernorm_2"},
        {"per_layer_token_embd", "embed_tokens_per_layer"},
        {"per_layer_model_proj", "per_layer_model_projection"},
        {"per_layer_proj_norm", "per_layer_projection_norm"},
        {"inp_gate", "per_layer_input_gate"},
        {"proj", "per_layer_projection"},
        {"post_norm", "post_per_layer_input_norm"}),
    .defaults = DEFAULTS(
        {"context_length", 131072},
        {"attention.sliding_window", 512},
        {"embedding_length_per_layer_input", 256}),
};
// clang-format on

// An older folder states the full layers' heads apart, and GGUF the windowed layers' size.
static void read_heads_by_window(const Reader *reader, ModelConfig *config) {
    FOR_EACH_LAYER (layer, config) {
        const char *key = layer->window ? "attention.key_length_swa" : "global_head_dim";
        layer->head_size = reader_size(reader, key, layer->head_size, MAX_HEAD_SIZE);
        if (!layer->window && config->own[OWN_VALUES_MAY_BE_KEYS])
            layer->kv_head_count =
                reader_size(reader, "num_global_key_value_heads", layer->kv_head_count, MAX_HEADS);
    }
}

// A newer folder lists what differs under each layer's number.
static void read_listed_heads(const Reader *reader, const Json *listed, ModelConfig *config) {
    refuse_other_layer_keys(reader, "head_dim|num_key_value_heads");
    for (size_t i = 0; reader_ok(reader) && i < listed->count; i++) {
        long index = strtol(listed->items[i].key.data, NULL, 10);
        if (index < 0 || index >= config->layer_count) continue;
        LayerConfig *layer = &config->layers[index];
        Reader own = {&listed->items[i], reader->error};
        layer->kv_head_count =
            reader_size(&own, "num_key_value_heads", layer->kv_head_count, MAX_HEADS);
        layer->head_size = reader_size(&own, "head_dim", layer->head_size, MAX_HEAD_SIZE);
    }
}

// Each of the last layers attends to the last storing layer with the same window.
static void read_sharing(const Reader *reader, ModelConfig *config) {
    int count = config->layer_count;
    int storing_count = count - reader_count(reader, "attention.shared_kv_layers", 0, count - 1);
    for (int i = storing_count; i < count; i++) {
        LayerConfig *layer = &config->layers[i];
        int source = storing_count - 1;
        while (source >= 0 && config->layers[source].window != layer->window) source--;
        if (source < 0)
            READER_FAIL(reader, ERROR_INVALID,
                        "the model's layer %d has no earlier one to share keys with", i);
        layer->kv_layer = MAX(source, 0);
        if (reader_flag(reader, "use_double_wide_mlp", false)) layer->hidden_width *= 2;
    }
}

void read_gemma4_layers(const Reader *reader, ModelConfig *config) {
    int per_layer_width =
        reader_count(reader, "embedding_length_per_layer_input", 0, MAX_DIMENSION / MAX_LAYERS);
    require_multiple(reader, "embedding for each layer", per_layer_width, "norms",
                     NORM_PART_MULTIPLE);
    config->own[OWN_PER_LAYER_WIDTH] = per_layer_width;
    config->own[OWN_LOGIT_CAP] = reader_unless_zero(reader, "final_logit_softcapping", 0);
    config->own[OWN_VALUES_MAY_BE_KEYS] = reader_flag(reader, "attention_k_eq_v", false);
    read_windows(reader, config, (FullLayers){.period = GEMMA_PERIOD});
    read_heads(reader, config);
    const Json *listed = reader_enter(reader, "per_layer_config").object;
    if (listed) read_listed_heads(reader, listed, config);
    if (!listed) read_heads_by_window(reader, config);
    FOR_EACH_LAYER (layer, config) layer->score_scale = 1;
    check_head_norms(reader, config);
    read_function(reader, config, FUNCTION_GELU_TANH);
    read_mixture(reader, config);
    read_rope(reader, config,
              (Rope){GEMMA_ROPE_BASE, .windows_rotate_apart = true, .needs_parameters = true});
}

static void read_gemma4(const Reader *reader, ModelConfig *config) {
    read_gemma4_layers(reader, config);
    read_sharing(reader, config);
}

static Value gemma4_attention(Builder *b, Value x) {
    Qkv qkv = {linear(b, x, "attn_q", query_width(b))};
    if (b->layer->kv_layer != b->layer_index) return attention_of(b, norm_queries_and_keys(b, qkv));
    bool values_are_keys =
        b->config->own[OWN_VALUES_MAY_BE_KEYS] && !b->layer->window && !has_tensor(b, "attn_v");
    qkv.keys = linear(b, x, "attn_k", kv_width(b));
    Value values = values_are_keys ? qkv.keys : linear(b, x, "attn_v", kv_width(b));
    qkv = norm_queries_and_keys(b, qkv);
    Affine ones = {weights_constant(b->weights, b->layer->head_size, 1)};
    qkv.values = rms_norm_with(b, values, ones, b->config->norm_epsilon);
    return attention_of(b, qkv);
}

// Experts stand beside the MLP. Each of the two has norms of its own, and so has the router.
static Value mlp_and_experts(Builder *b, Value x) {
    const ModelConfig *config = b->config;
    Value dense = gated_mlp(b, rms_norm(b, x, "ffn_norm"));
    if (!has_experts(b)) return dense;
    dense = rms_norm(b, dense, "post_ffw_norm_1");
    Affine router_scale =
        weights_norm(b->weights, "ffn_gate_inp.scale", config->width, 1 / sqrt(config->width));
    // In a GGUF file of NVFP4, these scales have become a part of the experts' own.
    const Tensor *down = weights_tensor(b->weights, "ffn_down_exps");
    bool are_folded = down && down->has_factors && !has_tensor(b, "ffn_down_exps.scale");
    int shares =
        are_folded ? 0 : weights_vector(b->weights, "ffn_down_exps.scale", config->mixture.count);
    Value routes = route(b, rms_norm_with(b, x, router_scale, config->norm_epsilon), shares);
    Value sparse = experts(b, rms_norm(b, x, "pre_ffw_norm_2"), routes);
    return add(b, dense, rms_norm(b, sparse, "post_ffw_norm_2"));
}

// Each layer's part is the sum of a row of its own table and a normed projection of x, over
// sqrt(2). The projection should be divided by sqrt(x's width) first, which here is left to its
// norm's epsilon.
static Value embed_for_each_layer(Builder *b, Value x, int width) {
    const ModelConfig *config = b->config;
    int total = config->layer_count * width;
    Affine table =
        weights_matrix(b->weights, "per_layer_token_embd", ALL_ROWS(b->result->vocabulary_size),
                       total, PRECISION_VOCABULARY);
    Value rows =
        scale(b, emit(b, (Op){OP_EMBED, .embed.table = table.weight}, total), sqrt(width / 2.0));
    Value projected = linear(b, x, "per_layer_model_proj", total);
    Affine norm_scale = weights_norm(b->weights, "per_layer_proj_norm", width, M_SQRT1_2);
    float epsilon = config->norm_epsilon * (float)config->width;
    return add(b, rows, rms_norm_with(b, projected, norm_scale, epsilon));
}

static Value take_per_layer(Builder *b, Value x, Value per_layer, int width) {
    Value gate = activate(b, linear(b, x, "inp_gate", width), b->config->function, 0);
    return linear(b, multiply(b, gate, per_layer, b->layer_index * width), "proj",
                  b->config->width);
}

Value scale_gemma4_layer(Builder *b, Value x) {
    MultiplyOp by_scale = {weights_vector(b->weights, "layer_output_scale", 1)};
    return emit_over(b, (Op){OP_MULTIPLY, .multiply = by_scale}, x);
}

static void gemma4_decoder(Builder *b) {
    int width = (int)b->config->own[OWN_PER_LAYER_WIDTH];
    Value x = take_pictures(b, scale(b, embed_tokens(b), sqrt(b->config->width)));
    Value per_layer = width ? embed_for_each_layer(b, x, width) : 0;
    while (next_layer(b)) {
        Value mixed = gemma4_attention(b, rms_norm(b, x, "attn_norm"));
        x = add(b, x, rms_norm(b, mixed, "post_attention_norm"));
        x = add(b, x, rms_norm(b, mlp_and_experts(b, x), "post_ffw_norm"));
        if (width) x = add(b, x, rms_norm(b, take_per_layer(b, x, per_layer, width), "post_norm"));
        x = scale_gemma4_layer(b, x);
    }
    predict(b, rms_norm(b, x, "output_norm"),
            (Logits){.cap = (float)b->config->own[OWN_LOGIT_CAP]});
}

const Architecture GEMMA4[] = {
    {.name = "gemma4",
     .other_name = "gemma4_text",
     .text_part_of = "gemma4",
     .gguf = &GEMMA4_GGUF,
     .folder = &GEMMA4_FOLDER,
     .read = read_gemma4,
     .decoder = gemma4_decoder},
    {.name = "gemma4",
     .other_name = "gemma4_unified_text",
     .text_part_of = "gemma4_unified",
     .gguf = &GEMMA4_GGUF,
     .folder = &UNIFIED_FOLDER,
     .read = read_gemma4,
     .decoder = gemma4_decoder},
    {0},
};
