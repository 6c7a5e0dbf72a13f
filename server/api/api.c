#include "server/api/api.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/common.h"
#include "server/api/conversation.h"

bool api_error_set(ApiError *error, Status status, const char *code, const char *format, ...) {
    *error = (ApiError){.status = status, .code = code};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->cause.message, sizeof error->cause.message, format, arguments);
    va_end(arguments);
    return false;
}

bool api_error_from(ApiError *error, const Error *cause, const char *param) {
    static const struct {
        Status status;
        const char *code;
    } kinds[ERROR_DEVICE + 1] = {
        [ERROR_INVALID] = {STATUS_BAD_REQUEST, "invalid_value"},
        [ERROR_UNSUPPORTED] = {STATUS_BAD_REQUEST, "unsupported_value"},
        [ERROR_NOT_FOUND] = {STATUS_NOT_FOUND, "model_not_found"},
        [ERROR_CONTEXT_FULL] = {STATUS_BAD_REQUEST, "context_length_exceeded"},
        [ERROR_UNAVAILABLE] = {STATUS_UNAVAILABLE, "model_unavailable"},
        [ERROR_DEVICE] = {STATUS_SERVER_ERROR, "device_fault"},
    };
    if (!kinds[cause->kind].code)
        return api_error_set(error, STATUS_SERVER_ERROR, "server_error", "%s", cause->message);
    api_error_set(error, kinds[cause->kind].status, kinds[cause->kind].code, "%s", cause->message);
    snprintf(error->param, sizeof error->param, "%s", param);
    return false;
}

bool api_error_memory(ApiError *error) {
    Error cause;
    error_memory(&cause);
    return api_error_from(error, &cause, "");
}

bool api_error_add_counts(ApiError *error, const Error *cause, size_t prompt_count,
                          int context_size) {
    if (cause->kind != ERROR_CONTEXT_FULL) return false;
    error->prompt_count = prompt_count;
    error->context_size = context_size;
    return false;
}

Query query_create(const Defaults *defaults, uint64_t seed, int32_t vocabulary_size) {
    Query query = {.vocabulary_size = vocabulary_size,
                   .template_variables = defaults->template_variables,
                   .add_generation_prompt = true,
                   .opens_new_turn = defaults->opens_new_turn,
                   .rules.parallel = true,
                   .thinking_budget = defaults->reasoning_budget,
                   .thinking_place = defaults->thinking_place,
                   .prompt_count = 1,
                   .choice_count = 1,
                   .request = defaults->request,
                   .has_max_tokens = defaults->has_max_tokens};
    if (!defaults->has_seed) query.request.seed = seed;
    if (defaults->reasoning == REASONING_ON) query.thinking = THINKING_ON;
    if (defaults->reasoning == REASONING_OFF) query.thinking = THINKING_OFF;
    return query;
}

const Json *api_parse_body(Text body, Arena *arena, ApiError *error) {
    Error cause;
    const Json *json = json_parse(arena, body, &cause);
    if (json_is(json, JSON_OBJECT)) return json;
    if (json) {
        error_set(&cause, ERROR_INVALID, "the body must be a JSON object, not %s",
                  json_kind_name(json->kind));
    }
    if (cause.kind == ERROR_MEMORY) {
        api_error_memory(error);
    } else {
        api_error_set(error, STATUS_BAD_REQUEST, "invalid_json", "%s", cause.message);
    }
    return NULL;
}

Json api_parse_arguments(const Json *spelled, Arena *arena, ApiError *error) {
    if (!spelled->text.size) return (Json){.kind = JSON_OBJECT};
    Error cause;
    const Json *parsed = json_parse(arena, spelled->text, &cause);
    if (!parsed && cause.kind == ERROR_MEMORY) api_error_memory(error);
    return json_is(parsed, JSON_OBJECT) ? *parsed : *spelled;
}

bool query_read(Query *query, const Dialect *dialect, const Json *body, Arena *arena,
                ApiError *error) {
    if (!dialect->read(body, arena, query, error)) return false;
    const Json *prefill = query->messages ? conversation_prefill(query) : NULL;
    query->has_prefill = json_text(json_get(prefill, "content")).size ||
                         json_text(json_get(prefill, "reasoning_content")).size;
    if (query->request.waits_for_store) query->request.max_tokens = 0;
    // JSON that ends with `stop` has to be whole, and a stop string could only cut it short.
    ResponseFormat format = query->rules.response;
    if (format == RESPONSE_JSON_OBJECT || format == RESPONSE_JSON_SCHEMA)
        query->request.stop_count = 0;
    return true;
}

