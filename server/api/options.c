#include "server/api/options.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>

#include "base/common.h"
#include "engine/requests/sampling_fields.h"
#include "server/api/thinking.h"

enum {
    MAX_STOPS = 64, // of strings, and of tokens
    MAX_STOP_BYTES = 1024,
    MAX_BAD_WORDS = 1024,
    MAX_BAD_WORD_BYTES = 256,
    MAX_BIASES = 16384,
    MAX_BIAS = 1000000,
};

static const Unsupported UNSUPPORTED[] = {
    // llama-server
    {"adaptive_target", .neutral_number = -DBL_MIN, .or_less = true},
    {.name = "mirostat"},
    {.name = "dynatemp_range"},
    // vLLM
    {"length_penalty", .neutral_number = 1},
    {"skip_special_tokens", .neutral_bool = true},
    {.name = "use_beam_search"},
    {.name = "allowed_token_ids"},
    {.name = "logits_processors"},
    {.name = "include_stop_str_in_output"},
    {.name = "truncate_prompt_tokens"},
};

// ---- Tokens ----

static bool is_token(const Query *query, const Json *id) {
    return id->kind == JSON_NUMBER && id->number >= 0 && id->number < query->vocabulary_size &&
           id->number == trunc(id->number);
}

const int32_t *options_read_tokens(const Fields *body, const char *key, const Json *ids,
                                   Arena *arena, const Query *query) {
    int32_t *tokens = ARENA_NEW(arena, int32_t, ids->count);
    if (!tokens) api_error_memory(body->error);
    for (size_t i = 0; tokens && i < ids->count; i++) {
        if (!is_token(query, &ids->items[i])) {
            fields_refuse(body, key, "invalid_value",
                          "has no token id at index %zu: the vocabulary has %d tokens", i,
                          query->vocabulary_size);
            return NULL;
        }
        tokens[i] = (int32_t)ids->items[i].number;
    }
    return tokens;
}

static bool read_stop_tokens(const Fields *body, Arena *arena, Query *query) {
    const char *key = "stop_token_ids";
    const Json *ids = fields_get(body, key, JSON_ARRAY);
    if (!ids) return true;
    if (ids->count > MAX_STOPS)
        return fields_refuse(body, key, "invalid_value", "may hold at most %d ids", MAX_STOPS);
    query->request.stop_tokens = options_read_tokens(body, key, ids, arena, query);
    query->request.stop_token_count = ids->count;
    return fields_ok(body);
}

static bool spells_integer(Text key) {
    size_t sign_size = text_starts_with(key, TEXT("-"));
    return key.size > sign_size &&
           sign_size + strspn(key.data + sign_size, "0123456789") == key.size;
}

// A text stands for each of its tokens.
static bool add_bias(const Json *target, float bias, const Query *query, Buffer *biases) {
    if (is_token(query, target)) {
        buffer_append(biases, &(TokenBias){(int32_t)target->number, bias}, sizeof(TokenBias));
        return true;
    }
    Buffer tokens = {0};
    TokenizerInput input = {target->text, .token_limit = MAX_BIASES};
    bool ok = target->kind == JSON_STRING && query->tokenizer &&
              tokenizer_encode(query->tokenizer, &input, &tokens, &(Error){0});
    for (size_t i = 0; ok && i < BUFFER_COUNT(&tokens, int32_t); i++) {
        Json id = {JSON_NUMBER, .number = BUFFER_ITEMS(&tokens, int32_t)[i]};
        ok = add_bias(&id, bias, query, biases);
    }
    buffer_free(&tokens);
    return ok;
}

// OpenAI's member "15": -100, or llama-server's item [15, -100]. In both, false bans the token, and
// a text may stand in place of the id.
static bool read_bias(const Json *entry, bool is_member, const Query *query, Buffer *biases) {
    Json target = {JSON_NULL};
    if (is_member) {
        target = spells_integer(entry->key)
                     ? (Json){JSON_NUMBER, .number = strtod(entry->key.data, NULL)}
                     : (Json){JSON_STRING, .text = entry->key};
    } else if (entry->kind == JSON_ARRAY && entry->count == 2) {
        target = entry->items[0];
        entry = &entry->items[1];
    }
    bool is_ban = entry->kind == JSON_BOOL && !entry->boolean;
    bool is_bias = entry->kind == JSON_NUMBER && fabs(entry->number) <= MAX_BIAS;
    return (is_ban || is_bias) &&
           add_bias(&target, is_ban ? -INFINITY : (float)entry->number, query, biases);
}

