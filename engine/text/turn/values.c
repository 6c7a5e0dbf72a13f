#include "engine/text/turn/values.h"

#include <ctype.h>

#include "base/common.h"
#include "engine/text/grammar/schema.h"
#include "engine/text/turn/formats.h"
#include "engine/text/turn/literal.h"

// References may form cycles. A schema that takes more visits than this is spelled as JSON.
enum { MAX_VISITS = 512 };

// Templates print these as Python does, so models have seen both spellings.
static const struct {
    const char *python, *json;
    unsigned type;
} constants[] = {
    {"True", "true", TYPE_BOOL}, {"False", "false", TYPE_BOOL}, {"None", "null", TYPE_NULL}};

// What would make a strict schema refuse some text without quotes.
static const char *const text_constraints[] = {"pattern", "format", "minLength", "maxLength",
                                               "not",     "if",     "allOf",     "oneOf"};

typedef struct {
    ValueShape *shape;
    const Json *root;
    int visits;
    bool is_strict, is_constrained, is_unknown;
} Walk;

const Json *value_resolve(const Json *root, Text pointer) {
    if (!text_starts_with(pointer, TEXT("#"))) return NULL;
    for (size_t at = 1; root && at < pointer.size;) {
        const char *slash = memchr(pointer.data + at + 1, '/', pointer.size - at - 1);
        size_t end = slash ? (size_t)(slash - pointer.data) : pointer.size;
        const Json *parent = root;
        root = NULL;
        for (size_t i = 0; parent->kind == JSON_OBJECT && i < parent->count; i++)
            if (text_equal(parent->items[i].key, text_slice(pointer, at + 1, end)))
                root = &parent->items[i];
        at = end;
    }
    return root;
}

bool value_is_listed(const Json *names, Text name) {
    for (size_t i = 0; json_is(names, JSON_ARRAY) && i < names->count; i++)
        if (text_equal(json_text(&names->items[i]), name)) return true;
    return false;
}

const Json *value_parameters(const Json *function) {
    const Json *root = json_get(function, "parameters"), *reference = json_get(root, "$ref");
    return reference ? value_resolve(root, json_text(reference)) : root;
}

const Json *value_undeclared(const Json *function) {
    static const Json anything = {JSON_BOOL, .boolean = true};
    const Json *more = json_get(value_parameters(function), "additionalProperties");
    return json_is(more, JSON_OBJECT) ? more : &anything;
}

static void visit_constant(Walk *walk, const Json *value, unsigned allowed) {
    ValueShape *shape = walk->shape;
    Text word = json_text(value);
    if (!json_is(value, JSON_STRING)) {
        shape->is_json = true;
        shape->types |= allowed & (json_is(value, JSON_NULL) ? TYPE_NULL : 0);
    } else if (shape->word_count == VALUE_MAX_WORDS || memchr(word.data, '\n', word.size)) {
        walk->is_unknown = true;
    } else if (allowed & TYPE_STRING) {
        shape->words[shape->word_count++] = word;
    }
}

static void visit(Walk *walk, const Json *schema, unsigned allowed) {
    walk->is_unknown |= ++walk->visits > MAX_VISITS;
    if (walk->is_unknown) return;
    unsigned own_types = schema_guess_types(json_get(schema, "type"));
    allowed &= own_types;
    for (size_t i = 0; i < COUNT_OF(text_constraints); i++)
        walk->is_constrained |= json_get(schema, text_constraints[i]) != NULL;

    const Json *reference = json_get(schema, "$ref"), *values = json_get(schema, "enum");
    const Json *branches = json_get(schema, "anyOf") ?: json_get(schema, "oneOf");
    if (!branches) branches = json_get(schema, "allOf");
    walk->is_constrained |= !!reference + !!values + !!branches > 1;
    if (json_get(schema, "const")) {
        visit_constant(walk, json_get(schema, "const"), allowed);
    } else if (json_is(values, JSON_ARRAY) &&
               (walk->is_strict || schema_lists_type(values, own_types))) {
        for (size_t i = 0; i < values->count; i++) visit_constant(walk, &values->items[i], allowed);
    } else if (reference) {
        const Json *target = value_resolve(walk->root, json_text(reference));
        walk->is_unknown |= !target;
        visit(walk, target, allowed);
    } else if (json_is(branches, JSON_ARRAY)) {
        for (size_t i = 0; i < branches->count && !walk->is_unknown; i++)
            visit(walk, &branches->items[i], allowed);
    } else {
        walk->shape->is_text |= (allowed & TYPE_STRING) != 0;
        walk->shape->types |= allowed & ~TYPE_STRING;
    }
}

