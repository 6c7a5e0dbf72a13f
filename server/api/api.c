#include "server/api/api.h"

#include <stdarg.h>
#include <stdio.h>

bool api_error_set(ApiError *error, Status status, const char *code, const char *format, ...) {
    *error = (ApiError){.status = status, .code = code};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->cause.message, sizeof error->cause.message, format, arguments);
    va_end(arguments);
    return false;
}

bool api_error_from(ApiError *error, const Error *cause, const char *param) {
    static const char *const client_codes[ERROR_SYSTEM + 1] = {
        [ERROR_INVALID] = "invalid_value",
        [ERROR_UNSUPPORTED] = "unsupported_value",
        [ERROR_CONTEXT_FULL] = "context_length_exceeded",
    };
    const char *code = client_codes[cause->kind];
    if (!code)
        return api_error_set(error, STATUS_SERVER_ERROR, "server_error", "%s", cause->message);
    api_error_set(error, STATUS_BAD_REQUEST, code, "%s", cause->message);
    snprintf(error->param, sizeof error->param, "%s", param);
    return false;
}

bool api_error_memory(ApiError *error) {
    Error cause;
    error_memory(&cause);
    return api_error_from(error, &cause, "");
}

Query query_create(const Request *defaults, int32_t vocabulary_size) {
    return (Query){.vocabulary_size = vocabulary_size, .rules.parallel = true,.add_generation_prompt = true,
                   .thinking_budget = -1,
                   .prompt_count = 1, .choice_count = 1,
                   .request = *defaults};
}

bool query_read(Query *query, const Dialect *dialect, Text body, Arena *arena, ApiError *error) {
    Error cause;
    const Json *json = json_parse(arena, body, &cause);
    query->body = json;
    if (json_is(json, JSON_OBJECT)) return dialect->read(json, arena, query, error);
    if (json) {
        error_set(&cause, ERROR_INVALID, "the body must be a JSON object, not %s",
                  json_kind_name(json->kind));
    }
    if (cause.kind == ERROR_MEMORY) return api_error_memory(error);
    return api_error_set(error, STATUS_BAD_REQUEST, "invalid_json", "%s", cause.message);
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
    for (const Json *old = object->items; old < object->items + object->count; old++) {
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

void api_append(cJSON *array, cJSON *item) {
    if (!cJSON_AddItemToArray(array, item)) cJSON_Delete(item);
}

void api_write_sse(const char *name, cJSON *data, Buffer *out) {
    if (name) buffer_printf(out, "event: %s\n", name);
    buffer_append_text(out, TEXT("data: "));
    json_print(data, out);
    buffer_append_text(out, TEXT("\n\n"));
}
