// DeepSeek V2 and V3, Kimi K2 and GLM-4.7-Flash: latent attention, and experts beside a shared one.
// GGUF has one name for them all.
#include <math.h>

#include "engine/model/families/family.h"

enum { GATING_SOFTMAX = 1 };

// clang-format off
// Newer files give the cache's sizes as the lengths of keys and values, and a head's as "_mla".
static const Convention DEEPSEEK_GGUF = {
    &ANY_GGUF,
    .keys = NAMES(
        {"attention.key_length", "attention.key_length_mla|attention.key_length"},
        {"attention.value_length", "attention.value_length_mla|attention.value_length"}),
    .tensors = NAMES({"attn_q", .storage = STORED_PAIRS_ADJACENT}),
    .defaults = DEFAULTS({"expert_weights_norm", false}),
    .ignored_keys = "attention.head_count_kv",
};

static const Convention SOFTMAX_GGUF = {
    &DEEPSEEK_GGUF,
    .defaults = DEFAULTS({"expert_gating_func", GATING_SOFTMAX}),
};

static const Convention V3_GGUF = {
    &DEEPSEEK_GGUF,
    .defaults = DEFAULTS({"expert_group_count", 8}, {"expert_group_used_count", 4}),
};

static const Convention KIMI_GGUF = {
    &DEEPSEEK_GGUF,
    .defaults = DEFAULTS({"rope.scaling.yarn_beta_fast", 1}),
};

// Its ignored keys follow from the others.
static const Convention LATENT_FOLDER = {
    &SIGMOID_FOLDER,
    .keys = NAMES(
        {"attention.kv_lora_rank", "kv_lora_rank"},
        {"attention.q_lora_rank", "q_lora_rank"},
        {"attention.key_length", "qk_head_dim"},
        {"attention.value_length", "v_head_dim"},
        {"rope.dimension_count", "qk_rope_head_dim"}),
    .tensors = NAMES(
        {"attn_q", "self_attn.q_proj", STORED_PAIRS_ADJACENT},
        {"attn_q_a", "self_attn.q_a_proj"},
        {"attn_q_a_norm", "self_attn.q_a_layernorm"},
        {"attn_q_b", "self_attn.q_b_proj"},
        {"attn_kv_a_mqa", "self_attn.kv_a_proj_with_mqa"},
        {"attn_kv_a_norm", "self_attn.kv_a_layernorm"},
        {"attn_kv_b", "self_attn.kv_b_proj"}),
    .defaults = DEFAULTS({"attention.q_lora_rank", 1536}),
    .ignored_keys = "num_key_value_heads|head_dim|qk_head_dim",
};

static const Convention V2_FOLDER = {
    &LATENT_FOLDER,
    .defaults = DEFAULTS({"expert_gating_func", GATING_SOFTMAX}, {"expert_weights_norm", false}),
};

static const Convention V3_FOLDER = {
    &LATENT_FOLDER,
    .defaults = DEFAULTS(
        {"expert_group_count", 8}, {"expert_group_used_count", 4}, {"expert_weights_scale", 2.5}),
};

static const Convention GLM_FOLDER = {
    &LATENT_FOLDER,
    .defaults = DEFAULTS(
        {"attention.q_lora_rank", 768}, {"expert_weights_scale", 1.8}, {"norm_epsilon", 1e-5}),
};
// clang-format on