static bool read_biases(const Fields *body, Arena *arena, Query *query) {
    const char *key = "logit_bias";
    const Json *given = json_get(body->object, key);
    if (!json_is(given, JSON_ARRAY)) given = fields_get(body, key, JSON_OBJECT);
    if (!given) return true;
    Buffer biases = {0};
    for (size_t i = 0; i < given->count && fields_ok(body); i++) {
        if (!read_bias(&given->items[i], given->kind == JSON_OBJECT, query, &biases)) {
            fields_refuse(body, key, "invalid_value",
                          "must give each token id, from 0 to %d, false or a number within %d of 0",
                          query->vocabulary_size - 1, MAX_BIAS);
        } else if (MAX(given->count, BUFFER_COUNT(&biases, TokenBias)) > MAX_BIASES) {
            fields_refuse(body, key, "invalid_value", "may hold at most %d tokens", MAX_BIASES);
        }
    }
    query->request.biases = (const TokenBias *)arena_copy(arena, buffer_text(&biases));
    query->request.bias_count = BUFFER_COUNT(&biases, TokenBias);
    if (biases.failed || !query->request.biases) api_error_memory(body->error);
    buffer_free(&biases);
    return fields_ok(body);
}

// ---- Texts ----

typedef struct {
    const char *key;
    int most_count, most_bytes;
} TextsField;

// A string or an array of them, without the empty ones.
static bool read_texts(const Fields *body, TextsField field, const Json *given, Arena *arena,
                       const Text **texts, size_t *text_count) {
    const char *key = field.key;
    const Json *items = given->kind == JSON_ARRAY ? given->items : given;
    size_t count = given->kind == JSON_ARRAY ? given->count : 1;
    if (count > (size_t)field.most_count)
        return fields_refuse(body, key, "invalid_value", "may hold at most %d strings",
                             field.most_count);
    Text *read = ARENA_NEW(arena, Text, count);
    if (!read) return api_error_memory(body->error);
    *texts = read, *text_count = 0;
    for (const Json *item = items; item < items + count; item++) {
        if (item->kind != JSON_STRING)
            return fields_refuse(body, key, "invalid_type", "must be a string or an array of them");
        if (item->text.size > (size_t)field.most_bytes) {
            return fields_refuse(body, key, "invalid_value", "may hold strings of at most %d bytes",
                                 field.most_bytes);
        }
        if (item->text.size) read[(*text_count)++] = item->text;
    }
    return true;
}

static void read_bad_words(const Fields *body, Arena *arena, Request *request) {
    TextsField field = {"bad_words", MAX_BAD_WORDS, MAX_BAD_WORD_BYTES};
    const Json *given = json_get(body->object, field.key);
    if (given) read_texts(body, field, given, arena, &request->bad_words, &request->bad_word_count);
}

// SillyTavern may send the array inside a string, and text-generation-webui's presets have it there
// without its brackets.
static const Json *parse_quoted_array(Text text, Arena *arena) {
    text = text_trim(text);
    if (!text_starts_with(text, TEXT("[")))
        text = text_of(arena_printf(arena, "[%.*s]", (int)text.size, text.data) ?: "");
    return json_parse(arena, text, &(Error){0});
}

static void read_breakers(const Fields *body, Arena *arena, Dry *dry) {
    TextsField field = {"dry_sequence_breakers", DRY_MAX_BREAKERS, DRY_MAX_BREAKER_BYTES};
    const Json *given = json_get(body->object, field.key);
    if (!given || dry->multiplier == 0) return;
    if (given->kind == JSON_STRING) given = parse_quoted_array(given->text, arena);
    dry->has_breakers =
        json_is(given, JSON_ARRAY)
            ? read_texts(body, field, given, arena, &dry->breakers, &dry->breaker_count)
            : fields_refuse(body, field.key, "invalid_type", "must be an array of strings");
}

// ---- Sampling ----

// A name that is not known is skipped, as in llama-server: front ends list other servers' too.
static void read_samplers(const Fields *body, SamplerOrder *order) {
    const char *key = "samplers";
    const Json *given = json_get(body->object, key);
    if (json_is(given, JSON_STRING)) {
        sampler_order_parse(order, given->text);
        return;
    }
    if (!fields_get(body, key, JSON_ARRAY)) return;
    *order = (SamplerOrder){.is_given = true};
    for (const Json *name = given->items; name < given->items + given->count; name++) {
        if (name->kind != JSON_STRING)
            fields_refuse(body, key, "invalid_type", "must be a string or an array of them");
        sampler_order_add_name(order, json_text(name));
    }
}