bool query_limit_logprobs(Query *query, size_t prompt_count, ApiError *error) {
    Request *request = &query->request;
    if (!request->sampling.logprobs && !query->has_prompt_logprobs) return true;
    int top_count = MAX(request->sampling.top_count, query->prompt_top_count);
    size_t room = QUERY_MAX_LOGPROBS / (top_count + 1) / query->choice_count;
    size_t scored = request->score_prompt ? prompt_count : 0;
    if (scored + query->prompt_count > room) {
        Error cause;
        error_set(&cause, ERROR_INVALID,
                  "the reply would hold more than %d log probabilities; ask for fewer prompts, "
                  "answers or 'logprobs'",
                  QUERY_MAX_LOGPROBS);
        return api_error_from(error, &cause, "logprobs");
    }
    if (!request->sampling.logprobs) return true;
    int most = (int)((room - scored) / query->prompt_count);
    if (request->max_tokens < 0 || request->max_tokens > most) request->max_tokens = most;
    return true;
}

const char *query_prompt_field(const Query *query) {
    return query->messages ? "messages" : "prompt";
}

const char *query_grammar_field(const Query *query) {
    if (query->rules.response == RESPONSE_GBNF) return "grammar";
    return query->rules.response == RESPONSE_TEXT ? "tools" : "response_format";
}

bool api_set_member(Arena *arena, Json *object, const char *key, Json value, ApiError *error) {
    Json *members = ARENA_NEW(arena, Json, object->count + 1);
    if (!members) return api_error_memory(error);
    value.key = text_of(key);
    size_t count = 0;
    bool replaced = false;
    for (size_t i = 0; i < object->count; i++) {
        const Json *old = &object->items[i];
        bool is_key = text_equal(old->key, value.key);
        if (is_key || old->kind != JSON_NULL) members[count++] = is_key ? value : *old;
        replaced |= is_key;
    }
    if (!replaced) members[count++] = value;
    object->items = members;
    object->count = count;
    return true;
}

Json *api_create_list(Arena *arena, JsonKind kind, size_t count, Json **items, ApiError *error) {
    Json *list = ARENA_NEW(arena, Json, 1 + count);
    if (!list) {
        api_error_memory(error);
        return NULL;
    }
    *items = list + 1;
    *list = (Json){kind, .count = count, .items = *items};
    return list;
}

Json *api_copy_list(Arena *arena, const Json *given, size_t count, Json **items, ApiError *error) {
    Json *list = api_create_list(arena, JSON_ARRAY, count, items, error);
    if (list && count) memcpy(*items, given, count * sizeof *given);
    return list;
}

bool api_keep_json(Arena *arena, const Json **json) {
    if (!*json) return true;
    Json *copy = ARENA_NEW(arena, Json, 1);
    if (copy) *copy = **json;
    *json = copy;
    return copy && json_keep(arena, copy);
}

bool api_has_role(const Json *message, const char *roles) {
    return text_is_listed(json_text(json_get(message, "role")), roles, '|');
}

void api_append(cJSON *array, cJSON *item) {
    if (!cJSON_AddItemToArray(array, item)) cJSON_Delete(item);
}

void api_add_float(cJSON *object, const char *key, float value) {
    char digits[32];
    snprintf(digits, sizeof digits, "%g", value);
    cJSON_AddRawToObject(object, key, digits);
}

Event api_choice_event(const Reply *reply, size_t index) {
    const Choice *choice = &reply->choices[index];
    return (Event){EVENT_TEXT,
                   index,
                   buffer_text(&choice->content),
                   BUFFER_ITEMS(&choice->tokens, ScoredToken),
                   BUFFER_COUNT(&choice->tokens, ScoredToken),
                   .token_ids = token_list_of(&choice->token_ids)};
}

void api_write_sse(const char *name, cJSON *data, Buffer *out) {
    if (name) buffer_printf(out, "event: %s\n", name);
    buffer_append_text(out, TEXT("data: "));
    json_print(data, out);
    buffer_append_text(out, TEXT("\n\n"));
}
