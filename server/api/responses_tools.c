#include "base/common.h"
#include "server/api/custom_tools.h"
#include "server/api/options.h"
#include "server/api/responses.h"

// No name of OpenAI's has a dot, so "namespace.name" cannot be taken for another tool's.
#define NAME_SEPARATOR "."

enum {
    MAX_ENTRIES = 1024,        // of all `tools`, which each call of the answer is looked up in
    MAX_NAMESPACE_BYTES = 128, // each of its tools repeats it
};

static bool has_type(const Json *object, const char *type) {
    return text_is(json_text(json_get(object, "type")), type);
}

bool responses_is_hosted(const Json *tool) {
    return !has_type(tool, "function") && !has_type(tool, "custom") && !has_type(tool, "namespace");
}

// ---- From the client to the model ----

static Text join(Transcript *transcript, Text first, const char *separator, Text second) {
    if (!first.size || !second.size) return first.size ? first : second;
    size_t size = first.size + strlen(separator) + second.size;
    char *joined = ARENA_NEW(transcript->arena, char, size + 1);
    if (!joined) {
        api_error_memory(transcript->error);
        return second;
    }
    memcpy(stpcpy(mempcpy(joined, first.data, first.size), separator), second.data, second.size);
    return (Text){joined, size};
}

static Text read_name(const Fields *owner, Text namespace, Transcript *transcript) {
    return join(transcript, namespace, NAME_SEPARATOR,
                json_text(fields_require(owner, "name", JSON_STRING)));
}

// Of a call or a choice, which name their tool's namespace themselves.
static Text read_reference(const Fields *owner, Transcript *transcript) {
    return read_name(owner, json_text(fields_get(owner, "namespace", JSON_STRING)), transcript);
}

static void read_tool(const Fields *tool, Text namespace, Text preface, Transcript *transcript) {
    Text name = read_name(tool, namespace, transcript);
    Text description =
        join(transcript, preface, "\n", json_text(fields_get(tool, "description", JSON_STRING)));
    const Json *parameters = fields_get(tool, "parameters", JSON_OBJECT);
    if (has_type(tool->object, "custom")) {
        Fields format = fields_object(tool, "format");
        CustomFunction custom = custom_read_tool(&format, &format, description, transcript->arena);
        description = custom.description;
        parameters = custom.parameters;
    }
    transcript_add_tool(transcript, name, description, parameters,
                        fields_bool(tool, "strict", false));
}

// The model reads the namespace's description once, before that of its first tool.
static void read_namespace(const Fields *namespace, Transcript *transcript) {
    static const char *const types[] = {"function", "custom"};
    Text name = json_text(fields_require(namespace, "name", JSON_STRING));
    Text description = json_text(fields_get(namespace, "description", JSON_STRING));
    const Json *tools = fields_require(namespace, "tools", JSON_ARRAY);
    if (!name.size || name.size > MAX_NAMESPACE_BYTES) {
        fields_refuse(namespace, "name", "invalid_value", "must have 1 to %d bytes",
                      MAX_NAMESPACE_BYTES);
    }
    for (size_t i = 0; tools && i < tools->count && fields_ok(namespace); i++) {
        Fields tool = fields_item(namespace, tools, i);
        fields_keyword(&tool, "type", types, COUNT_OF(types));
        read_tool(&tool, name, i ? TEXT("") : description, transcript);
    }
}

static void read_tool_choice(const Fields *body, Transcript *transcript, TurnRules *rules) {
    static const char *const types[] = {"function", "custom"};
    if (!json_is(json_get(body->object, "tool_choice"), JSON_OBJECT)) {
        rules->tool_choice = options_read_tool_mode(body, "tool_choice");
        return;
    }
    Fields choice = fields_object(body, "tool_choice");
    fields_require(&choice, "type", JSON_STRING);
    fields_keyword(&choice, "type", types, COUNT_OF(types));
    rules->tool_choice = TOOL_CHOICE_NAMED;
    rules->tool_name = read_reference(&choice, transcript);
}

// Appends the entries of the owner's `tools` to `entries` as well.
static void read_list(const Fields *owner, Transcript *transcript, Buffer *entries) {
    const Json *tools = fields_get(owner, "tools", JSON_ARRAY);
    if (tools && BUFFER_COUNT(entries, Json) + tools->count > MAX_ENTRIES)
        fields_refuse(owner, "tools", "invalid_value", "may hold at most %d tools", MAX_ENTRIES);
    for (size_t i = 0; tools && i < tools->count && fields_ok(owner); i++) {
        Fields tool = fields_item(owner, tools, i);
        fields_require(&tool, "type", JSON_STRING);
        buffer_append(entries, &tools->items[i], sizeof(Json));
        if (has_type(tool.object, "namespace")) {
            read_namespace(&tool, transcript);
        } else if (!responses_is_hosted(tool.object)) {
            read_tool(&tool, TEXT(""), TEXT(""), transcript);
        }
    }
}

void responses_read_tools(const Fields *body, Transcript *transcript, Query *query) {
    Buffer entries = {0};
    read_list(body, transcript, &entries);
    size_t own_size = entries.size;
    const Json *input = json_get(body->object, "input");
    for (size_t i = 0; json_is(input, JSON_ARRAY) && i < input->count && fields_ok(body); i++) {
        if (!has_type(&input->items[i], RESPONSES_TOOLS_ITEM)) continue;
        Fields item = fields_item(body, input, i);
        read_list(&item, transcript, &entries);
    }
    if (entries.size > own_size) transcript_drop_redefined_tools(transcript);
    if (entries.failed) api_error_memory(body->error);
    Json *copies;
    query->client_tools = api_copy_list(transcript->arena, BUFFER_ITEMS(&entries, Json),
                                        BUFFER_COUNT(&entries, Json), &copies, body->error);
    buffer_free(&entries);
    read_tool_choice(body, transcript, &query->rules);
}

void responses_read_call(const Fields *item, Transcript *transcript) {
    bool is_custom = has_type(item->object, "custom_tool_call");
    Text id = json_text(fields_require(item, "call_id", JSON_STRING));
    Text name = read_reference(item, transcript);
    const Json *given =
        fields_require(item, is_custom ? CUSTOM_INPUT_KEY : "arguments", JSON_STRING);
    if (!given) return;
    // The item's own `input` serves as the one member of the arguments.
    Json arguments = is_custom ? (Json){JSON_OBJECT, .count = 1, .items = given}
                               : api_parse_arguments(given, transcript->arena, item->error);
    transcript_add_call(transcript, id, name, arguments);
}

// ---- And back ----

// The last of one name counts.
static bool find_among(const Json *tools, Text namespace, Text name, ResponsesTool *found) {
    for (size_t i = tools ? tools->count : 0; i--;) {
        const Json *tool = &tools->items[i];
        Text own = json_text(json_get(tool, "name"));
        if (has_type(tool, "namespace")) {
            if (!text_starts_with(name, own)) continue;
            Text rest = text_slice(name, own.size, name.size);
            if (text_starts_with(rest, TEXT(NAME_SEPARATOR)) &&
                find_among(json_get(tool, "tools"), own, text_slice(rest, 1, rest.size), found))
                return true;
        } else if (text_equal(own, name) && !responses_is_hosted(tool)) {
            *found = (ResponsesTool){namespace, own, has_type(tool, "custom")};
            return true;
        }
    }
    return false;
}

ResponsesTool responses_find_tool(const Query *query, Text name) {
    ResponsesTool found = {.name = name};
    find_among(query->client_tools, TEXT(""), name, &found);
    return found;
}
