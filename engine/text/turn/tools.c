// Writes the grammar of each tool's name and arguments.
#include <stdio.h>

#include "base/common.h"
#include "engine/text/grammar/language.h"
#include "engine/text/grammar/schema.h"
#include "engine/text/turn/delimited.h"
#include "engine/text/turn/formats.h"
#include "engine/text/turn/values.h"
#include "engine/text/turn/writer.h"

enum { MAX_PARAMETERS = 1024 };

static bool check_size(const Writer *writer) {
    return writer->gbnf.size <= GRAMMAR_MAX_BYTES ||
           error_set(writer->error, ERROR_INVALID, "the tools make a grammar of more than %d bytes",
                     GRAMMAR_MAX_BYTES);
}

// ---- Arguments ----

// A client passes on the tools of many authors, so one sloppy schema must not fail the request.
static SchemaMode mode_of(const Json *function) {
    return json_true(json_get(function, "strict")) ? SCHEMA_STRICT_ARGUMENTS : SCHEMA_FORGIVING;
}

static bool put_object(Writer *writer, const char *rule, const Json *function) {
    const Json *root = json_get(function, "parameters");
    if (!root) {
        buffer_printf(&writer->gbnf, "%s ::= \"{}\"\n", rule);
        return true;
    }
    // Arguments are an object, whether or not their schema says so.
    Json *members = ARENA_NEW(writer->arena, Json, root->count + 1);
    if (!members) return error_memory(writer->error);
    Json schema = {JSON_OBJECT, .items = members};
    for (size_t i = 0; i < root->count; i++)
        if (!text_is(root->items[i].key, "type")) members[schema.count++] = root->items[i];
    members[schema.count++] = (Json){JSON_STRING, .key = TEXT("type"), .text = TEXT("object")};
    bool is_delimited = writer->plan->format.calls->syntax == ARGUMENTS_DELIMITED;
    Delimiter delimiter = {TEXT(DELIMITER), "delimiter"};
    return schema_append_delimited(&writer->work, &writer->gbnf, rule, &schema, root,
                                   mode_of(function), is_delimited ? &delimiter : NULL,
                                   writer->error);
}

// Defines `rule`-value as all that follows a parameter's name.
static bool put_value(Writer *writer, const char *rule, const Json *function, const Json *schema) {
    ValueShape shape;
    value_shape(&shape, function, schema);
    char json_rule[2 * RULE_NAME_BYTES];
    snprintf(json_rule, sizeof json_rule, "%s-json", rule);
    // Even where it goes unused, the schema's grammar finds what is wrong with the schema.
    size_t start = writer->gbnf.size;
    if (!schema_append_part(&writer->work, &writer->gbnf, json_rule, schema,
                            json_get(function, "parameters"), mode_of(function), writer->error))
        return false;
    if (!check_size(writer)) return false;
    if (!shape.is_json) buffer_truncate(&writer->gbnf, start);

    buffer_printf(&writer->gbnf, "%s-value ::=", rule);
    put_literal(writer, TEXT(PARAMETER_BEFORE_VALUE));
    put(writer, " (");
    if (shape.is_text || shape.is_json) {
        put(writer, shape.is_text ? "parameter-text" : json_rule);
    } else {
        put_literal(writer, shape.words[0]);
    }
    value_append_words(&writer->gbnf, &shape);
    put(writer, ") parameter-close\n");
    return true;
}

static bool put_parameter(Writer *writer, const char *rule, const Json *function, Text name,
                          const Json *schema) {
    if (memchr(name.data, '\n', name.size) || memchr(name.data, '\0', name.size))
        return error_set(writer->error, ERROR_INVALID, "a parameter's name must be one line");
    buffer_printf(&writer->gbnf, "%s ::= parameter-open", rule);
    put_literal(writer, name);
    buffer_printf(&writer->gbnf, " %s-value\n", rule);
    return put_value(writer, rule, function, schema) ||
           error_prefix(writer->error, "parameter '%.*s'", TEXT_ARGS(name));
}

