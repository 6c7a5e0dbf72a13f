#include "engine/model/unread_keys.h"

#include <stdio.h>

#include "base/common.h"
#include "engine/model/rotation.h"

// All lists here are parted by '|'.

// A key is about arithmetic if one of its words starts with one of these.
static const char ARITHMETIC_STEMS[] =
    "rope|nope|rotary|yarn|position|alibi|attention|attn|window|sliding|swa|causal|sink|qk|kv|"
    "norm|layernorm|rmsnorm|eps|scal|rescal|multiplier|mup|softcap|capping|clip|clamp|logit|"
    "residual|activation|swiglu|expert|rout|moe|gate|gating|scoring|topk|ssm|loop";
// Unless one starts with one of these: it is about training, pictures and sound, another head of
// the model, or how a library computes the same numbers. Text gives M-RoPE's axes one position.
static const char OTHER_STEMS[] =
    "drop|pdrop|init|loss|aux|jitter|noise|vision|visual|image|video|audio|mm|mrope|mtp|pooler|"
    "summary|sbert|flash|impl|backend|dtype|fp32|upcast|cache";
// The stems that count beside the text part.
static const char OUTER_STEMS[] = "rope|yarn|alibi|softcap|logit";

// Known in all families. The tensors say which biases and experts there are, and how wide.
static const char FOLDER_KEYS[] =
    "layer_types|use_sliding_window|max_window_layers|is_causal|scale_attn_weights|"
    "original_max_position_embeddings|use_bidirectional_attention|attention_bias|attn_bias|"
    "qkv_bias|output_attentions|output_router_logits|num_logits_to_keep|_sliding_window_pattern|"
    "dual_chunk_attention_config";
static const char FOLDER_ROPE_KEYS[] = "rope_theta|rope_scaling|rope_parameters";
static const char GGUF_KEYS[] =
    "attention.causal|attention.layer_norm_epsilon|attention.layer_norm_rms_epsilon|"
    "attention.head_dim|attention.value_length|attention.key_length_swa|"
    "attention.value_length_swa|expert_shared_count|expert_shared_feed_forward_length|"
    "ssm.inner_size|normalize_embeddings";
// GGUF may give any number as a list, with an item for each layer. Only these may then differ. The
// shapes of the tensors check the sizes.
static const char GGUF_KEYS_BY_LAYER[] =
    "attention.head_count|attention.head_count_kv|attention.key_length|attention.value_length|"
    "expert_feed_forward_length|expert_shared_feed_forward_length|attention.recurrent_layers|"
    "attention.sliding_window_pattern|rope.dimension_sections";

// The values that change nothing, of keys where those are not false and 0.
static const struct {
    const char *keys, *values;
} NEUTRAL[] = {
    {"partial_rotary_factor|rotary_pct|rope_pct|rope_ratio|factor|extrapolation_factor|"
     "embedding_multiplier|residual_multiplier|logits_scaling|scale_emb|routed_scaling_factor|"
     "full_attn_mod|no_rope_layers|attention.rope_pattern|use_rope|attn_output_gate|norm_topk_prob|"
     "ssm.v_head_reordered|rope.scaling.yarn_ext_factor|rope.scaling.extrapolation_factor",
     "1|true"},
    {"logit_scale|embedding_scale|residual_scale|expert_weights_scale|expert_gating_func|"
     "expert_group_count|expert_group_used_count|topk_group|num_loops",
     "0|1"},
    {"position_embedding_type", "rope|rotary"},
    {"scoring_func", "softmax"},
    {"output_gate_type", "silu|swish"},
};

static bool list_has(const char *list, Text item) {
    return text_is_listed(item, list, '|');
}

static bool has_stem(Text key, const char *stems) {
    for (size_t i = 0; i < key.size; i++) {
        if (i && isalnum((unsigned char)key.data[i - 1])) continue;
        for (Text rest = text_of(stems); rest.size;) {
            if (text_starts_with(text_slice(key, i, key.size), text_take_until(&rest, '|')))
                return true;
        }
    }
    return false;
}

