// Writes the grammar of arguments that are a list of parameters, as in ParameterFormat.
#include <stdio.h>

#include "base/common.h"
#include "engine/text/grammar/custom.h"
#include "engine/text/grammar/language.h"
#include "engine/text/turn/values.h"
#include "engine/text/turn/writer.h"

enum { MAX_PARAMETERS = 1024 };

static const ParameterFormat *list_format(const Writer *writer) {
    return &writer->plan->format.calls->parameters;
}

static bool fits_style(const ValueStyle *style, Text word) {
    for (size_t i = 0; i < COUNT_OF(style->ends) && style->ends[i]; i++)
        if (memmem(word.data, word.size, style->ends[i], strlen(style->ends[i]))) return false;
    return true;
}

// Appends the alternative for a string that is written raw, so that it cannot hold `style->ends`.
// `name` is that of the style's rules.
static void put_raw_string(Writer *writer, const ValueStyle *style, const char *name,
                           const ValueShape *shape) {
    if (!style->before || (!shape->is_text && !shape->word_count)) return;
    buffer_printf(&writer->gbnf, " | %s-open ([]", name);
    if (shape->is_text) buffer_printf(&writer->gbnf, " | %s-inside", name);
    for (size_t i = 0; i < shape->word_count; i++) {
        if (!fits_style(style, shape->words[i])) continue;
        put(writer, " |");
        put_literal(writer, shape->words[i]);
    }
    buffer_printf(&writer->gbnf, ") %s-close", name);
}

// The style that can hold the most texts. Raw text in mere quotes could not hold f('a', 'b').
static const ValueStyle *roomiest_style(const ParameterFormat *list) {
    if (list->quoted.before) return &list->quoted;
    bool prefers_json = !list->text.before || (list->text.ends[1] && !turn_has_bare_values(list));
    return prefers_json ? &list->literal : &list->text;
}

// Defines `rule`-value as a custom tool's input, which has one style.
static bool put_custom_value(Writer *writer, const char *rule, CustomGrammar grammar) {
    const ParameterFormat *list = list_format(writer);
    const ValueStyle *style = roomiest_style(list);
    const char *name = style == &list->quoted ? "quoted" : style == &list->text ? "raw" : "literal";
    Text ends[COUNT_OF(style->ends)];
    size_t count = 0;
    for (; count < COUNT_OF(ends) && style->ends[count]; count++)
        ends[count] = text_of(style->ends[count]);
    char input[2 * RULE_NAME_BYTES];
    snprintf(input, sizeof input, "%s-input", rule);
    const char *quote = count ? "" : "[\"]";
    buffer_printf(&writer->gbnf, "%s-value ::= %s-open %s %s %s %s-close\n", rule, name, quote,
                  input, quote, name);
    return custom_grammar_append(&writer->work, &writer->gbnf, input, grammar, ends, count,
                                 writer->error);
}

// Defines `rule`-value as all that follows a parameter's name. A string is raw where the format has
// a style for that, and in `rule`-json it has JSON's escapes.
static bool put_value(Writer *writer, const char *rule, const Json *function, const Json *schema) {
    CustomGrammar custom = custom_grammar_of(schema);
    if (custom.definition.size) return put_custom_value(writer, rule, custom);
    const ParameterFormat *list = list_format(writer);
    ValueShape shape;
    value_shape(&shape, function, schema);
    char json_rule[2 * RULE_NAME_BYTES], python_rule[2 * RULE_NAME_BYTES];
    snprintf(json_rule, sizeof json_rule, "%s-json", rule);
    snprintf(python_rule, sizeof python_rule, "%s-python", rule);
    // Even where it goes unused, the schema's grammar finds what is wrong with the schema.
    size_t start = writer->gbnf.size;
    if (!schema_append_part(&writer->work, &writer->gbnf, json_rule, schema,
                            json_get(function, "parameters"), mode_of(function), writer->error))
        return false;
    bool has_json = shape.is_json || !turn_has_bare_values(list);
    bool has_python = has_json && list->is_python;
    unsigned python_types = list->text.before ? ALL_TYPES & ~TYPE_STRING : ALL_TYPES;
    if (has_python && !put_python_value(writer, python_rule, function, schema, python_types))
        return false;
    if (!check_size(writer)) return false;
    if (!has_json) buffer_truncate(&writer->gbnf, start);

    buffer_printf(&writer->gbnf, "%s-value ::= literal-open (%s", rule,
                  has_json ? json_rule : "[]");
    if (has_python) buffer_printf(&writer->gbnf, " | %s", python_rule);
    value_append_constants(&writer->gbnf, shape.types);
    put(writer, ") literal-close");
    put_raw_string(writer, &list->text, "raw", &shape);
    put_raw_string(writer, &list->quoted, "quoted", &shape);
    put(writer, "\n");
    return true;
}