// Defines `rule` as a parameter with any name but these, which it sorts.
static bool put_other_parameter(Writer *writer, const char *rule, const Json *function,
                                Buffer *names) {
    Languages languages;
    languages_init(&languages);
    languages.is_raw = true;
    Term others = language_except(&languages, BUFFER_ITEMS(names, Text), BUFFER_COUNT(names, Text));
    others = language_both(&languages, others, language_pattern(&languages, "[^>\\n\\x00]+"));
    uint32_t start;
    if (language_append_rules(&languages, others, rule, &writer->gbnf, &start)) {
        buffer_printf(&writer->gbnf, "%s ::= parameter-open %%name %s--t%u %s-value\n", rule, rule,
                      start, rule);
    } else {
        buffer_printf(&writer->gbnf, "%s ::= []\n", rule); // doing without them is always valid
    }
    writer->work += languages.work;
    writer->gbnf.failed |= languages_failed(&languages) || names->failed;
    languages_free(&languages);
    return put_value(writer, rule, function, value_undeclared(function));
}

static bool lists_name(const Json *names, Text name) {
    for (size_t i = 0; json_is(names, JSON_ARRAY) && i < names->count; i++)
        if (text_equal(json_text(&names->items[i]), name)) return true;
    return false;
}

// A list of parameters can follow "properties" and "required", and no more.
static bool check_strict_list(const Json *schema, Error *error) {
    static const char *const others[] = {"anyOf",
                                         "oneOf",
                                         "allOf",
                                         "not",
                                         "if",
                                         "enum",
                                         "const",
                                         "minProperties",
                                         "maxProperties",
                                         "patternProperties",
                                         "propertyNames",
                                         "dependencies",
                                         "unevaluatedProperties",
                                         "dependentRequired",
                                         "dependentSchemas"};
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        if (json_get(schema, others[i]))
            return error_set(error, ERROR_UNSUPPORTED,
                             "'%s' cannot be enforced across parameters in this model's format",
                             others[i]);
    }
    const Json *properties = json_get(schema, "properties"), *names = json_get(schema, "required");
    return ((!properties || properties->kind == JSON_OBJECT) &&
            (!names || names->kind == JSON_ARRAY)) ||
           error_set(error, ERROR_INVALID,
                     "'properties' must be an object, and 'required' an array");
}

static const Json *member_of_kind(const Json *object, const char *key, JsonKind kind) {
    const Json *member = json_get(object, key);
    return json_is(member, kind) ? member : NULL;
}

// The properties, the required names that are not among them, and others if the schema asks for
// them, all in any order.
static bool put_parameter_list(Writer *writer, const char *rule, const Json *function) {
    const Json *root = json_get(function, "parameters"), *schema = value_parameters(function);
    bool is_strict = mode_of(function) == SCHEMA_STRICT_ARGUMENTS;
    if (is_strict && root && !schema)
        return error_set(writer->error, ERROR_INVALID, "the schema's $ref points at nothing");
    if (is_strict && !check_strict_list(schema, writer->error)) return false;
    const Json *properties = member_of_kind(schema, "properties", JSON_OBJECT);
    const Json *names = member_of_kind(schema, "required", JSON_ARRAY);
    size_t described = properties ? properties->count : 0, required = names ? names->count : 0;
    if (MAX(described, required) > MAX_PARAMETERS)
        return error_set(writer->error, ERROR_INVALID, "there are more than %d parameters",
                         MAX_PARAMETERS);
    const Json *more = json_get(schema, "additionalProperties");
    bool takes_any = !json_is(more, JSON_BOOL) || more->boolean;
    Buffer list = {0}, declared = {0};
    Interner seen = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < described + required; i++) {
        Text name =
            i < described ? properties->items[i].key : json_text(&names->items[i - described]);
        const Json *property = json_get(properties, name.data);
        uint32_t known_count = seen.count;
        if (interner_add(&seen, name.data, name.size) < known_count ||
            (i >= described && !name.size))
            continue;
        char parameter[RULE_NAME_BYTES + 24];
        snprintf(parameter, sizeof parameter, "%s-%zu", rule, i);
        if (is_strict && i >= described && !takes_any) {
            ok = error_set(writer->error, ERROR_INVALID,
                           "the required parameter '%.*s' is not in 'properties'", TEXT_ARGS(name));
            break;
        }
        ok = put_parameter(writer, parameter, function, name,
                           property ?: value_undeclared(function));
        buffer_append(&declared, &name, sizeof name);
        buffer_printf(&list, "; %s%s", parameter, lists_name(names, name) ? "" : "?");
    }
    bool has_others = root && takes_any && (more || (!properties && !names && !is_strict));
    if (ok && has_others) {
        char other[RULE_NAME_BYTES + 24];
        snprintf(other, sizeof other, "%s-other", rule);
        ok = put_other_parameter(writer, other, function, &declared);
        buffer_printf(&list, "; %s*", other);
    }
    buffer_printf(&writer->gbnf, "%s ::= %s%%any(\"\"%s)*\n", rule, has_others ? "%names " : "",
                  buffer_text(&list).data);
    writer->gbnf.failed |= list.failed || seen.failed;
    buffer_free(&list);
    buffer_free(&declared);
    interner_free(&seen);
    return ok;
}

