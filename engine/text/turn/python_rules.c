// Writes the grammar of values as Python prints them: ['a', True, {'b': None}].
//
// It follows only the plainest keywords. A part of the schema that has any other is written as
// JSON, whose rules enforce it, so all that these rules match is valid.
#include <stdio.h>

#include "base/common.h"
#include "engine/text/turn/values.h"
#include "engine/text/turn/writer.h"

enum { MAX_DEPTH = 6, MAX_RULES = 128 };

#define NOTES "description title default examples nullable deprecated $comment"

typedef struct {
    Writer *writer;
    const char *rule; // the others are named after it
    const Json *function;
    int rule_count;
    bool failed;
} Walk;

static int put_rule(Walk *walk, const Json *schema, unsigned types, int depth);

static bool has_only(const Json *schema, const char *keywords) {
    for (size_t i = 0; i < schema->count; i++) {
        Text key = schema->items[i].key;
        if (!text_is_listed(key, keywords, ' ') && !text_is_listed(key, NOTES, ' ')) return false;
    }
    return true;
}

static void add_part(Walk *walk, Buffer *out, const Json *schema, unsigned types, int depth) {
    buffer_printf(out, " %s-%d", walk->rule, put_rule(walk, schema, types, depth));
}

// In JSON's quotes, and in Python's too if it needs no escape there.
static void add_string(Buffer *out, Text text) {
    Buffer json = {0};
    json_print(json_create_text(text), &json);
    out->failed |= json.failed;
    buffer_append_text(out, TEXT(" ("));
    grammar_append_literal(out, buffer_text(&json));
    if (json.size == text.size + 2 && !memchr(text.data, '\'', text.size)) {
        buffer_append_text(out, TEXT(" | \"'\" "));
        grammar_append_literal(out, text);
        buffer_append_text(out, TEXT(" \"'\""));
    }
    buffer_append_text(out, TEXT(")"));
    buffer_free(&json);
}

static bool add_words(Buffer *out, const Json *words, unsigned types) {
    for (size_t i = 0; i < words->count; i++)
        if (words->items[i].kind != JSON_STRING) return false;
    for (size_t i = 0; types & TYPE_STRING && i < words->count; i++) {
        buffer_append_text(out, TEXT(" |"));
        add_string(out, words->items[i].text);
    }
    return true;
}

static bool add_object(Walk *walk, Buffer *out, const Json *schema, int depth) {
    const Json *properties = json_get(schema, "properties"), *names = json_get(schema, "required");
    const Json *more = json_get(schema, "additionalProperties");
    if (!properties && !names && (!more || json_true(more))) {
        buffer_append_text(out, TEXT(" | python-object"));
        return true;
    }
    if (!json_is(properties, JSON_OBJECT) || properties->count > MAX_RULES) return false;
    for (size_t i = 0; names && i < names->count; i++)
        if (!json_get(properties, json_text(&names->items[i]).data)) return false;
    buffer_append_text(out, TEXT(" | \"{\" %any(python-comma"));
    for (size_t i = 0; i < properties->count; i++) {
        const Json *property = &properties->items[i];
        int number = walk->rule_count++;
        Buffer member = {0};
        add_string(&member, property->key);
        buffer_append_text(&member, TEXT(" python-colon"));
        add_part(walk, &member, property, ALL_TYPES, depth + 1);
        buffer_printf(&walk->writer->gbnf, "%s-%d ::=%s\n", walk->rule, number,
                      buffer_text(&member).data);
        buffer_printf(out, "; %s-%d%s", walk->rule, number,
                      value_is_listed(names, property->key) ? "" : "?");
        out->failed |= member.failed;
        buffer_free(&member);
    }
    buffer_append_text(out, TEXT(")* \"}\""));
    return true;
}

static bool add_types(Walk *walk, Buffer *out, const Json *schema, unsigned types, int depth) {
    if (types & TYPE_OBJECT && !add_object(walk, out, schema, depth)) return false;
    const Json *items = json_get(schema, "items");
    if (types & TYPE_ARRAY && !items) buffer_append_text(out, TEXT(" | python-array"));
    if (types & TYPE_ARRAY && items) {
        Buffer item = {0};
        add_part(walk, &item, items, ALL_TYPES, depth + 1);
        buffer_printf(out, " | \"[\" (%s (python-comma%s)*)? \"]\"", buffer_text(&item).data,
                      buffer_text(&item).data);
        out->failed |= item.failed;
        buffer_free(&item);
    }
    if (types & TYPE_STRING) buffer_append_text(out, TEXT(" | python-string"));
    if (types & TYPE_INTEGER) buffer_append_text(out, TEXT(" | python-integer"));
    if (types & TYPE_NUMBER) buffer_append_text(out, TEXT(" | python-number"));
    if (types & TYPE_BOOL) buffer_append_text(out, TEXT(" | \"true\" | \"false\""));
    if (types & TYPE_NULL) buffer_append_text(out, TEXT(" | \"null\""));
    value_append_constants(out, types);
    return true;
}