// Where no markup comes before a name, its first byte must tell it from the list's end.
static bool check_name(const Writer *writer, Text name) {
    const ParameterFormat *list = list_format(writer);
    if (memchr(name.data, '\n', name.size) || memchr(name.data, '\0', name.size))
        return error_set(writer->error, ERROR_INVALID, "a parameter's name must be one line");
    bool is_unmarked = !turn_trim_start(text_of(list->before_name)).size;
    if (memmem(name.data, name.size, list->name_end, strlen(list->name_end)) ||
        (is_unmarked && (!name.size || turn_is_blank(name.data[0]) ||
                         name.data[0] == turn_byte_after_arguments(writer->plan->format.calls))))
        return error_set(writer->error, ERROR_INVALID,
                         "this model's format cannot spell a parameter named '%.*s'",
                         TEXT_ARGS(name));
    return true;
}

// The checker of names reads each up to the end of its line.
static bool can_check_names(const ParameterFormat *list) {
    return strchr(list->name_end, '\n');
}

static bool put_parameter(Writer *writer, const char *rule, const Json *function, Text name,
                          const Json *schema) {
    if (!check_name(writer, name)) return false;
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
    const ParameterFormat *list = list_format(writer);
    char pattern[32] = "[A-Za-z_][-0-9A-Za-z_]*";
    if (turn_trim_start(text_of(list->before_name)).size && isascii(*list->name_end))
        snprintf(pattern, sizeof pattern, "[^\\x%02x\\n\\x00]+", (unsigned)*list->name_end);
    others = language_both(&languages, others, language_pattern(&languages, pattern));
    uint32_t start;
    if (language_append_rules(&languages, others, rule, &writer->gbnf, &start)) {
        buffer_printf(&writer->gbnf, "%s ::= parameter-open %s%s--t%u %s-value\n", rule,
                      can_check_names(list) ? "%name " : "", rule, start, rule);
    } else {
        buffer_printf(&writer->gbnf, "%s ::= []\n", rule); // doing without them is always valid
    }
    writer->work += languages.work;
    writer->gbnf.failed |= languages_failed(&languages) || names->failed;
    languages_free(&languages);
    return put_value(writer, rule, function, value_undeclared(function));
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
bool put_parameter_list(Writer *writer, const char *rule, const Json *function) {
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
        buffer_printf(&list, "; %s%s", parameter, value_is_listed(names, name) ? "" : "?");
    }
    bool has_others = root && takes_any && (more || (!properties && !names && !is_strict));
    if (ok && has_others) {
        char other[RULE_NAME_BYTES + 24];
        snprintf(other, sizeof other, "%s-other", rule);
        ok = put_other_parameter(writer, other, function, &declared);
        buffer_printf(&list, "; %s*", other);
    }
    buffer_printf(&writer->gbnf, "%s ::= %s%%any(%s%s)*\n", rule,
                  has_others && can_check_names(list_format(writer)) ? "%names " : "",
                  *list_format(writer)->separator ? "parameter-separator" : "\"\"",
                  buffer_text(&list).data);
    writer->gbnf.failed |= list.failed || seen.failed;
    buffer_free(&list);
    buffer_free(&declared);
    interner_free(&seen);
    return ok;
}

// Defines `name`-open, `name`-close and, for raw text, `name`-inside, which cannot hold `banned`.
static void put_style(Writer *writer, const ValueStyle *style, const char *name, Text banned) {
    if (!style->before) return;
    char rule[RULE_NAME_BYTES];
    snprintf(rule, sizeof rule, "%s-open", name);
    put_markup_rule(writer, rule, style->before);
    snprintf(rule, sizeof rule, "%s-close", name);
    put_markup_rule(writer, rule, style->after);
    Text markers[COUNT_OF(style->ends) + 1] = {banned};
    size_t count = banned.size > 0;
    for (size_t i = 0; i < COUNT_OF(style->ends) && style->ends[i]; i++)
        markers[count++] = text_of(style->ends[i]);
    snprintf(rule, sizeof rule, "%s-inside", name);
    if (count) grammar_append_text_without(&writer->gbnf, rule, markers, count);
}

void put_parameter_rules(Writer *writer) {
    const ParameterFormat *list = list_format(writer);
    put_markup_rule(writer, "parameter-open", list->before_name);
    put_markup_rule(writer, "parameter-separator", list->separator);
    put_style(writer, &list->literal, "literal", TEXT(""));
    put_style(writer, &list->quoted, "quoted", TEXT(""));
    put_style(writer, &list->text, "raw",
              text_of(list->quoted.before ? list->quoted.before + strlen(list->text.before) : ""));
    if (list->is_python) put_python_rules(writer);
}