static void put_parameter_rules(Writer *writer) {
    put_markup_rule(writer, "parameter-open", PARAMETER_BEFORE_NAME);
    put_markup_rule(writer, "parameter-close", PARAMETER_AFTER_VALUE);
    grammar_append_text_without(&writer->gbnf, "parameter-text", &TEXT(PARAMETER_END), 1);
}

// ---- Tools ----

// `names` are those of the tools before it.
static bool check_function(const CallFormat *format, Interner *names, const Json *function,
                           Text name, Error *error) {
    if (!name.size || name.size > TURN_MAX_NAME_BYTES || turn_name_size(format, name) < name.size)
        return error_set(error, ERROR_INVALID,
                         "a name must be 1 to %d bytes, without blanks or any of %s",
                         TURN_MAX_NAME_BYTES, turn_name_enders(format));
    uint32_t known_count = names->count, number = interner_add(names, name.data, name.size);
    if (names->failed) return error_memory(error);
    if (number < known_count)
        return error_set(error, ERROR_INVALID, "an earlier tool has the same name");
    const Json *parameters = json_get(function, "parameters");
    bool is_object = json_is(parameters, JSON_OBJECT) &&
                     (mode_of(function) == SCHEMA_FORGIVING ||
                      schema_guess_types(json_get(parameters, "type")) & TYPE_OBJECT);
    return !parameters || is_object ||
           error_set(error, ERROR_INVALID, "its parameters must be the schema of an object");
}

static void add_choice(Buffer *choices, Text name, const char *head, const char *arguments) {
    buffer_append_text(choices, choices->size ? TEXT(" | ") : TEXT(" "));
    grammar_append_literal(choices, name);
    buffer_printf(choices, " %s %s", head, arguments);
}

bool put_tools(Writer *writer) {
    const CallFormat *format = writer->plan->format.calls;
    const TurnRules *rules = &writer->plan->rules;
    if (format->syntax == ARGUMENTS_PARAMETERS) put_parameter_rules(writer);
    if (format->syntax == ARGUMENTS_DELIMITED) put_markup_rule(writer, "delimiter", DELIMITER);
    Buffer calls = {0}, loose_calls = {0};
    Interner names = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < rules->tools->count; i++) {
        const Json *function = json_get(&rules->tools->items[i], "function");
        Text name = json_text(json_get(function, "name"));
        if (rules->tool_choice == TOOL_CHOICE_NAMED && !text_equal(name, rules->tool_name))
            continue;
        char rule[RULE_NAME_BYTES];
        snprintf(rule, sizeof rule, "tool-%zu", i);
        ok = check_function(format, &names, function, name, writer->error) &&
             (format->syntax == ARGUMENTS_PARAMETERS ? put_parameter_list(writer, rule, function)
                                                     : put_object(writer, rule, function)) &&
             check_size(writer);
        if (!ok) (void)error_prefix(writer->error, "tool '%.*s'", TEXT_ARGS(name));
        add_choice(&calls, name, "before-arguments", rule);
        add_choice(&loose_calls, name, "loose-head", rule);
    }
    buffer_printf(&writer->gbnf, "call ::= (%s) after-arguments\n", buffer_text(&calls).data);
    if (!format->is_message)
        buffer_printf(&writer->gbnf, "open-call ::= %s\n", buffer_text(&loose_calls).data);
    writer->gbnf.failed |= calls.failed || loose_calls.failed;
    buffer_free(&calls);
    buffer_free(&loose_calls);
    interner_free(&names);
    return ok;
}
