#include <errno.h>
#include <stdlib.h>

#include "base/common.h"
#include "server/api/openai.h"

enum {
    MAX_STOPS = 64,
    MAX_STOP_BYTES = 1024,
    MAX_TEMPERATURE = 100,
    COMPLETION_DEFAULT_TOKENS = 16,
    NO_LIMIT = -1,
};

// ---- Fields that cannot be honoured ----

// Clients send these by habit, so each is accepted while it asks for nothing: when it is empty,
// false, or has its neutral value.
typedef struct {
    const char *name;
    double neutral_number;
    const char *neutral_words[2];
} Unsupported;

static const Unsupported UNSUPPORTED[] = {
    {"n", .neutral_number = 1},
    {"best_of", .neutral_number = 1},
    {"frequency_penalty", .neutral_number = 0},
    {"presence_penalty", .neutral_number = 0},
    {"repetition_penalty", .neutral_number = 1},
    {"repeat_penalty", .neutral_number = 1},
    {"typical_p", .neutral_number = 1},
    {"mirostat", .neutral_number = 0},
    {"min_tokens", .neutral_number = 0},
    {"tool_choice", .neutral_words = {"none", "auto"}},
    {"function_call", .neutral_words = {"none", "auto"}},
    {"response_format", .neutral_words = {"text"}},
    {"modalities", .neutral_words = {"text"}},
    {.name = "logit_bias"},
    {.name = "stop_token_ids"},
    {.name = "tools"},
    {.name = "functions"},
    {.name = "web_search_options"},
    {.name = "audio"},
    {.name = "suffix"},
    {.name = "continue_final_message"},
    {.name = "grammar"},
    {.name = "json_schema"},
    {.name = "structured_outputs"},
};

static bool asks_for_nothing(const Unsupported *field, const Json *value) {
    if (value->kind == JSON_NUMBER) return value->number == field->neutral_number;
    if (!value->boolean && !value->count && !value->text.size) return true;
    // The word may stand alone, or as in {"type": "text"} and ["text"].
    if (value->kind == JSON_OBJECT) {
        value = json_get(value, "type");
    } else if (value->count == 1) {
        value = value->items;
    }
    for (size_t i = 0; i < COUNT_OF(field->neutral_words) && field->neutral_words[i]; i++) {
        if (text_is(json_text(value), field->neutral_words[i])) return true;
    }
    return false;
}

static void refuse_unsupported(const Fields *body) {
    for (const Unsupported *field = UNSUPPORTED; field < UNSUPPORTED + COUNT_OF(UNSUPPORTED);
         field++) {
        const Json *value = json_get(body->object, field->name);
        if (value && !asks_for_nothing(field, value)) {
            fields_refuse(body, field->name, "unsupported_parameter",
                          "is not supported with this value; leave it out");
        }
    }
}

// ---- Fields of both dialects ----

