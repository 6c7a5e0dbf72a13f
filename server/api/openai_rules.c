#include "base/common.h"
#include "server/api/openai.h"

enum { MAX_TOOLS = 1024 };

// ---- Tools ----

static Text function_name(const Json *tool) {
    return json_text(json_get(json_get(tool, "function"), "name"));
}

static bool has_function(const Json *tools, Text name) {
    for (size_t i = 0; tools && i < tools->count; i++) {
        if (text_equal(function_name(&tools->items[i]), name)) return true;
    }
    return false;
}

// Both a tool and a mention of one are {"type": "function", "function": {"name": ...}}.
static bool check_function(const Fields *tool) {
    Text type = json_text(fields_require(tool, "type", JSON_STRING));
    if (!text_is(type, "function")) {
        return fields_refuse(tool, "type", "unsupported_value",
                             "is '%.*s', but only 'function' is supported", TEXT_ARGS(type));
    }
    fields_require(tool, "function", JSON_OBJECT);
    Fields function = fields_object(tool, "function");
    if (!json_text(fields_require(&function, "name", JSON_STRING)).size)
        fields_refuse(&function, "name", "invalid_value", "must not be empty");
    fields_get(&function, "description", JSON_STRING);
    fields_get(&function, "parameters", JSON_OBJECT);
    fields_get(&function, "strict", JSON_BOOL);
    return fields_ok(tool);
}

