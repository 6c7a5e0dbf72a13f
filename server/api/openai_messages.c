#include "base/common.h"
#include "server/api/openai.h"

static bool is_role(Text role) {
    static const char *const roles[] = {"system",    "developer", "user",
                                        "assistant", "tool",      "function"};
    for (size_t i = 0; i < COUNT_OF(roles); i++) {
        if (text_is(role, roles[i])) return true;
    }
    return false;
}

static Text read_part(const Fields *part, bool in_last_message) {
    Text type = json_text(fields_require(part, "type", JSON_STRING));
    if (text_is(type, "text") || text_is(type, "refusal"))
        return json_text(fields_require(part, type.data, JSON_STRING));
    return options_media_placeholder(part, in_last_message);
}

static Text read_parts(const Fields *message, const Json *parts, bool is_last, Arena *arena) {
    Buffer joined = {0};
    for (size_t i = 0; i < parts->count && fields_ok(message); i++) {
        Fields part = fields_item(message, parts, i);
        if (i) buffer_append_text(&joined, TEXT("\n"));
        buffer_append_text(&joined, read_part(&part, is_last));
    }
    Text content = {arena_copy(arena, buffer_text(&joined)), joined.size};
    if (joined.failed || !content.data) api_error_memory(message->error);
    buffer_free(&joined);
    return content;
}

static Text read_content(const Fields *message, bool is_last, Arena *arena) {
    const Json *content = json_get(message->object, "content");
    if (json_is(content, JSON_ARRAY)) return read_parts(message, content, is_last, arena);
    if (content && content->kind != JSON_STRING)
        fields_refuse(message, "content", "invalid_type", "must be a string or an array of parts");
    return json_text(content);
}

// On the wire, arguments are JSON inside a string; templates expect the object itself. Arguments
// that a model once got wrong stay the string that they are.
static bool read_tool_call(const Fields *call, Arena *arena, Json *out) {
    fields_get(call, "id", JSON_STRING);
    if (!fields_require(call, "function", JSON_OBJECT)) return false;
    *out = *call->object;
    Json function = *json_get(call->object, "function");
    const Json *spelled = json_get(&function, "arguments");
    if (!json_is(spelled, JSON_STRING)) return true;
    Error error;
    const Json *parsed = json_parse(arena, spelled->text.size ? spelled->text : TEXT("{}"), &error);
    if (!parsed && error.kind == ERROR_MEMORY) return api_error_memory(call->error);
    if (!json_is(parsed, JSON_OBJECT)) return true;
    return api_set_member(arena, &function, "arguments", *parsed, call->error) &&
           api_set_member(arena, out, "function", function, call->error);
}

static bool read_tool_calls(const Fields *message, Arena *arena, Json *out) {
    const Json *given = fields_get(message, "tool_calls", JSON_ARRAY);
    if (!given) return fields_ok(message);
    Json *calls = ARENA_NEW(arena, Json, given->count);
    if (!calls) return api_error_memory(message->error);
    for (size_t i = 0; i < given->count; i++) {
        Fields call = fields_item(message, given, i);
        if (!read_tool_call(&call, arena, &calls[i])) return false;
    }
    // Templates ask whether a message has the member at all, so an empty list has to go.
    Json list = {given->count ? JSON_ARRAY : JSON_NULL, .count = given->count, .items = calls};
    return api_set_member(arena, out, "tool_calls", list, message->error);
}

// vLLM says `reasoning`; templates and llama-server say `reasoning_content`.
static bool read_reasoning(const Fields *message, Arena *arena, Json *out) {
    const Json *reasoning = json_get(message->object, "reasoning");
    if (fields_get(message, "reasoning_content", JSON_STRING) || !json_is(reasoning, JSON_STRING))
        return fields_ok(message);
    return api_set_member(arena, out, "reasoning_content", *reasoning, message->error);
}

static bool read_message(const Fields *message, bool is_last, Arena *arena, Json *out) {
    if (!is_role(json_text(fields_require(message, "role", JSON_STRING)))) {
        return fields_refuse(message, "role", "invalid_value",
                             "must be system, developer, user, assistant or tool");
    }
    *out = *message->object;
    Json content = {JSON_STRING, .text = read_content(message, is_last, arena)};
    fields_get(message, "tool_call_id", JSON_STRING);
    return read_reasoning(message, arena, out) && read_tool_calls(message, arena, out) &&
           api_set_member(arena, out, "content", content, message->error);
}

const Json *openai_read_messages(const Fields *body, Arena *arena) {
    const Json *given = fields_require(body, "messages", JSON_ARRAY);
    if (!given) return NULL;
    if (!given->count) fields_refuse(body, "messages", "invalid_value", "must not be empty");
    Json *messages;
    const Json *list = api_create_list(arena, JSON_ARRAY, given->count, &messages, body->error);
    if (!list) return NULL;
    for (size_t i = 0; i < given->count; i++) {
        Fields message = fields_item(body, given, i);
        if (!read_message(&message, i + 1 == given->count, arena, &messages[i])) return NULL;
    }
    return list;
}