// Any 64 bits, signed or not. As in llama-server and vLLM, -1 asks for a random seed.
void options_read_seed(const Fields *body, uint64_t *seed) {
    const Json *json = fields_get(body, "seed", JSON_NUMBER);
    int64_t value;
    if (!json) return;
    if (json_integer(json, &value)) {
        if (value != -1) *seed = (uint64_t)value;
        return;
    }
    char *end;
    errno = 0;
    *seed = strtoull(json->text.data, &end, 10);
    if (errno || *end || json->number < 0)
        fields_refuse(body, "seed", "invalid_value", "must be a whole number of at most 64 bits");
}

static void read_sampling_field(const Fields *body, const char *key, const SamplingField *field,
                                Request *request) {
    if (!key || !json_get(body->object, key)) return;
    double value = field->type == SAMPLING_REAL
                       ? fields_number(body, key, field->minimum, field->maximum, field->neutral)
                       : fields_limit(body, key, (int)field->minimum, 0);
    sampling_field_set(field, request, value);
}

void options_read_sampling(const Fields *body, Arena *arena, Query *query) {
    Request *request = &query->request;
    fields_refuse_unsupported(body, UNSUPPORTED, COUNT_OF(UNSUPPORTED));
    for (int i = 0; i < SAMPLING_FIELD_COUNT; i++) {
        const SamplingField *field = &SAMPLING_FIELDS[i];
        read_sampling_field(body, field->name, field, request);
        read_sampling_field(body, field->alias, field, request);
    }
    read_samplers(body, &request->samplers);
    read_breakers(body, arena, &request->dry);
    read_bad_words(body, arena, request);
    request->min_tokens = fields_limit(body, "min_tokens", 0, request->min_tokens);
    options_read_seed(body, &request->seed);
    read_biases(body, arena, query);
    read_stop_tokens(body, arena, query);
    request->ignore_eos = fields_bool(body, "ignore_eos", request->ignore_eos);
    request->cache_salt = json_text(fields_get(body, "cache_salt", JSON_STRING));
    request->skips_cache = !fields_bool(body, "cache_prompt", true);
    request->waits_for_store = fields_bool(body, "prefill_only", false);
    request->priority = options_read_priority(body);
    query->stream = fields_bool(body, "stream", false);
}

bool options_read_stops(const Fields *body, const char *key, Arena *arena, Request *request) {
    const Json *given = json_get(body->object, key);
    return !given || read_texts(body, (TextsField){key, MAX_STOPS, MAX_STOP_BYTES}, given, arena,
                                &request->stops, &request->stop_count);
}

void options_read_lines(const Fields *body, Request *request) {
    request->lines =
        (LineLimit){fields_limit(body, "n_indent", 0, 0),
                    fields_number(body, "t_max_predict_ms", -INFINITY, INFINITY, 0) / 1e3};
}

int options_read_priority(const Fields *body) {
    int64_t value = 0;
    const Json *given = fields_get(body, "priority", JSON_NUMBER);
    if (given && !json_integer(given, &value))
        fields_refuse(body, "priority", "invalid_value", "must be a whole number");
    return (int)MIN(MAX(value, INT_MIN), INT_MAX);
}

int options_read_limit(const Fields *body, const char *key, int minimum, int fallback) {
    const Json *value = json_get(body->object, key);
    if (!value) return fallback;
    return value->number == OPTIONS_NO_LIMIT ? OPTIONS_NO_LIMIT
                                             : fields_limit(body, key, minimum, minimum);
}

// ---- The conversation ----

static const Json *merge_variables(const Json *defaults, const Json *given, Arena *arena,
                                   ApiError *error) {
    if (!defaults || !given) return given ? given : defaults;
    Json *members;
    Json *merged =
        api_create_list(arena, JSON_OBJECT, defaults->count + given->count, &members, error);
    if (!merged) return NULL;
    merged->count = 0;
    for (size_t i = 0; i < defaults->count; i++) {
        if (!json_get(given, defaults->items[i].key.data))
            members[merged->count++] = defaults->items[i];
    }
    for (size_t i = 0; i < given->count; i++) {
        if (given->items[i].kind != JSON_NULL) members[merged->count++] = given->items[i];
    }
    return merged;
}

void options_read_template(const Fields *body, Arena *arena, Query *query) {
    Fields variables = fields_object(body, "chat_template_kwargs");
    query->template_variables =
        merge_variables(query->template_variables, variables.object, arena, body->error);
    thinking_read(body, query);
}

ToolChoice options_read_tool_mode(const Fields *fields, const char *key) {
    static const char *const modes[] = {[TOOL_CHOICE_AUTO] = "auto",
                                        [TOOL_CHOICE_NONE] = "none",
                                        [TOOL_CHOICE_REQUIRED] = "required"};
    return fields_keyword(fields, key, modes, COUNT_OF(modes));
}
