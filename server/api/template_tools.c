#include "server/api/template_tools.h"

#include "base/common.h"
#include "engine/text/grammar/schema.h"

typedef struct {
    Arena *arena;
    ApiError *error;
} Editor;

typedef Json Edit(const Editor *editor, Json value);

static void set(const Editor *editor, Json *object, const char *key, Json value) {
    api_set_member(editor->arena, object, key, value, editor->error);
}

static void set_text(const Editor *editor, Json *object, const char *key, Text text) {
    set(editor, object, key, (Json){JSON_STRING, .text = text});
}

// Of an array or an object.
static Json edit_each(const Editor *editor, const Json *given, Edit *edit) {
    Json *items;
    const Json *list =
        api_create_list(editor->arena, given->kind, given->count, &items, editor->error);
    for (size_t i = 0; list && i < given->count; i++) {
        items[i] = edit(editor, given->items[i]);
        items[i].key = given->items[i].key;
    }
    return list ? *list : *given;
}

static Json complete_tool(const Editor *editor, Json tool) {
    static const Json empty[] = {{JSON_STRING, .key = TEXT("type"), .text = TEXT("object")},
                                 {JSON_OBJECT, .key = TEXT("properties")}};
    Json function = *json_get(&tool, "function");
    set_text(editor, &function, "description", json_text(json_get(&function, "description")));
    if (!json_get(&function, "parameters"))
        set(editor, &function, "parameters", (Json){JSON_OBJECT, .count = 2, .items = empty});
    set(editor, &tool, "function", function);
    return tool;
}

Json template_tools_complete(const Json *tools, Arena *arena, ApiError *error) {
    return edit_each(&(Editor){arena, error}, tools, complete_tool);
}

// One of the schema's types other than null, or a JSON null if it has none or takes any.
static Json main_type(const Json *schema) {
    static const struct {
        unsigned type;
        const char *name;
    } rows[] = {{TYPE_STRING, "string"}, {TYPE_NUMBER, "number"}, {TYPE_INTEGER, "integer"},
                {TYPE_BOOL, "boolean"},  {TYPE_ARRAY, "array"},   {TYPE_OBJECT, "object"}};
    unsigned types = schema_guess_types(json_get(schema, "type"));
    for (size_t i = 0; types != ALL_TYPES && i < COUNT_OF(rows); i++)
        if (types & rows[i].type) return (Json){JSON_STRING, .text = text_of(rows[i].name)};
    return (Json){JSON_NULL};
}

static Json simplify_parameter(const Editor *editor, Json schema) {
    if (schema.kind != JSON_OBJECT) schema = (Json){JSON_OBJECT};
    Json type = main_type(&schema);
    set(editor, &schema, "type", type);
    set(editor, &schema, "default", (Json){JSON_NULL});
    const Json *others = json_get(&schema, "additionalProperties");
    if (type.kind == JSON_STRING && text_is(type.text, "object") && !json_is(others, JSON_BOOL))
        set(editor, &schema, "additionalProperties",
            others ? simplify_parameter(editor, *others) : (Json){JSON_BOOL, .boolean = true});
    // This comes last, since each `set` drops what is null.
    set_text(editor, &schema, "description", json_text(json_get(&schema, "description")));
    return schema;
}

static Json simplify_tool(const Editor *editor, Json tool) {
    Json function = *json_get(&tool, "function"), parameters = *json_get(&function, "parameters");
    const Json *properties = json_get(&parameters, "properties");
    if (parameters.kind != JSON_OBJECT) return tool;
    set(editor, &parameters, "properties",
        json_is(properties, JSON_OBJECT) ? edit_each(editor, properties, simplify_parameter)
                                         : (Json){JSON_OBJECT});
    set(editor, &function, "parameters", parameters);
    set(editor, &tool, "function", function);
    return tool;
}

static bool takes_tools(const ChatTemplate *chat, const Json *tools, const Json *variables,
                        ApiError *error) {
    static const Json members[] = {{JSON_STRING, .key = TEXT("role"), .text = TEXT("user")},
                                   {JSON_STRING, .key = TEXT("content"), .text = TEXT("Hi")}};
    static const Json message = {JSON_OBJECT, .count = COUNT_OF(members), .items = members};
    ChatInput input = {&(Json){JSON_ARRAY, .count = 1, .items = &message}, tools, variables, true};
    ChatPrompt prompt = {0};
    Error cause;
    bool ok = chat_template_render(chat, &input, &prompt, &cause);
    if (!ok && cause.kind == ERROR_MEMORY) api_error_memory(error);
    buffer_free(&prompt.text);
    buffer_free(&prompt.from_user);
    return ok;
}

Json template_tools_fit(const ChatTemplate *chat, const Json *tools, const Json *variables,
                        Arena *arena, ApiError *error) {
    if (error->status || takes_tools(chat, tools, variables, error)) return *tools;
    Json simple = edit_each(&(Editor){arena, error}, tools, simplify_tool);
    return !error->status && takes_tools(chat, &simple, variables, error) ? simple : *tools;
}