// Any 64 bits, signed or not. As in llama-server and vLLM, -1 asks for a random seed.
static void read_seed(const Fields *body, uint64_t *seed) {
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

static bool read_stops(const Fields *body, Arena *arena, Request *request) {
    const Json *stop = json_get(body->object, "stop");
    if (!stop) return true;
    const Json *items = stop->kind == JSON_ARRAY ? stop->items : stop;
    size_t count = stop->kind == JSON_ARRAY ? stop->count : 1;
    if (count > MAX_STOPS)
        return fields_refuse(body, "stop", "invalid_value", "may hold at most %d strings",
                             MAX_STOPS);
    Text *stops = ARENA_NEW(arena, Text, count);
    if (!stops) return api_error_memory(body->error);
    request->stops = stops;
    for (const Json *item = items; item < items + count; item++) {
        if (item->kind != JSON_STRING)
            return fields_refuse(body, "stop", "invalid_type",
                                 "must be a string or an array of them");
        if (item->text.size > MAX_STOP_BYTES) {
            return fields_refuse(body, "stop", "invalid_value",
                                 "may hold strings of at most %d bytes", MAX_STOP_BYTES);
        }
        if (item->text.size) stops[request->stop_count++] = item->text;
    }
    return true;
}

// -1 is llama-server's way to say "no limit".
static int read_max_tokens(const Fields *body, const char *key, int minimum, int fallback) {
    int64_t value;
    if (json_integer(json_get(body->object, key), &value) && value == NO_LIMIT) return NO_LIMIT;
    return json_get(body->object, key) ? fields_limit(body, key, minimum, minimum) : fallback;
}

static void read_common(const Fields *body, Arena *arena, Query *query) {
    Request *request = &query->request;
    Sampling *sampling = &request->sampling;
    refuse_unsupported(body);
    fields_get(body, "model", JSON_STRING);

    sampling->temperature = (float)fields_number(body, "temperature", 0, MAX_TEMPERATURE, 1);
    sampling->top_p = (float)fields_number(body, "top_p", 0, 1, 1);
    sampling->min_p = (float)fields_number(body, "min_p", 0, 1, 0);
    int top_k = fields_limit(body, "top_k", NO_LIMIT, 0);
    sampling->top_k = MAX(top_k, 0);
    read_seed(body, &request->seed);
    read_stops(body, arena, request);
    request->ignore_eos = fields_bool(body, "ignore_eos", false);
    request->cache_salt = json_text(fields_get(body, "cache_salt", JSON_STRING));

    Fields stream_options = fields_object(body, "stream_options");
    query->stream = fields_bool(body, "stream", false);
    query->include_usage = fields_bool(&stream_options, "include_usage", false);
}

// ---- Chat ----

bool openai_read_chat(const Json *json, Arena *arena, Query *query, ApiError *error) {
    const Fields body = {.object = json, .error = error};
    Request *request = &query->request;
    query->messages = openai_read_messages(&body, arena);
    query->template_variables = fields_get(&body, "chat_template_kwargs", JSON_OBJECT);
    query->add_generation_prompt = fields_bool(&body, "add_generation_prompt", true);
    read_common(&body, arena, query);

    int max_tokens = read_max_tokens(&body, "max_tokens", 1, NO_LIMIT);
    request->max_tokens = read_max_tokens(&body, "max_completion_tokens", 1, max_tokens);
    request->sampling.logprobs = fields_bool(&body, "logprobs", false);
    request->sampling.top_count = fields_integer(&body, "top_logprobs", 0, SAMPLE_MAX_TOP, 0);
    if (request->sampling.top_count && !request->sampling.logprobs)
        fields_refuse(&body, "top_logprobs", "invalid_value", "needs 'logprobs' to be true");
    return fields_ok(&body);
}

// ---- Completions ----

static bool read_prompt_tokens(const Fields *body, const Json *ids, Arena *arena, Query *query) {
    int32_t *tokens = ARENA_NEW(arena, int32_t, ids->count);
    if (!tokens) return api_error_memory(body->error);
    for (size_t i = 0; i < ids->count; i++) {
        int64_t id;
        if (!json_integer(&ids->items[i], &id) || id < 0 || id > INT32_MAX)
            return fields_refuse(body, "prompt", "invalid_value", "has no token id at index %zu",
                                 i);
        tokens[i] = (int32_t)id;
    }
    query->tokens = tokens;
    query->token_count = ids->count;
    return true;
}

static bool read_prompt(const Fields *body, Arena *arena, Query *query) {
    const Json *prompt = json_get(body->object, "prompt");
    if (!prompt) return fields_refuse(body, "prompt", "missing_required_parameter", "is required");
    const Json *first = prompt->kind == JSON_ARRAY && prompt->count ? prompt->items : NULL;
    if (json_is(first, JSON_STRING) || json_is(first, JSON_ARRAY)) {
        if (prompt->count > 1) {
            return fields_refuse(body, "prompt", "unsupported_parameter",
                                 "may hold only one prompt; send a request for each");
        }
        prompt = first;
    }
    if (prompt->kind == JSON_ARRAY) return read_prompt_tokens(body, prompt, arena, query);
    query->text = json_text(prompt);
    return prompt->kind == JSON_STRING ||
           fields_refuse(body, "prompt", "invalid_type",
                         "must be a string or an array of token ids");
}

bool openai_read_completion(const Json *json, Arena *arena, Query *query, ApiError *error) {
    const Fields body = {.object = json, .error = error};
    Request *request = &query->request;
    read_prompt(&body, arena, query);
    read_common(&body, arena, query);

    int max_tokens = read_max_tokens(&body, "max_tokens", 0, COMPLETION_DEFAULT_TOKENS);
    request->max_tokens = read_max_tokens(&body, "max_completion_tokens", 0, max_tokens);
    request->sampling.logprobs = json_get(json, "logprobs") != NULL;
    request->sampling.top_count = fields_integer(&body, "logprobs", 0, SAMPLE_MAX_TOP, 0);
    query->echo = fields_bool(&body, "echo", false);
    // The engine takes a request for no tokens only as one for the prompt's scores.
    request->score_prompt = (query->echo && request->sampling.logprobs) || !request->max_tokens;
    return fields_ok(&body);
}