// Of a list or an object: whether all of its items are.
static bool is_one_of(const Json *json, const char *values) {
    char number[32];
    switch (json->kind) {
    case JSON_NULL: return true;
    case JSON_BOOL: return list_has(values, json->boolean ? TEXT("true") : TEXT("false"));
    case JSON_STRING: return !json->text.size || list_has(values, json->text);
    case JSON_NUMBER:
        snprintf(number, sizeof number, "%.17g", json->number);
        return list_has(values, text_of(number));
    default:
        for (size_t i = 0; i < json->count; i++) {
            if (!is_one_of(&json->items[i], values)) return false;
        }
        return true;
    }
}

static bool changes_nothing(Text key, const Json *value) {
    for (size_t i = 0; i < COUNT_OF(NEUTRAL); i++) {
        if (list_has(NEUTRAL[i].keys, key)) return is_one_of(value, NEUTRAL[i].values);
    }
    // A list of zeroes names layer 0.
    return value->kind == JSON_ARRAY ? !value->count : is_one_of(value, "false|0|none");
}

// Some files say what their family does anyway, as Qwen3-Coder's does.
static bool says_that_heads_have_norms(Text key, const ModelConfig *config) {
    return config->architecture->norms_heads && list_has("use_qk_norm|qk_norm|qk_layernorm", key);
}

static bool differs_by_layer(const Json *value) {
    for (size_t i = 1; value->kind == JSON_ARRAY && i < value->count; i++) {
        if (value->items[i].number != value->items[0].number) return true;
    }
    return false;
}

static bool is_known(Text key, const Reader *reader, const ModelConfig *config) {
    const Architecture *architecture = config->architecture;
    for (Key i = 0; i < KEY_COUNT; i++) {
        if (list_has(config->names->keys[i], key)) return true;
    }
    bool is_gguf = reader->prefix;
    if (list_has(is_gguf ? GGUF_KEYS : FOLDER_KEYS, key) ||
        list_has(config->names->other_keys, key))
        return true;
    if (architecture->learned_positions) return false;
    return list_has(is_gguf ? ROTATION_GGUF_KEYS : FOLDER_ROPE_KEYS, key);
}

void refuse_unread_keys(const Reader *reader, const ModelConfig *config) {
    for (size_t i = 0; reader_ok(reader) && i < reader->object->count; i++) {
        const Json *value = &reader->object->items[i];
        Text key = value->key;
        if (reader->prefix && !text_is(text_take_until(&key, '.'), reader->prefix)) continue;
        if (!has_stem(key, ARITHMETIC_STEMS) || has_stem(key, OTHER_STEMS)) continue;
        bool passes = is_known(key, reader, config) ? !reader->prefix || !differs_by_layer(value) ||
                                                          list_has(GGUF_KEYS_BY_LAYER, key)
                                                    : changes_nothing(key, value);
        if (says_that_heads_have_norms(key, config)) passes = is_one_of(value, "true");
        if (!passes) reader_refuse(reader, "setting", key);
    }
}

void refuse_unread_outer_keys(const Reader *outer, const Reader *text_part) {
    for (size_t i = 0; reader_ok(outer) && i < outer->object->count; i++) {
        const Json *value = &outer->object->items[i];
        Text key = value->key;
        if (!has_stem(key, OUTER_STEMS) || has_stem(key, OTHER_STEMS) ||
            list_has(FOLDER_KEYS, key) || changes_nothing(key, value))
            continue;
        // Some files repeat the text part's keys, perhaps in their older form.
        bool is_repeated = json_get(text_part->object, key.data) ||
                           (text_is(key, "rope_theta") && reader_get(text_part, "rope_parameters"));
        if (!is_repeated) reader_refuse(outer, "setting", key);
    }
}

void refuse_other_keys(const Reader *reader, const char *known) {
    for (size_t i = 0; reader_ok(reader) && reader->object && i < reader->object->count; i++) {
        const Json *value = &reader->object->items[i];
        if (!list_has(known, value->key) && !changes_nothing(value->key, value))
            reader_refuse(reader, "setting", value->key);
    }
}
