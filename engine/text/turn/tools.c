// Writes the grammar of each tool's name and arguments.
#include <stdio.h>

#include "engine/text/grammar/interner.h"
#include "engine/text/turn/writer.h"

// The checker of sets and keys reads only Gemma's delimiter. With another, this takes its marks out
// of the rules from `start` on.
static bool drop_checks(Writer *writer, size_t start, const Json *function) {
    static const Text mark = TEXT(" %unique %delimited");
    Buffer *gbnf = &writer->gbnf;
    for (char *found; !gbnf->failed && (found = memmem(gbnf->data + start, gbnf->size - start,
                                                       mark.data, mark.size));) {
        if (mode_of(function) == SCHEMA_STRICT_ARGUMENTS)
            return error_set(writer->error, ERROR_UNSUPPORTED,
                             "unique items and undeclared keys cannot be enforced in this model's "
                             "format");
        memset(found, ' ', mark.size);
        start = (size_t)(found - gbnf->data);
    }
    return true;
}

// Strings in it are JSON's, with escapes, or else raw between two of the format's delimiters.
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
    const char *quote = writer->plan->format.calls->delimiter;
    Delimiter delimiter = {text_of(quote ?: ""), "delimiter"};
    size_t start = writer->gbnf.size;
    return schema_append_delimited(&writer->work, &writer->gbnf, rule, &schema, root,
                                   mode_of(function), quote ? &delimiter : NULL, writer->error) &&
           (!quote || !strcmp(quote, DELIMITER) || drop_checks(writer, start, function));
}

// `names` are those of the tools before it.
static bool check_function(const CallFormat *format, Interner *names, const Json *function,
                           Text name, Error *error) {
    char enders[sizeof format->name_enders] = ""; // without the first bytes of longer characters
    for (const char *ender = format->name_enders; *ender; ender++)
        if (isascii(*ender)) enders[strlen(enders)] = *ender;
    if (!name.size || name.size > TURN_MAX_NAME_BYTES || turn_name_size(format, name) < name.size)
        return error_set(error, ERROR_INVALID,
                         "a name must be 1 to %d bytes, without blanks or any of %s%s",
                         TURN_MAX_NAME_BYTES, TURN_NAME_ENDERS, enders);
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
    if (format->syntax == ARGUMENTS_DELIMITED)
        put_markup_rule(writer, "delimiter", format->delimiter);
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
