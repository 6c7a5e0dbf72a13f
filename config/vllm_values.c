#include "config/vllm_values.h"

#include <math.h>
#include <stdlib.h>

#include "base/common.h"
#include "config/given.h"
#include "config/names.h"
#include "config/values.h"

// ---- Numbers ----

// In vLLM, 8k is 8,000 and 8K is 8,192.
static bool read_count(const char *value, double *count, Error *error) {
    static const char UNITS[] = "kmgt";
    char *end;
    *count = strtod(value, &end);
    const char *unit = *end ? strchr(UNITS, tolower((unsigned char)*end)) : NULL;
    if (unit) *count *= pow(*end++ == *unit ? 1000 : 1024, (double)(unit - UNITS + 1));
    return (isdigit((unsigned char)*value) && !*end && *count < 0x1p60) ||
           error_set(error, ERROR_INVALID, "expected a number such as 8192, 8k or 8K, not '%.80s'",
                     value);
}

static bool set_number(const char *flag, double number, Settings *settings, Error *error) {
    return given_set(flag, arena_printf(&settings->strings, "%.0f", number), settings, error);
}

// A limit that is above pagoda's own is met by that.
static bool set_limit(const char *flag, const char *value, Settings *settings, Error *error) {
    double count, most = names_setting(text_of(flag), COMMAND_SERVE)->maximum;
    return read_count(value, &count, error) && set_number(flag, fmin(count, most), settings, error);
}

bool vllm_read_context_size(const char *value, Settings *settings, Error *error) {
    double count = 0;
    return (value_is_among("auto|-1", value) || read_count(value, &count, error)) &&
           set_number("--ctx-size", count, settings, error);
}

bool vllm_read_sequence_count(const char *value, Settings *settings, Error *error) {
    return set_limit("--parallel", value, settings, error);
}

bool vllm_read_batch_size(const char *value, Settings *settings, Error *error) {
    return set_limit("--batch-size", value, settings, error);
}

bool vllm_read_kv_memory(const char *value, Settings *settings, Error *error) {
    double bytes;
    return read_count(value, &bytes, error) && set_number("--kv-memory", bytes, settings, error);
}

bool vllm_read_gpu_share(const char *value, Settings *settings, Error *error) {
    char *end;
    double share = strtod(value, &end);
    if (*end || !(share > 0 && share <= 1))
        return error_set(error, ERROR_INVALID, "expected a number above 0, up to 1");
    return given_set("--gpu-memory", arena_printf(&settings->strings, "%g%%", 100 * share),
                     settings, error);
}

// ---- Words ----

bool vllm_read_kv_type(const char *value, Settings *settings, Error *error) {
    if (value_is_among("auto|float16|bfloat16", value))
        return given_set("--kv-type", "f16", settings, error);
    if (text_starts_with(text_of(value), TEXT("fp8")))
        return given_set("--kv-type", "q8", settings, error);
    return error_set(error, ERROR_UNSUPPORTED, "pagoda has no %.80s; use --kv-type", value);
}

// Most values only repeat what the model's config.json says. These convert float weights.
bool vllm_read_quantization(const char *value, Settings *settings, Error *error) {
    if (value_is_among("fp8", value)) return given_set("--quantize", "fp8", settings, error);
    if (value_is_among("bitsandbytes|experts_int8|rtn|torchao", value) || strstr(value, "_per_"))
        return error_set(error, ERROR_UNSUPPORTED,
                         "pagoda has no %.80s; use --quantize, as in --quantize q8_0", value);
    return peer_flag_ignore(TEXT("--quantization"), settings);
}

bool vllm_read_download_dir(const char *value, Settings *settings, Error *error) {
    (void)settings;
    return !setenv("HF_HUB_CACHE", value, 1) || error_errno(error, "cannot set HF_HUB_CACHE");
}

bool vllm_read_generation_source(const char *value, Settings *settings, Error *error) {
    if (value_is_among("auto", value))
        return peer_flag_ignore(TEXT("--generation-config"), settings);
    if (value_is_among("vllm", value))
        return given_defaults("--temp 1 --top-k 0 --top-p 1 --min-p 0 --repeat-penalty 1 "
                              "--n-predict -1",
                              settings, error);
    return error_set(error, ERROR_UNSUPPORTED,
                     "only auto and vllm are supported; use --override-generation-config");
}

// ---- JSON ----

bool vllm_read_adapter(const char *value, Settings *settings, Error *error) {
    if (*value == '{') {
        const Json *object = json_parse(&settings->strings, text_of(value), error);
        if (!object) return false;
        value = arena_printf(&settings->strings, "%s=%s", json_text(json_get(object, "name")).data,
                             json_text(json_get(object, "path")).data);
    }
    if (value && !strchr(value, '=')) return error_set(error, ERROR_INVALID, "expected NAME=PATH");
    return given_set("--lora", value, settings, error);
}