void value_shape(ValueShape *shape, const Json *function, const Json *schema) {
    *shape = (ValueShape){0};
    Walk walk = {shape, .root = json_get(function, "parameters"),
                 .is_strict = json_true(json_get(function, "strict"))};
    visit(&walk, schema ?: value_undeclared(function), ALL_TYPES);
    // Bare text that happens to be JSON is read as such, unchecked, which `strict` cannot allow.
    bool is_loose = walk.is_constrained || (shape->is_text && shape->types & ~TYPE_NULL);
    if (walk.is_unknown || (is_loose && walk.is_strict)) {
        *shape = (ValueShape){.is_json = true};
    } else {
        shape->is_json = !shape->is_text && (shape->is_json || shape->types || !shape->word_count);
    }
}

void value_append_constants(Buffer *gbnf, unsigned types) {
    for (size_t i = 0; i < COUNT_OF(constants); i++)
        if (types & constants[i].type) buffer_printf(gbnf, " | \"%s\"", constants[i].python);
}

Spelling value_spelling(const ValueShape *shape, Text start) {
    for (size_t i = 0; i < COUNT_OF(constants); i++) {
        if (shape->types & constants[i].type &&
            (text_starts_with(text_of(constants[i].python), start) ||
             text_starts_with(text_of(constants[i].json), start)))
            return SPELLING_UNKNOWN;
    }
    for (size_t i = 0; shape->is_json && i < shape->word_count; i++)
        if (text_starts_with(shape->words[i], start)) return SPELLING_UNKNOWN;
    if (shape->is_json) return SPELLING_JSON;
    char first = start.data[0];
    unsigned suggested = first == '['                              ? TYPE_ARRAY
                         : first == '{'                            ? TYPE_OBJECT
                         : first == '-' || isdigit((uint8_t)first) ? TYPE_INTEGER
                                                                   : 0;
    return shape->types & suggested ? SPELLING_UNKNOWN : SPELLING_TEXT;
}

// The JSON reader puts up with 007 and 1., which are better left as the text that they are.
static bool numbers_are_proper(const Json *json) {
    for (size_t i = 0; i < json->count; i++)
        if (!numbers_are_proper(&json->items[i])) return false;
    if (json->kind != JSON_NUMBER) return true;
    const char *digits = json->text.data + (json->text.data[0] == '-');
    const char *point = strchr(digits, '.');
    return point != digits && (!point || isdigit((uint8_t)point[1])) &&
           !(digits[0] == '0' && isdigit((uint8_t)digits[1]));
}

// Appends bare text as the number, array or object that it spells, if the shape allows that.
static bool append_if_typed(Buffer *out, const ValueShape *shape, Text value, bool is_python) {
    Buffer converted = {0};
    Text rest = value;
    if (is_python && literal_read(&(LiteralReader){0}, &rest, &converted) && !rest.size)
        value = buffer_text(&converted);
    Arena arena = {0};
    Error error;
    int64_t integer;
    const Json *json = json_parse(&arena, value, &error);
    out->failed |= converted.failed || (!json && error.kind == ERROR_MEMORY);
    unsigned type = !json ? 0 : json_integer(json, &integer) ? TYPE_INTEGER : TYPE_OF(json->kind);
    bool is_typed = json && shape->types & type && numbers_are_proper(json);
    if (is_typed) turn_append_json(out, json);
    arena_free(&arena);
    buffer_free(&converted);
    return is_typed;
}

// Appends the value unless it is a string.
static bool append_unless_text(Buffer *out, const ValueShape *shape, Text value, bool is_python) {
    for (size_t i = 0; i < shape->word_count; i++)
        if (text_equal(shape->words[i], value)) return false;
    for (size_t i = 0; i < COUNT_OF(constants); i++) {
        if (shape->types & constants[i].type &&
            (text_is(value, constants[i].python) || text_is(value, constants[i].json))) {
            buffer_append_text(out, text_of(constants[i].json));
            return true;
        }
    }
    if (shape->is_json) buffer_append_text(out, value);
    return shape->is_json || (value.size && value_spelling(shape, value) == SPELLING_UNKNOWN &&
                              append_if_typed(out, shape, value, is_python));
}

void value_append_json(Buffer *out, const ValueShape *shape, Text value, bool is_python) {
    if (!append_unless_text(out, shape, value, is_python)) json_print(json_create_text(value), out);
}
