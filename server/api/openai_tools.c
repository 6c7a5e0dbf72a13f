#include "base/common.h"
#include "engine/text/grammar/interner.h"
#include "server/api/custom_tools.h"
#include "server/api/openai.h"

enum { MAX_TOOLS = 1024 };

// Of the member that has a tool's name.
static const char *key_of(const Json *tool) {
    return openai_is_custom(tool) ? "custom" : "function";
}

static Text function_name(const Json *tool) {
    return json_text(json_get(json_get(tool, key_of(tool)), "name"));
}

bool openai_is_custom(const Json *tool) {
    return text_is(json_text(json_get(tool, "type")), "custom");
}

bool openai_calls_custom(const Query *query, Text name) {
    const Json *tools = query->client_tools;
    for (size_t i = 0; tools && i < tools->count; i++)
        if (text_equal(function_name(&tools->items[i]), name))
            return openai_is_custom(&tools->items[i]);
    return false;
}

// Both a tool and a mention of one are {"type": "function", "function": {"name": ...}}, or the
// same with "custom".
static bool check_function(const Fields *tool) {
    Text type = json_text(fields_require(tool, "type", JSON_STRING));
    const char *key = key_of(tool->object);
    if (!text_is(type, key)) {
        return fields_refuse(tool, "type", "unsupported_value",
                             "is '%.*s', but only 'function' and 'custom' are supported",
                             TEXT_ARGS(type));
    }
    fields_require(tool, key, JSON_OBJECT);
    Fields function = fields_object(tool, key);
    if (!json_text(fields_require(&function, "name", JSON_STRING)).size)
        fields_refuse(&function, "name", "invalid_value", "must not be empty");
    fields_get(&function, "description", JSON_STRING);
    fields_get(&function, "parameters", JSON_OBJECT);
    fields_get(&function, "strict", JSON_BOOL);
    return fields_ok(tool);
}

// `names` are those of the tools. Gives the number of the one that is mentioned.
static bool find_mention(const Fields *mention, const Interner *names, uint32_t *number) {
    if (!check_function(mention)) return false;
    Text name = function_name(mention->object);
    return interner_find(names, name.data, name.size, number) ||
           fields_refuse(mention, NULL, "invalid_value", "names '%.*s', which is not in 'tools'",
                         TEXT_ARGS(name));
}

// NULL for an empty list too.
static const Json *read_tool_list(const Fields *fields) {
    const Json *list = fields_get(fields, "tools", JSON_ARRAY);
    if (list && list->count > MAX_TOOLS)
        fields_refuse(fields, "tools", "invalid_value", "may hold at most %d tools", MAX_TOOLS);
    return list && list->count && fields_ok(fields) ? list : NULL;
}

// The model is shown only the tools that it may call.
static bool read_allowed_tools(const Fields *choice, const Interner *names, Arena *arena,
                               TurnRules *rules) {
    fields_require(choice, "allowed_tools", JSON_OBJECT);
    Fields allowed = fields_object(choice, "allowed_tools");
    rules->tool_choice = options_read_tool_mode(&allowed, "mode");
    const Json *mentions = read_tool_list(&allowed), *tools = rules->tools;
    rules->tools = NULL;
    bool is_mentioned[MAX_TOOLS] = {0};
    uint32_t number = 0;
    for (size_t i = 0; mentions && i < mentions->count; i++) {
        Fields mention = fields_item(&allowed, mentions, i);
        if (!find_mention(&mention, names, &number)) return false;
        is_mentioned[number] = true;
    }
    if (!mentions || !tools) return true;
    Json *kept;
    Json *list = api_create_list(arena, JSON_ARRAY, tools->count, &kept, choice->error);
    if (!list) return false;
    list->count = 0;
    for (const Json *tool = tools->items; tool < tools->items + tools->count; tool++) {
        Text name = function_name(tool);
        if (interner_find(names, name.data, name.size, &number) && is_mentioned[number])
            kept[list->count++] = *tool;
    }
    rules->tools = list;
    return true;
}

static void read_tool_choice(const Fields *body, const Interner *names, Arena *arena,
                             TurnRules *rules) {
    if (!json_is(json_get(body->object, "tool_choice"), JSON_OBJECT)) {
        rules->tool_choice = options_read_tool_mode(body, "tool_choice");
        return;
    }
    Fields choice = fields_object(body, "tool_choice");
    if (text_is(json_text(json_get(choice.object, "type")), "allowed_tools")) {
        read_allowed_tools(&choice, names, arena, rules);
        return;
    }
    rules->tool_choice = TOOL_CHOICE_NAMED;
    rules->tool_name = function_name(choice.object);
    find_mention(&choice, names, &(uint32_t){0});
}

// The function that stands for a custom tool.
static Json read_custom_tool(const Fields *tool, Arena *arena) {
    Fields custom = fields_object(tool, "custom"), format = fields_object(&custom, "format");
    Fields details = fields_object(&format, "grammar");
    CustomFunction read = custom_read_tool(
        &format, &details, json_text(json_get(custom.object, "description")), arena);
    Json function = {JSON_OBJECT}, whole = {JSON_OBJECT};
    if (!fields_ok(tool)) return whole;
    api_set_member(arena, &function, "name", *json_get(custom.object, "name"), tool->error);
    api_set_member(arena, &function, "description", (Json){JSON_STRING, .text = read.description},
                   tool->error);
    api_set_member(arena, &function, "parameters", *read.parameters, tool->error);
    api_set_member(arena, &whole, "type", (Json){JSON_STRING, .text = TEXT("function")},
                   tool->error);
    api_set_member(arena, &whole, "function", function, tool->error);
    return whole;
}

void openai_read_tools(const Fields *body, Arena *arena, Query *query) {
    TurnRules *rules = &query->rules;
    Interner names = {0};
    const Json *given = read_tool_list(body);
    Json *tools = NULL;
    rules->tools =
        given ? api_create_list(arena, JSON_ARRAY, given->count, &tools, body->error) : NULL;
    for (size_t i = 0; rules->tools && i < given->count; i++) {
        Fields tool = fields_item(body, given, i);
        if (!check_function(&tool)) break;
        tools[i] = openai_is_custom(tool.object) ? read_custom_tool(&tool, arena) : *tool.object;
        if (openai_is_custom(tool.object)) query->client_tools = given;
        Text name = function_name(tool.object);
        interner_add(&names, name.data, name.size);
    }
    if (names.failed) api_error_memory(body->error);
    rules->parallel = fields_bool(body, "parallel_tool_calls", true);
    if (fields_ok(body)) read_tool_choice(body, &names, arena, rules);
    interner_free(&names);
    if (!rules->tools && rules->tool_choice == TOOL_CHOICE_REQUIRED)
        fields_refuse(body, "tool_choice", "invalid_value",
                      "requires a call, but there is no tool");
}
