#include "base/common.h"
#include "server/api/custom_tools.h"
#include "server/api/openai.h"
#include "server/api/parts.h"

// ---- Content ----

// Makes `lines` the member `key` of a message, and frees them.
static void set_lines(const Fields *message, const char *key, Buffer *lines, Arena *arena,
                      Json *out) {
    Json joined = {JSON_STRING, .text = {arena_copy(arena, buffer_text(lines)), lines->size}};
    if (lines->failed || !joined.text.data) api_error_memory(message->error);
    api_set_member(arena, out, key, joined, message->error);
    buffer_free(lines);
}

// Anthropic's part holds a string, and Mistral's a list of parts.
static void read_thinking(const Fields *part, Buffer *thought) {
    const Json *thinking = json_get(part->object, "thinking");
    buffer_append_text(thought, json_text(thinking));
    for (size_t i = 0; json_is(thinking, JSON_ARRAY) && i < thinking->count; i++)
        buffer_append_text(thought, json_text(json_get(&thinking->items[i], "text")));
}

static void read_parts(const Fields *message, const Json *parts, PartPlace place,
                       PictureList *pictures, Arena *arena, Json *out) {
    Text role = json_text(json_get(out, "role"));
    bool may_think = text_is(role, "assistant");
    if (text_is(role, "tool") || text_is(role, "function")) place = PART_IS_RESULT;
    Buffer content = {0}, thought = {0};
    for (size_t i = 0, line_count = 0; i < parts->count && fields_ok(message); i++) {
        Fields part = fields_item(message, parts, i);
        if (may_think &&
            text_ends_with(json_text(json_get(part.object, "type")), TEXT("thinking"))) {
            read_thinking(&part, &thought);
            continue;
        }
        Text text = parts_read_text(&part, place, pictures);
        if (line_count++ && picture_list_needs_break(pictures, buffer_text(&content), text))
            buffer_append_text(&content, TEXT("\n"));
        buffer_append_text(&content, text);
    }
    set_lines(message, "content", &content, arena, out);
    if (thought.size || thought.failed)
        set_lines(message, "reasoning_content", &thought, arena, out);
    buffer_free(&thought);
}

static bool read_content(const Fields *message, PartPlace place, PictureList *pictures,
                         Arena *arena, Json *out) {
    const Json *content = json_get(message->object, "content");
    if (json_is(content, JSON_ARRAY)) {
        read_parts(message, content, place, pictures, arena, out);
    } else if (content && content->kind != JSON_STRING) {
        fields_refuse(message, "content", "invalid_type", "must be a string or an array of parts");
    } else {
        Json text = {JSON_STRING, .text = json_text(content)};
        api_set_member(arena, out, "content", text, message->error);
    }
    return fields_ok(message);
}

// Ollama's place for pictures. They come before the content.
static bool read_images(const Fields *message, PartPlace place, PictureList *pictures, Arena *arena,
                        Json *out) {
    const Json *images = json_get(message->object, "images");
    if (!json_is(images, JSON_ARRAY) || !images->count) return true;
    for (size_t i = 0; i < images->count; i++)
        pictures->spelled_bytes += json_text(&images->items[i]).size;
    if (!pictures->arena)
        return place != PART_IS_NEW ||
               fields_refuse(message, "images", "unsupported_value",
                             "is not empty, but this model reads only text");
    Buffer content = {0};
    for (size_t i = 0; i < images->count && fields_ok(message); i++) {
        Fields image = {NULL, message->error, message, "images", true, i};
        buffer_append_text(
            &content, parts_add_picture(&image, json_text(&images->items[i]), false, pictures));
    }
    buffer_append_text(&content, json_text(json_get(out, "content")));
    set_lines(message, "content", &content, arena, out);
    return api_set_member(arena, out, "images", (Json){JSON_NULL}, message->error) &&
           fields_ok(message);
}

// vLLM says `reasoning`; templates and llama-server say `reasoning_content`.
static bool read_reasoning(const Fields *message, Arena *arena, Json *out) {
    const Json *reasoning = json_get(message->object, "reasoning");
    if (fields_get(message, "reasoning_content", JSON_STRING) || !json_is(reasoning, JSON_STRING))
        return fields_ok(message);
    return api_set_member(arena, out, "reasoning_content", *reasoning, message->error);
}

// ---- Calls ----

// Gives `call` the function in the field `key`, with its arguments parsed.
static bool read_function(const Fields *owner, const char *key, Arena *arena, Json *call) {
    const Json *given = fields_require(owner, key, JSON_OBJECT);
    if (!given) return false;
    Json function = *given;
    const Json *spelled = json_get(given, "arguments");
    if (json_is(spelled, JSON_STRING)) {
        Json arguments = api_parse_arguments(spelled, arena, owner->error);
        api_set_member(arena, &function, "arguments", arguments, owner->error);
    }
    return api_set_member(arena, call, "function", function, owner->error) && fields_ok(owner);
}