static bool check_mention(const Fields *mention, const Json *tools) {
    if (!check_function(mention)) return false;
    Text name = function_name(mention->object);
    return has_function(tools, name) ||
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

static bool read_mode(const Fields *fields, const char *key, TurnRules *rules) {
    static const char *const modes[] = {[TOOL_CHOICE_AUTO] = "auto",
                                        [TOOL_CHOICE_NONE] = "none",
                                        [TOOL_CHOICE_REQUIRED] = "required"};
    const Json *mode = fields_get(fields, key, JSON_STRING);
    if (!mode) return true;
    for (size_t i = 0; i < COUNT_OF(modes); i++) {
        rules->tool_choice = (ToolChoice)i;
        if (text_is(mode->text, modes[i])) return true;
    }
    return fields_refuse(fields, key, "invalid_value", "must be auto, none or required");
}

// The model is shown only the tools that it may call.
static bool read_allowed_tools(const Fields *choice, Arena *arena, TurnRules *rules) {
    fields_require(choice, "allowed_tools", JSON_OBJECT);
    Fields allowed = fields_object(choice, "allowed_tools");
    read_mode(&allowed, "mode", rules);
    const Json *mentions = read_tool_list(&allowed), *tools = rules->tools;
    rules->tools = NULL;
    for (size_t i = 0; mentions && i < mentions->count; i++) {
        Fields mention = fields_item(&allowed, mentions, i);
        if (!check_mention(&mention, tools)) return false;
    }
    if (!mentions || !tools) return true;
    Json *kept;
    Json *list = api_create_list(arena, JSON_ARRAY, tools->count, &kept, choice->error);
    if (!list) return false;
    list->count = 0;
    for (const Json *tool = tools->items; tool < tools->items + tools->count; tool++) {
        if (has_function(mentions, function_name(tool))) kept[list->count++] = *tool;
    }
    rules->tools = list;
    return true;
}

static bool read_tool_choice(const Fields *body, Arena *arena, TurnRules *rules) {
    if (!json_is(json_get(body->object, "tool_choice"), JSON_OBJECT))
        return read_mode(body, "tool_choice", rules);
    Fields choice = fields_object(body, "tool_choice");
    if (text_is(json_text(json_get(choice.object, "type")), "allowed_tools"))
        return read_allowed_tools(&choice, arena, rules);
    rules->tool_choice = TOOL_CHOICE_NAMED;
    rules->tool_name = function_name(choice.object);
    return check_mention(&choice, rules->tools);
}

void openai_read_tools(const Fields *body, Arena *arena, TurnRules *rules) {
    rules->tools = read_tool_list(body);
    for (size_t i = 0; rules->tools && i < rules->tools->count; i++) {
        Fields tool = fields_item(body, rules->tools, i);
        if (!check_function(&tool)) return;
    }
    rules->parallel = fields_bool(body, "parallel_tool_calls", true);
    read_tool_choice(body, arena, rules);
    if (!rules->tools && rules->tool_choice == TOOL_CHOICE_REQUIRED)
        fields_refuse(body, "tool_choice", "invalid_value",
                      "requires a call, but there is no tool");
}

// ---- The format of the content ----

static void set_format(const Fields *fields, const char *key, ResponseFormat format,
                       TurnRules *rules) {
    if (rules->response != RESPONSE_TEXT) {
        fields_refuse(fields, key, "invalid_value",
                      "cannot be combined with another field that sets the format");
    }
    rules->response = format;
}

// vLLM also takes a schema as JSON inside a string.
static bool read_schema(const Fields *fields, const char *key, Arena *arena, TurnRules *rules) {
    const Json *schema = json_get(fields->object, key);
    if (!schema) return false;
    Error cause = {0};
    if (schema->kind == JSON_STRING) schema = json_parse(arena, schema->text, &cause);
    if (cause.kind == ERROR_MEMORY) return api_error_memory(fields->error);
    if (!json_is(schema, JSON_OBJECT) && !json_is(schema, JSON_BOOL))
        return fields_refuse(fields, key, "invalid_type", "must be a JSON schema");
    set_format(fields, key, RESPONSE_JSON_SCHEMA, rules);
    rules->schema = schema;
    return true;
}

static void read_grammar(const Fields *fields, const char *key, TurnRules *rules) {
    Text gbnf = json_text(fields_get(fields, key, JSON_STRING));
    if (!gbnf.size) return;
    set_format(fields, key, RESPONSE_GBNF, rules);
    rules->gbnf = gbnf;
}

static void read_response_format(const Fields *body, Arena *arena, TurnRules *rules) {
    Fields format = fields_object(body, "response_format");
    if (!format.object || !format.object->count) return;
    Text type = json_text(fields_require(&format, "type", JSON_STRING));
    if (text_is(type, "text")) return;
    if (!text_is(type, "json_object") && !text_is(type, "json_schema")) {
        fields_refuse(&format, "type", "invalid_value", "must be text, json_object or json_schema");
        return;
    }
    // llama-server takes a schema beside either type.
    if (read_schema(&format, "schema", arena, rules)) return;
    if (text_is(type, "json_schema")) fields_require(&format, "json_schema", JSON_OBJECT);
    Fields wrapper = fields_object(&format, "json_schema");
    rules->strict = fields_bool(&wrapper, "strict", false);
    if (!read_schema(&wrapper, "schema", arena, rules)) rules->response = RESPONSE_JSON_OBJECT;
}

static void read_structured_outputs(const Fields *body, Arena *arena, TurnRules *rules) {
    static const Unsupported unsupported[] = {
        {.name = "regex"}, {.name = "choice"}, {.name = "structural_tag"}};
    Fields outputs = fields_object(body, "structured_outputs");
    fields_refuse_unsupported(&outputs, unsupported, COUNT_OF(unsupported));
    read_schema(&outputs, "json", arena, rules);
    read_grammar(&outputs, "grammar", rules);
    if (fields_bool(&outputs, "json_object", false))
        set_format(&outputs, "json_object", RESPONSE_JSON_OBJECT, rules);
}

void openai_read_format(const Fields *body, Arena *arena, TurnRules *rules) {
    read_response_format(body, arena, rules);
    read_schema(body, "json_schema", arena, rules);
    read_grammar(body, "grammar", rules);
    read_schema(body, "guided_json", arena, rules);
    read_grammar(body, "guided_grammar", rules);
    read_structured_outputs(body, arena, rules);
}
