#include "server/api/custom_tools.h"

#include "base/common.h"
#include "engine/text/grammar/custom.h"

// Its definition is empty if the input is any text.
static CustomGrammar read_grammar(const Fields *format, const Fields *details) {
    static const char *const types[] = {"text", "grammar"};
    static const char *const syntaxes[] = {[CUSTOM_LARK] = "lark", [CUSTOM_REGEX] = "regex"};
    if (format->object) fields_require(format, "type", JSON_STRING);
    if (!fields_keyword(format, "type", types, COUNT_OF(types))) return (CustomGrammar){0};
    fields_require(details, "syntax", JSON_STRING);
    CustomGrammar grammar = {fields_keyword(details, "syntax", syntaxes, COUNT_OF(syntaxes))};
    grammar.definition = json_text(fields_require(details, "definition", JSON_STRING));
    if (!grammar.definition.size || grammar.definition.size > CUSTOM_MAX_BYTES)
        fields_refuse(details, "definition", "invalid_value", "must have 1 to %d bytes",
                      CUSTOM_MAX_BYTES);
    return grammar;
}

static const Json *create_parameters(CustomGrammar grammar, Arena *arena, ApiError *error) {
    static const Json name = {JSON_STRING, .text = TEXT(CUSTOM_INPUT_KEY)};
    Json properties = {JSON_OBJECT}, *members;
    const Json *parameters = api_create_list(arena, JSON_OBJECT, 4, &members, error);
    if (!parameters || !api_set_member(arena, &properties, CUSTOM_INPUT_KEY,
                                       custom_grammar_schema(grammar), error))
        return NULL;
    properties.key = TEXT("properties");
    members[0] = (Json){JSON_STRING, .key = TEXT("type"), .text = TEXT("object")};
    members[1] = properties;
    members[2] = (Json){JSON_ARRAY, .key = TEXT("required"), .count = 1, .items = &name};
    members[3] = (Json){JSON_BOOL, .key = TEXT("additionalProperties")};
    return parameters;
}

CustomFunction custom_read_tool(const Fields *format, const Fields *details, Text description,
                                Arena *arena) {
    CustomGrammar grammar = read_grammar(format, details);
    CustomFunction function = {description, create_parameters(grammar, arena, format->error)};
    if (!grammar.definition.size || !fields_ok(format)) return function;
    Buffer text = {0};
    buffer_append_text(&text, description);
    buffer_printf(&text, "%sThe input follows this grammar:\n", description.size ? "\n" : "");
    buffer_append_text(&text, grammar.definition);
    const char *copy = text.failed ? NULL : arena_copy(arena, buffer_text(&text));
    if (copy) function.description = (Text){copy, text.size};
    if (!copy) api_error_memory(format->error);
    buffer_free(&text);
    return function;
}

cJSON *custom_create_input(Text arguments) {
    Arena arena = {0};
    Error ignored;
    cJSON *input = json_create_text(
        json_text(json_get(json_parse(&arena, arguments, &ignored), CUSTOM_INPUT_KEY)));
    arena_free(&arena);
    return input;
}

// Inside the input, a quote has an odd number of backslashes before it.
bool custom_ends_input(Text arguments, Text last_piece) {
    if (!text_ends_with(text_trim(last_piece), TEXT("}"))) return false;
    Text rest = text_trim(arguments);
    rest = text_trim(text_slice(rest, 0, rest.size - 1));
    if (!text_ends_with(rest, TEXT("\""))) return false;
    size_t start = rest.size - 1;
    while (start && rest.data[start - 1] == '\\') start--;
    return (rest.size - start) % 2;
}