// Makes `call` that of the function which stands for its custom tool.
static bool read_custom_call(const Fields *given, Arena *arena, Json *call) {
    fields_require(given, "custom", JSON_OBJECT);
    Fields custom = fields_object(given, "custom");
    const Json *name = fields_require(&custom, "name", JSON_STRING);
    const Json *input = fields_require(&custom, CUSTOM_INPUT_KEY, JSON_STRING);
    Json function = {JSON_OBJECT}, arguments = {JSON_OBJECT, .count = 1, .items = input};
    return name && input && api_set_member(arena, &function, "name", *name, given->error) &&
           api_set_member(arena, &function, "arguments", arguments, given->error) &&
           api_set_member(arena, call, "type", (Json){JSON_STRING, .text = TEXT("function")},
                          given->error) &&
           api_set_member(arena, call, "custom", (Json){JSON_NULL}, given->error) &&
           api_set_member(arena, call, "function", function, given->error);
}

// Before `tool_calls` a message had one `function_call`, whose result came from the role
// `function`. Neither has an id, so the function's name serves as one.
static bool read_legacy_call(const Fields *message, Arena *arena, Json *call) {
    Fields function = fields_object(message, "function_call");
    const Json *name = fields_require(&function, "name", JSON_STRING);
    *call = (Json){JSON_OBJECT};
    return name && api_set_member(arena, call, "id", *name, message->error) &&
           read_function(message, "function_call", arena, call);
}

static bool read_call_id(const Fields *message, Arena *arena, Json *out) {
    const Json *name = json_get(message->object, "name");
    if (fields_get(message, "tool_call_id", JSON_STRING) || !json_is(name, JSON_STRING) ||
        !api_has_role(out, "function"))
        return fields_ok(message);
    return api_set_member(arena, out, "tool_call_id", *name, message->error);
}

static bool read_tool_calls(const Fields *message, Arena *arena, Json *out) {
    const Json *given = fields_get(message, "tool_calls", JSON_ARRAY);
    const Json *legacy = fields_get(message, "function_call", JSON_OBJECT);
    if (!given && !legacy) return fields_ok(message);
    size_t count = given ? given->count : 0;
    Json *calls = ARENA_NEW(arena, Json, count + 1);
    if (!calls) return api_error_memory(message->error);
    for (size_t i = 0; i < count; i++) {
        Fields call = fields_item(message, given, i);
        calls[i] = given->items[i];
        fields_get(&call, "id", JSON_STRING);
        if (openai_is_custom(call.object) ? !read_custom_call(&call, arena, &calls[i])
                                          : !read_function(&call, "function", arena, &calls[i]))
            return false;
    }
    if (!count && legacy && legacy->count && !read_legacy_call(message, arena, &calls[count++]))
        return false;
    // Templates ask whether a message has the member at all, so an empty list has to go.
    Json list = {count ? JSON_ARRAY : JSON_NULL, .count = count, .items = calls};
    return api_set_member(arena, out, "function_call", (Json){JSON_NULL}, message->error) &&
           api_set_member(arena, out, "tool_calls", list, message->error);
}

// ---- Messages ----

static bool read_message(const Fields *message, PartPlace place, PictureList *pictures,
                         Arena *arena, Json *out) {
    static const char *const roles[] = {"system",    "developer", "user",
                                        "assistant", "tool",      "function"};
    fields_require(message, "role", JSON_STRING);
    fields_keyword(message, "role", roles, COUNT_OF(roles));
    if (!fields_ok(message)) return false;
    *out = *message->object;
    return read_reasoning(message, arena, out) && read_tool_calls(message, arena, out) &&
           read_call_id(message, arena, out) &&
           read_content(message, place, pictures, arena, out) &&
           read_images(message, place, pictures, arena, out);
}

const Json *openai_read_messages(const Fields *body, PictureList *pictures, Arena *arena) {
    const Json *given = fields_require(body, "messages", JSON_ARRAY);
    if (!given) return NULL;
    if (!given->count) fields_refuse(body, "messages", "invalid_value", "must not be empty");
    Json *messages;
    const Json *list = api_create_list(arena, JSON_ARRAY, given->count, &messages, body->error);
    if (!list) return NULL;
    size_t history_count = parts_history_count(given);
    for (size_t i = 0; i < given->count; i++) {
        Fields message = fields_item(body, given, i);
        if (!read_message(&message, parts_place(i, history_count), pictures, arena, &messages[i]))
            return NULL;
    }
    return list;
}
