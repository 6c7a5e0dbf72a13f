#include "engine/model/config/unread_keys.h"

#include <stdio.h>

// All lists here are separated by '|'.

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

// A family without windows takes one that is switched off, or that no sequence outgrows.
static bool is_idle_window(const Reader *reader, const ModelConfig *config, Text key,
                           const Json *value) {
    return list_has("sliding_window|attention.sliding_window", key) &&
           (value->number >= config->context_size ||
            !reader_flag(reader, "use_sliding_window", true));
}

void refuse_unread_keys(const Reader *reader, const ModelConfig *config) {
    for (size_t i = 0; reader_ok(reader) && i < reader->object->count; i++) {
        const Json *value = &reader->object->items[i];
        Text key = reader_bare_key(reader, value);
        if (reader->was_read[i] || convention_ignores(reader->convention, key)) continue;
        // Without a window, a windowed layer sees everything too.
        if (text_is(key, "layer_types"))
            refuse_other_layer_types(reader, "full_attention|sliding_attention");
        if (text_is(key, "per_layer_config")) refuse_other_layer_keys(reader, "");
        if (has_stem(key, ARITHMETIC_STEMS) && !has_stem(key, OTHER_STEMS) &&
            !changes_nothing(key, value) && !is_idle_window(reader, config, key, value))
            reader_refuse(reader, "setting", key);
    }
}

void refuse_unread_outer_keys(const Reader *outer, const Reader *text_part) {
    for (size_t i = 0; reader_ok(outer) && i < outer->object->count; i++) {
        const Json *value = &outer->object->items[i];
        Text key = value->key;
        if (!has_stem(key, OUTER_STEMS) || has_stem(key, OTHER_STEMS) ||
            convention_ignores(&ANY_FOLDER, key) || changes_nothing(key, value))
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

void refuse_other_layer_types(const Reader *reader, const char *known) {
    const Json *types = reader_get(reader, "layer_types");
    for (size_t i = 0; types && i < types->count; i++) {
        Text type = json_text(&types->items[i]);
        if (!list_has(known, type)) reader_refuse(reader, "layer type", type);
    }
}

void refuse_other_layer_keys(const Reader *reader, const char *known) {
    const Json *layers = reader_enter(reader, "per_layer_config").object;
    for (size_t i = 0; layers && i < layers->count; i++)
        refuse_other_keys(&(Reader){&layers->items[i], reader->error}, known);
}