// Appends alternatives, each after a " |". False if the schema is not plain enough.
static bool add_choices(Walk *walk, Buffer *out, const Json *schema, unsigned types, int depth) {
    static const Json anything = {JSON_OBJECT};
    if (json_true(schema)) schema = &anything;
    if (!json_is(schema, JSON_OBJECT) || depth > MAX_DEPTH || walk->rule_count > MAX_RULES)
        return false;
    types &= schema_guess_types(json_get(schema, "type"));
    const Json *reference = json_get(schema, "$ref"), *branches = json_get(schema, "anyOf");
    const Json *words = json_get(schema, "enum");
    if (reference && has_only(schema, "$ref")) {
        const Json *root = json_get(walk->function, "parameters");
        return add_choices(walk, out, value_resolve(root, json_text(reference)), types, depth + 1);
    }
    if (json_is(branches, JSON_ARRAY) && branches->count < MAX_RULES && has_only(schema, "anyOf")) {
        for (size_t i = 0; i < branches->count; i++) {
            buffer_append_text(out, TEXT(" |"));
            add_part(walk, out, &branches->items[i], types, depth + 1);
        }
        return true;
    }
    if (json_is(words, JSON_ARRAY) && has_only(schema, "type enum"))
        return add_words(out, words, types);
    return has_only(schema, "type items properties required additionalProperties") &&
           add_types(walk, out, schema, types, depth);
}

// Returns the number of the rule that it defines.
static int put_rule(Walk *walk, const Json *schema, unsigned types, int depth) {
    Writer *writer = walk->writer;
    int number = walk->rule_count++;
    char rule[3 * RULE_NAME_BYTES];
    snprintf(rule, sizeof rule, "%s-%d", walk->rule, number);
    Buffer choices = {0};
    if (add_choices(walk, &choices, schema, types, depth)) {
        buffer_printf(&writer->gbnf, "%s ::= []%s\n", rule, buffer_text(&choices).data);
    } else if (!depth || walk->failed) { // the whole value's JSON is the caller's to offer
        buffer_printf(&writer->gbnf, "%s ::= []\n", rule);
    } else {
        walk->failed = !schema_append_part(&writer->work, &writer->gbnf, rule, schema,
                                           json_get(walk->function, "parameters"),
                                           mode_of(walk->function), writer->error) ||
                       !check_size(writer);
    }
    writer->gbnf.failed |= choices.failed;
    buffer_free(&choices);
    return number;
}

bool put_python_value(Writer *writer, const char *rule, const Json *function, const Json *schema,
                      unsigned types) {
    Walk walk = {writer, rule, function};
    int number = put_rule(&walk, schema, types, 0);
    buffer_printf(&writer->gbnf, "%s ::= %s-%d\n", rule, rule, number);
    return !walk.failed;
}

void put_python_rules(Writer *writer) {
    put(writer,
        "python-comma ::= \",\" \" \"?\n"
        "python-colon ::= \":\" \" \"?\n"
        "python-integer ::= \"-\"? (\"0\" | [1-9] [0-9]{0,18})\n"
        "python-number ::= python-integer (\".\" [0-9]{1,20})? (\"e\" [+\\x2d]? [0-9]{1,2})?\n"
        "python-hex ::= [0-9a-fA-F]\n"
        "python-escape ::= \"\\\\\" ([\"'\\\\bfnrt] | \"x\" python-hex{2} | \"u\" python-hex{4} | "
        "\"U000\" python-hex{5})\n"
        "python-string ::= \"'\" ([^'\\\\\\x00-\\x1f] | python-escape)* \"'\" | "
        "[\"] ([^\"\\\\\\x00-\\x1f] | python-escape)* [\"]\n"
        "python-array ::= \"[\" (python-value (python-comma python-value)*)? \"]\"\n"
        "python-member ::= python-string python-colon python-value\n"
        "python-object ::= \"{\" (python-member (python-comma python-member)*)? \"}\"\n"
        "python-value ::= python-string | python-number | python-array | python-object | "
        "\"true\" | \"false\" | \"null\" | \"True\" | \"False\" | \"None\"\n");
}