bool vllm_read_origins(const char *value, Settings *settings, Error *error) {
    const Json *origins = json_parse(&settings->strings, text_of(value), &(Error){0});
    if (!json_is(origins, JSON_ARRAY))
        return error_set(error, ERROR_INVALID,
                         "expected a JSON list, as in [\"https://example.com\"]");
    const char *list = "";
    for (size_t i = 0; list && i < origins->count; i++) {
        list = arena_printf(&settings->strings, "%s%s%s", list, i ? "," : "",
                            json_text(&origins->items[i]).data);
    }
    return !origins->count || given_set("--cors-origins", list, settings, error);
}

typedef struct {
    const char *key, *flag;
} MemberFlag;

static bool set_member(const Json *member, const MemberFlag *rows, size_t count, Settings *settings,
                       Error *error) {
    bool has_text = member->kind == JSON_NUMBER || member->kind == JSON_STRING;
    for (size_t i = 0; has_text && i < count; i++) {
        if (!text_is(member->key, rows[i].key)) continue;
        // Python writes whole numbers as 20.0 too.
        bool is_whole = member->kind == JSON_NUMBER && member->number == floor(member->number);
        return is_whole ? set_number(rows[i].flag, member->number, settings, error)
                        : given_set(rows[i].flag, member->text.data, settings, error);
    }
    return error_set(error, ERROR_UNSUPPORTED, "%s is not supported for \"%.*s\"",
                     json_kind_name(member->kind), TEXT_ARGS(member->key));
}

bool vllm_read_generation_member(const Json *member, Settings *settings, Error *error) {
    static const MemberFlag ROWS[] = {
        {"temperature", "--temp"},
        {"top_k", "--top-k"},
        {"top_p", "--top-p"},
        {"min_p", "--min-p"},
        {"repetition_penalty", "--repeat-penalty"},
        {"presence_penalty", "--presence-penalty"},
        {"frequency_penalty", "--frequency-penalty"},
        {"max_new_tokens", "--n-predict"},
    };
    return set_member(member, ROWS, COUNT_OF(ROWS), settings, error);
}

bool vllm_read_rope_member(const Json *member, Settings *settings, Error *error) {
    static const MemberFlag ROWS[] = {
        {"rope_type", "--rope-scaling"},
        {"type", "--rope-scaling"},
        {"factor", "--rope-scale"},
        {"rope_theta", "--rope-freq-base"},
        {"original_max_position_embeddings", "--yarn-orig-ctx"},
        {"beta_fast", "--yarn-beta-fast"},
        {"beta_slow", "--yarn-beta-slow"},
    };
    // Model cards repeat these, since vLLM replaces the whole object. Here the model's own stay.
    if (text_is_listed(member->key, "mrope_section mrope_interleaved partial_rotary_factor", ' '))
        return peer_flag_ignore(member->key, settings);
    return set_member(member, ROWS, COUNT_OF(ROWS), settings, error);
}

// `prefix` is the keys of the objects around the member, each with a dot after it.
static bool read_override(const char *prefix, const Json *member, Settings *settings,
                          Error *error) {
    Arena *arena = &settings->strings;
    const char *key = arena_printf(arena, "%s%s", prefix, member->key.data);
    if (!key || !(prefix = arena_printf(arena, "%s.", key))) return error_memory(error);
    if (member->kind == JSON_OBJECT) {
        bool is_rope = text_is_listed(member->key, "rope_scaling rope_parameters", ' ');
        for (const Json *item = member->items; item < member->items + member->count; item++) {
            if (is_rope ? !vllm_read_rope_member(item, settings, error)
                        : !read_override(prefix, item, settings, error))
                return false;
        }
        return true;
    }
    const char *type = member->kind == JSON_NUMBER ? "float" : "str", *text = member->text.data;
    if (member->kind == JSON_BOOL) {
        type = "bool";
        text = member->boolean ? "true" : "false";
    } else if (member->kind == JSON_ARRAY || member->kind == JSON_NULL || strchr(text, '"')) {
        return set_member(member, NULL, 0, settings, error);
    } else if (member->kind == JSON_NUMBER && !strpbrk(text, ".eE")) {
        type = "int";
    }
    return given_set("--override-kv", arena_printf(arena, "\"%s=%s:%s\"", key, type, text),
                     settings, error);
}

bool vllm_read_override_member(const Json *member, Settings *settings, Error *error) {
    return read_override("", member, settings, error);
}

bool vllm_read_pooler_member(const Json *member, Settings *settings, Error *error) {
    static const MemberFlag ROWS[] = {{"pooling_type", "--pooling"},
                                      {"seq_pooling_type", "--pooling"}};
    if (text_is_listed(member->key, "normalize use_activation", ' ') && json_true(member))
        return true;
    return set_member(member, ROWS, COUNT_OF(ROWS), settings, error);
}

// The counts size vLLM's buffers. Only "no pictures at all" means something here.
bool vllm_read_media_limit_member(const Json *member, Settings *settings, Error *error) {
    if (text_is(member->key, "image") && member->kind == JSON_NUMBER && member->number == 0)
        return given_set("--no-mmproj", "on", settings, error);
    const char *name =
        arena_printf(&settings->strings, "--limit-mm-per-prompt.%s", member->key.data);
    return name ? peer_flag_ignore(text_of(name), settings) : error_memory(error);
}