static void read_latent(const Reader *reader, ModelConfig *config) {
    Latent *latent = &config->latent;
    int head_count = reader_size(reader, "attention.head_count", READER_REQUIRED, MAX_HEADS);
    int rotated = reader_size(reader, "rope.dimension_count", READER_REQUIRED, MAX_LATENT_KEY_SIZE);
    latent->size = reader_size(reader, "attention.kv_lora_rank", READER_REQUIRED, MAX_HEAD_SIZE);
    latent->query_rank = reader_count(reader, "attention.q_lora_rank", 0, MAX_DIMENSION);
    latent->value_size =
        reader_size(reader, "attention.value_length", READER_REQUIRED, MAX_HEAD_SIZE);
    latent->plain_size =
        reader_count(reader, "qk_nope_head_dim", 0, MAX_HEAD_SIZE)
            ?: reader_size(reader, "attention.key_length", READER_REQUIRED, MAX_HEAD_SIZE) -
                   rotated;
    if (latent->plain_size < 1)
        READER_FAIL(reader, ERROR_INVALID, "the model's keys have no channels that do not rotate");
    require_multiple(reader, "latent size", latent->size, "pages", LATENT_MULTIPLE);
    require_multiple(reader, "value size", latent->value_size, "heads", EXPERT_ROW_MULTIPLE);
    if (!reader_flag(reader, "rope_interleave", true))
        reader_refuse(reader, "rope_interleave", TEXT("false"));
    FOR_EACH_LAYER (layer, config)
        layer->head_count = head_count, layer->kv_head_count = 1, layer->head_size = rotated;
}

// What a GGUF file leaves out depends on the model:
//
// - DeepSeek V2 and GLM-4.7-Flash may both lack their gating function. Only sigmoids have a bias.
// - Older files lack the groups of DeepSeek V3 and R1, and Kimi K2's beta_fast. Their sizes tell
//   these two from all others.
static const Convention *find_convention(const Reader *reader, const ModelConfig *config) {
    enum { V3_LAYERS = 61, V3_EXPERTS = 256, KIMI_EXPERTS = 384 };
    if (reader->convention != &DEEPSEEK_GGUF) return reader->convention;
    Weights last_layer = {config, .layer = config->layer_count - 1};
    if (!weights_tensor(&last_layer, "exp_probs_b.bias")) return &SOFTMAX_GGUF;
    if (config->layer_count != V3_LAYERS) return &DEEPSEEK_GGUF;
    int count = reader_count(reader, "expert_count", 0, MAX_EXPERTS);
    return count == V3_EXPERTS ? &V3_GGUF : count == KIMI_EXPERTS ? &KIMI_GGUF : &DEEPSEEK_GGUF;
}

static void read_deepseek(const Reader *reader, ModelConfig *config) {
    Reader own = *reader;
    own.convention = find_convention(reader, config);
    read_latent(&own, config);
    read_function(&own, config, FUNCTION_SILU);
    read_sigmoid_mixture(&own, config);
    read_rope(&own, config, (Rope){.scales_scores = true});
    double factor = config->rotation.score_factor ?: 1;
    FOR_EACH_LAYER (layer, config)
        layer->score_scale = (float)(factor / sqrt(config->latent.plain_size + layer->head_size));
}

static Value deepseek_layer(Builder *b, Value x) {
    x = add(b, x, latent_attention(b, rms_norm(b, x, "attn_norm")));
    return add(b, x, feed_forward_with_shared(b, rms_norm(b, x, "ffn_norm")));
}

static void deepseek_decoder(Builder *b) {
    Value x = embed_tokens(b);
    while (next_layer(b)) x = deepseek_layer(b, x);
    predict(b, rms_norm(b, x, "output_norm"), (Logits){0});
}

#define SHARED_FIELDS                                                                              \
    .gguf = &DEEPSEEK_GGUF, .read = read_deepseek, .decoder = deepseek_decoder,                    \
    .layer = deepseek_layer

const Architecture DEEPSEEK[] = {
    {.name = "deepseek2", .other_name = "deepseek_v3", .folder = &V3_FOLDER, SHARED_FIELDS},
    {.name = "deepseek_v2", .folder = &V2_FOLDER, SHARED_FIELDS},
    {.name = "kimi_k2", .text_part_of = "kimi_k25", .folder = &V3_FOLDER, SHARED_FIELDS},
    {.name = "glm4_moe_lite", .folder = &GLM_FOLDER, SHARED_FIELDS},
    {0},
};
