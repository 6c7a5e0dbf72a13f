// Ollama's messages are OpenAI's but for a few names, and for calls and results that have no ids.
#include <ctype.h>

#include "base/common.h"
#include "server/api/ollama.h"

// A result looks for its call among so many of the last message's, to keep the search short.
enum { MAX_SEARCHED_CALLS = 256 };

// The calls of the assistant's last message, which results are paired with.
typedef struct {
    const Json *items;
    size_t count;
    bool is_answered[MAX_SEARCHED_CALLS];
    size_t earlier_count; // of all messages before it
} OpenCalls;

static Json string_of(Text text) {
    return (Json){JSON_STRING, .text = text};
}

Json ollama_create_message(Text role, Text content, Arena *arena, ApiError *error) {
    Json message = {JSON_OBJECT};
    api_set_member(arena, &message, "role", string_of(role), error);
    api_set_member(arena, &message, "content", string_of(content), error);
    return message;
}

static Text call_name(const Json *call) {
    return json_text(json_get(json_get(call, "function"), "name"));
}

// Ollama takes a role in any letter case.
static void lower_role(const Fields *message, Arena *arena, Json *out) {
    const Json *role = fields_get(message, "role", JSON_STRING);
    if (!role) return;
    char *copy = arena_copy(arena, role->text);
    if (!copy) {
        api_error_memory(message->error);
        return;
    }
    for (size_t i = 0; i < role->text.size; i++) copy[i] = (char)tolower((uint8_t)copy[i]);
    api_set_member(arena, out, "role", string_of((Text){copy, role->text.size}), message->error);
}

// A tool and a call may both leave out their type.
static void default_type(Json *item, Arena *arena, ApiError *error) {
    if (item->kind == JSON_OBJECT && !json_text(json_get(item, "type")).size)
        api_set_member(arena, item, "type", string_of(TEXT("function")), error);
}

// A call's id is made from its number, so that it is the same in each turn and the cache hits.
static void translate_calls(const Fields *message, OpenCalls *open, Arena *arena, Json *out) {
    const Json *given = fields_get(message, "tool_calls", JSON_ARRAY);
    Json *calls;
    const Json *list = given && given->count ? api_copy_list(arena, given->items, given->count,
                                                             &calls, message->error)
                                             : NULL;
    if (!list) return;
    *open = (OpenCalls){calls, MIN(given->count, MAX_SEARCHED_CALLS),
                        .earlier_count = open->earlier_count + open->count};
    for (size_t i = 0; i < given->count; i++) {
        default_type(&calls[i], arena, message->error);
        if (calls[i].kind != JSON_OBJECT || json_text(json_get(&calls[i], "id")).size) continue;
        const char *id = arena_printf(arena, "call_%zu", open->earlier_count + i);
        if (!id) api_error_memory(message->error);
        if (id) api_set_member(arena, &calls[i], "id", string_of(text_of(id)), message->error);
    }
    api_set_member(arena, out, "tool_calls", *list, message->error);
}

// The call with the result's id, or else the first open one of the tool that it names, if any.
static const Json *take_call(OpenCalls *open, Text id, Text name) {
    for (size_t i = 0; i < open->count; i++) {
        const Json *call = &open->items[i];
        bool is_meant = id.size ? text_equal(id, json_text(json_get(call, "id")))
                                : !name.size || text_equal(name, call_name(call));
        if (open->is_answered[i] || !is_meant) continue;
        open->is_answered[i] = true;
        return call;
    }
    return NULL;
}

static void translate_result(const Fields *message, OpenCalls *open, Arena *arena, Json *out) {
    Text id = json_text(fields_get(message, "tool_call_id", JSON_STRING));
    Text name = json_text(fields_get(message, "tool_name", JSON_STRING));
    // LangChain has ids of its own, which it gives to results and not always to calls.
    const Json *call = take_call(open, id, name) ?: take_call(open, TEXT(""), name);
    if (call) id = json_text(json_get(call, "id")), name = call_name(call);
    if (id.size) api_set_member(arena, out, "tool_call_id", string_of(id), message->error);
    if (name.size) api_set_member(arena, out, "name", string_of(name), message->error);
}

static void translate_message(const Fields *message, OpenCalls *open, Arena *arena, Json *out) {
    if (!fields_ok(message)) return;
    lower_role(message, arena, out);
    const Json *thinking = fields_get(message, "thinking", JSON_STRING);
    if (json_text(thinking).size)
        api_set_member(arena, out, "reasoning_content", *thinking, message->error);
    // Harmony's template would show it a second time.
    if (thinking) api_set_member(arena, out, "thinking", (Json){JSON_NULL}, message->error);
    translate_calls(message, open, arena, out);
    if (api_has_role(out, "tool")) translate_result(message, open, arena, out);
}

// Gives `out` a copy of the list `key`, and returns its items. NULL if there is no such list.
static Json *copy_list(const Fields *body, const char *key, Arena *arena, Json *out) {
    const Json *given = fields_get(body, key, JSON_ARRAY);
    if (!given || !given->count) return NULL;
    Json *items;
    const Json *list = api_copy_list(arena, given->items, given->count, &items, body->error);
    return list && api_set_member(arena, out, key, *list, body->error) ? items : NULL;
}

Json ollama_translate_chat(const Fields *body, Arena *arena) {
    Json out = *body->object;
    const Json *given = json_get(body->object, "messages");
    Json *messages = copy_list(body, "messages", arena, &out);
    OpenCalls open = {0};
    for (size_t i = 0; messages && i < given->count && fields_ok(body); i++) {
        Fields message = fields_item(body, given, i);
        translate_message(&message, &open, arena, &messages[i]);
    }
    Json *tools = copy_list(body, "tools", arena, &out);
    for (size_t i = 0; tools && i < json_get(&out, "tools")->count; i++)
        default_type(&tools[i], arena, body->error);
    return out;
}
