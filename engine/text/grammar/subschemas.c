#include "engine/text/grammar/subschemas.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <strings.h>

#include "base/cancel.h"
#include "base/common.h"
#include "engine/text/grammar/custom.h"
#include "engine/text/grammar/grammar.h"

enum { WORK_FOR_SUBSCHEMA = 64, WORK_FOR_FRACTION = 512, MAX_PROOF_DEPTH = 4 };

enum { A_SCHEMA = TYPE_BOOL | TYPE_OBJECT, A_COUNT = TYPE_NUMBER | TYPE_INTEGER };

static const struct {
    const char *name;
    unsigned kinds;
} keywords[KEY_COUNT] = {
    [KEY_REF] = {"$ref", TYPE_STRING},
    [KEY_ALL_OF] = {"allOf", TYPE_ARRAY},
    [KEY_NULLABLE] = {"nullable", TYPE_BOOL},
    [KEY_NOT] = {"not", A_SCHEMA},
    [KEY_IF] = {"if", A_SCHEMA},
    [KEY_THEN] = {"then", A_SCHEMA},
    [KEY_ELSE] = {"else", A_SCHEMA},
    [KEY_DEPENDENCIES] = {"dependencies", TYPE_OBJECT},
    [KEY_DEPENDENT_REQUIRED] = {"dependentRequired", TYPE_OBJECT},
    [KEY_DEPENDENT_SCHEMAS] = {"dependentSchemas", TYPE_OBJECT},
    [KEY_TYPE] = {"type", TYPE_STRING | TYPE_ARRAY},
    [KEY_ENUM] = {"enum", TYPE_ARRAY},
    [KEY_CONST] = {"const", ALL_TYPES},
    [KEY_ANY_OF] = {"anyOf", TYPE_ARRAY},
    [KEY_ONE_OF] = {"oneOf", TYPE_ARRAY},
    [KEY_MIN_LENGTH] = {"minLength", A_COUNT},
    [KEY_MAX_LENGTH] = {"maxLength", A_COUNT},
    [KEY_PATTERN] = {"pattern", TYPE_STRING},
    [KEY_FORMAT] = {"format", TYPE_STRING},
    [KEY_MINIMUM] = {"minimum", TYPE_NUMBER},
    [KEY_EXCLUSIVE_MINIMUM] = {"exclusiveMinimum", TYPE_NUMBER | TYPE_BOOL},
    [KEY_MAXIMUM] = {"maximum", TYPE_NUMBER},
    [KEY_EXCLUSIVE_MAXIMUM] = {"exclusiveMaximum", TYPE_NUMBER | TYPE_BOOL},
    [KEY_MULTIPLE_OF] = {"multipleOf", TYPE_NUMBER},
    [KEY_PREFIX_ITEMS] = {"prefixItems", TYPE_ARRAY},
    [KEY_ITEMS] = {"items", A_SCHEMA | TYPE_ARRAY},
    [KEY_ADDITIONAL_ITEMS] = {"additionalItems", A_SCHEMA},
    [KEY_MIN_ITEMS] = {"minItems", A_COUNT},
    [KEY_MAX_ITEMS] = {"maxItems", A_COUNT},
    [KEY_UNIQUE_ITEMS] = {"uniqueItems", TYPE_BOOL},
    [KEY_CONTAINS] = {"contains", A_SCHEMA},
    [KEY_MIN_CONTAINS] = {"minContains", A_COUNT},
    [KEY_MAX_CONTAINS] = {"maxContains", A_COUNT},
    [KEY_PROPERTIES] = {"properties", TYPE_OBJECT},
    [KEY_REQUIRED] = {"required", TYPE_ARRAY},
    [KEY_PATTERN_PROPERTIES] = {"patternProperties", TYPE_OBJECT},
    [KEY_ADDITIONAL_PROPERTIES] = {"additionalProperties", A_SCHEMA},
    [KEY_PROPERTY_NAMES] = {"propertyNames", A_SCHEMA},
    [KEY_MIN_PROPERTIES] = {"minProperties", A_COUNT},
    [KEY_MAX_PROPERTIES] = {"maxProperties", A_COUNT},
};

// Any keyword that is in neither table says nothing about what is valid.
static const char *const unenforced_keywords[] = {
    "unevaluatedItems",
    "unevaluatedProperties",
    "$dynamicRef",
    "$recursiveRef",
};

#define REFUSE_MALFORMED(compiler, ...)                                                            \
    ((compiler)->mode == SCHEMA_FORGIVING ? (void)0                                                \
                                          : COMPILER_FAIL(compiler, ERROR_INVALID, __VA_ARGS__))

// ---- Types ----

// The standard's name, and then Python's.
static const struct {
    unsigned types;
    const char *names[3];
} type_names[] = {
    {TYPE_NULL, {"null", "none"}},
    {TYPE_BOOL, {"boolean", "bool"}},
    {TYPE_NUMBER | TYPE_INTEGER, {"number", "float"}},
    {TYPE_INTEGER, {"integer", "int"}},
    {TYPE_STRING, {"string", "str"}},
    {TYPE_ARRAY, {"array", "list", "tuple"}},
    {TYPE_OBJECT, {"object", "dict"}},
};

static unsigned guess_type(Text name) {
    for (size_t i = 0; i < COUNT_OF(type_names); i++)
        for (size_t j = 0; j < COUNT_OF(type_names[i].names) && type_names[i].names[j]; j++)
            if (!strcasecmp(name.data, type_names[i].names[j])) return type_names[i].types;
    return ALL_TYPES;
}

unsigned schema_guess_types(const Json *type) {
    unsigned types = 0;
    for (size_t i = 0; type && type->kind == JSON_ARRAY && i < type->count; i++)
        types |= guess_type(json_text(&type->items[i]));
    return types ? types : guess_type(json_text(type));
}

static unsigned type_of_value(const Json *value) {
    bool is_integer = value->kind == JSON_NUMBER && value->number == trunc(value->number);
    return is_integer ? TYPE_INTEGER : TYPE_OF(value->kind);
}

bool schema_lists_type(const Json *values, unsigned types) {
    for (size_t i = 0; i < values->count; i++)
        if (type_of_value(&values->items[i]) & types) return true;
    return false;
}

// ---- The compiler ----

const char *keyword_name(Keyword keyword) {
    return keywords[keyword].name;
}

#define FAIL_AT_LIMIT(compiler, ...)                                                               \
    ((compiler)->is_past_limit |= !(compiler)->failed,                                             \
     COMPILER_FAIL(compiler, ERROR_INVALID, __VA_ARGS__))

bool compiler_spend(Compiler *compiler, size_t work) {
    compiler->languages.work += (long)work;
    if (languages_failed(&compiler->languages) || compiler->known.failed ||
        compiler->known_values.failed || compiler->scratch.failed || compiler->rules.failed ||
        compiler->gbnf.failed)
        compiler->failed = compiler->failed || !error_memory(compiler->error);
    compiler->failed = compiler->failed || !cancel_check(compiler->error);
    if (compiler->languages.work > SCHEMA_MAX_WORK)
        FAIL_AT_LIMIT(compiler,
                      "the schema takes more than the limit of %d steps to turn into a grammar",
                      SCHEMA_MAX_WORK);
    if (compiler->gbnf.size > GRAMMAR_MAX_BYTES)
        FAIL_AT_LIMIT(compiler, "the schema's grammar is larger than the limit of %d bytes",
                      GRAMMAR_MAX_BYTES);
    return !compiler->failed;
}

static void pass_over(Compiler *compiler, const char *name, const char *reason) {
    if (compiler->mode != SCHEMA_FORGIVING)
        COMPILER_FAIL(compiler, ERROR_UNSUPPORTED, "the schema's '%s' cannot be enforced%s%s", name,
                      *reason ? " " : "", reason);
}

void compiler_pass_over(Compiler *compiler, Keyword keyword, const char *reason) {
    pass_over(compiler, keywords[keyword].name, reason);
}

// One more keyword may take a quarter of the work and half of the size, and plain rules follow it.
bool compiler_has_room(const Compiler *compiler) {
    return compiler->languages.work < SCHEMA_MAX_WORK * 3 / 8 &&
           compiler->earlier_bytes + compiler->gbnf.size < GRAMMAR_MAX_BYTES / 4;
}

bool compiler_can_afford(const Compiler *compiler) {
    return compiler->mode != SCHEMA_FORGIVING || compiler_has_room(compiler);
}

void compiler_printf(const Compiler *compiler, Buffer *out, const char *format, ...) {
    char line[512]; // the formats are short, and take only numbers and the program's own words
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    for (char *rest = line; rest;) {
        buffer_append_text(out, text_of(strsep(&rest, "@")));
        if (rest) buffer_printf(out, "%s--", compiler->rule);
    }
}

static void append_delimited(const Compiler *compiler, Buffer *out, Text text) {
    Text delimiter = compiler->delimiter->text;
    bool fits = !memmem(text.data, text.size, delimiter.data, delimiter.size);
    compiler_printf(compiler, out, fits ? "@quote " : "[] ");
    grammar_append_literal(out, text);
    compiler_printf(compiler, out, " @quote");
}

static void append_string(const Compiler *compiler, Buffer *out, Text text) {
    if (compiler->delimiter) {
        append_delimited(compiler, out, text);
        return;
    }
    Buffer json = {0};
    json_print(json_create_text(text), &json);
    grammar_append_literal(out, buffer_text(&json));
    out->failed |= json.failed;
    buffer_free(&json);
}

void compiler_append_key(Compiler *compiler, Buffer *out, Text key) {
    bool is_bare = compiler->delimiter && key.size && key.data[0] != ' ';
    for (size_t i = 0; is_bare && i < key.size; i++)
        is_bare = (uint8_t)key.data[i] >= ' ' && !strchr(BARE_KEY_ENDERS, key.data[i]);
    if (is_bare) {
        grammar_append_literal(out, key);
    } else {
        append_string(compiler, out, key);
    }
}

void compiler_append_value(Compiler *compiler, Buffer *out, const Json *value) {
    bool is_array = value->kind == JSON_ARRAY;
    if (!compiler_spend(compiler, 4 + value->text.size / 4 + value->key.size / 4)) return;
    switch (value->kind) {
    case JSON_NULL:
        compiler_printf(compiler, out, compiler->delimiter ? "@null" : "\"null\"");
        break;
    case JSON_BOOL:
        compiler_printf(compiler, out, value->boolean ? "\"true\"" : "\"false\"");
        break;
    case JSON_STRING: append_string(compiler, out, value->text); break;
    case JSON_NUMBER:
        if (!isfinite(value->number))
            COMPILER_FAIL(compiler, ERROR_INVALID, "a number in the schema is out of range");
        compiler_spend(compiler, strpbrk(value->text.data, ".eE") ? WORK_FOR_FRACTION : 0);
        buffer_append_text(out, TEXT("\""));
        number_append_decimal(out, value);
        buffer_append_text(out, TEXT("\""));
        break;
    default:
        compiler_printf(compiler, out, "\"%c\" ", is_array ? '[' : '{');
        for (size_t i = 0; i < value->count && !compiler->failed; i++) {
            compiler_printf(compiler, out, i ? " \",\" @blank " : "@blank ");
            if (!is_array) compiler_append_key(compiler, out, value->items[i].key);
            if (!is_array) compiler_printf(compiler, out, " @colon ");
            compiler_append_value(compiler, out, &value->items[i]);
        }
        compiler_printf(compiler, out, " @blank \"%c\"", is_array ? ']' : '}');
    }
}

// ---- Look-ups in constant time ----

// Starts a name in `scratch`, for something that is known about `json`.
static void start_name(Compiler *compiler, const Json *json, char topic) {
    buffer_truncate(&compiler->scratch, 0);
    buffer_append(&compiler->scratch, &(const void *){json}, sizeof(void *));
    buffer_append(&compiler->scratch, &topic, 1);
}

// Keeps a pointer under the name in `scratch`.
static void remember(Compiler *compiler, const void *value) {
    uint32_t id = interner_add(&compiler->known, compiler->scratch.data, compiler->scratch.size);
    if (id == BUFFER_COUNT(&compiler->known_values, void *))
        buffer_extend(&compiler->known_values, sizeof value);
    if (compiler_spend(compiler, 1 + compiler->scratch.size / 16))
        BUFFER_ITEMS(&compiler->known_values, const void *)[id] = value;
}

static const void *recall(Compiler *compiler) {
    uint32_t id;
    bool found =
        compiler_spend(compiler, 1 + compiler->scratch.size / 16) &&
        interner_find(&compiler->known, compiler->scratch.data, compiler->scratch.size, &id);
    return found ? BUFFER_ITEMS(&compiler->known_values, const void *)[id] : NULL;
}

// A copy of a schema is the same schema, so an object goes by its members' address.
static void name_schema(Compiler *compiler, const Json *schema, char topic) {
    start_name(compiler, schema->count ? schema->items : schema, topic);
    buffer_append(&compiler->scratch, schema->count ? "m" : "j", 1);
}

void compiler_remember(Compiler *compiler, const Json *schema, char topic, const void *value) {
    name_schema(compiler, schema, topic);
    remember(compiler, value);
}

const void *compiler_recall(Compiler *compiler, const Json *schema, char topic) {
    name_schema(compiler, schema, topic);
    return recall(compiler);
}

static void name_item(Compiler *compiler, const Json *container, const Json *item) {
    start_name(compiler, container, 'i');
    if (container->kind == JSON_OBJECT) {
        buffer_append_text(&compiler->scratch, item->key);
    } else {
        compiler_append_value(compiler, &compiler->scratch, item);
    }
}

// The member of an object that has the key of `like`, or the item of an array that equals it.
static const Json *find_item(Compiler *compiler, const Json *container, const Json *like) {
    if (!container) return NULL;
    start_name(compiler, container, 'c');
    if (!recall(compiler)) {
        remember(compiler, container);
        for (size_t i = 0; i < container->count && !compiler->failed; i++) {
            name_item(compiler, container, &container->items[i]);
            remember(compiler, &container->items[i]);
        }
    }
    name_item(compiler, container, like);
    return recall(compiler);
}

// ---- Reading one subschema ----

static unsigned read_type(Compiler *compiler, const Json *type) {
    for (size_t i = 0; i < COUNT_OF(type_names); i++)
        if (text_is(json_text(type), type_names[i].names[0])) return type_names[i].types;
    COMPILER_FAIL(compiler, ERROR_INVALID, "the schema's type '%.*s' is unknown",
                  TEXT_ARGS(json_text(type)));
    return 0;
}

static unsigned read_types(Compiler *compiler, const Json *type) {
    if (!type || compiler->mode == SCHEMA_FORGIVING) return schema_guess_types(type);
    unsigned types = type->kind == JSON_STRING ? read_type(compiler, type) : 0;
    for (size_t i = 0; i < type->count; i++) types |= read_type(compiler, &type->items[i]);
    return types;
}

static bool has_kind(const Json *value, Keyword keyword) {
    unsigned kinds = keywords[keyword].kinds;
    if (!(kinds & TYPE_OF(value->kind))) return false;
    for (size_t i = 0; keyword == KEY_REQUIRED && i < value->count; i++)
        if (value->items[i].kind != JSON_STRING) return false;
    for (size_t i = 0;
         keyword >= KEY_DEPENDENCIES && keyword <= KEY_DEPENDENT_SCHEMAS && i < value->count; i++)
        if (value->items[i].kind == JSON_ARRAY && !has_kind(&value->items[i], KEY_REQUIRED))
            return false;
    if (keyword == KEY_MULTIPLE_OF) return value->number > 0;
    return kinds != A_COUNT || (value->number >= 0 && value->number == trunc(value->number));
}

static void read_keyword(Compiler *compiler, Subschema *schema, const Json *value) {
    // Some clients write every keyword that they know, with null for those that are not set.
    if (value->kind == JSON_NULL && !text_is(value->key, "const")) return;
    for (size_t i = 0; i < COUNT_OF(unenforced_keywords); i++)
        if (text_is(value->key, unenforced_keywords[i]))
            pass_over(compiler, unenforced_keywords[i], "");
    for (Keyword keyword = 0; keyword < KEY_COUNT; keyword++) {
        if (!keywords[keyword].name || !text_is(value->key, keywords[keyword].name)) continue;
        if (has_kind(value, keyword)) {
            schema->at[keyword] = value;
            schema->constrains |= keyword >= KEY_TYPE;
        } else if (keyword != KEY_REQUIRED || value->kind != JSON_BOOL) {
            // A property's own "required": true is a common slip, and harmless.
            REFUSE_MALFORMED(compiler, "the schema's '%s' has an invalid value",
                             keywords[keyword].name);
        }
    }
}

// Rewrites the spellings of earlier drafts.
static void modernize(Subschema *schema) {
    const Json **at = schema->at;
    if (json_is(at[KEY_ITEMS], JSON_ARRAY)) {
        at[KEY_PREFIX_ITEMS] = at[KEY_ITEMS];
        at[KEY_ITEMS] = at[KEY_ADDITIONAL_ITEMS];
    }
    for (Keyword bound = KEY_MINIMUM; bound <= KEY_MAXIMUM; bound += 2)
        if (json_is(at[bound + 1], JSON_BOOL))
            at[bound + 1] = at[bound + 1]->boolean ? at[bound] : NULL;
}

static void note_id(Compiler *compiler, const Json *json) {
    compiler->has_inner_id |=
        json->items != compiler->root->items && json_is(json, JSON_OBJECT) &&
        json_is(find_item(compiler, json, &(Json){.key = TEXT("$id")}), JSON_STRING);
}

static void read_subschema(Compiler *compiler, const Json *json, Subschema *schema, Json *list) {
    if (!(TYPE_OF(json->kind) & A_SCHEMA))
        REFUSE_MALFORMED(compiler, "a schema must be an object, not %s",
                         json_kind_name(json->kind));
    for (size_t i = 0; json->kind == JSON_OBJECT && i < json->count && compiler_spend(compiler, 8);
         i++)
        read_keyword(compiler, schema, &json->items[i]);
    modernize(schema);
    if (custom_grammar_of(json).definition.size) schema->custom = json;
    note_id(compiler, json);
    *list = (Json){.kind = JSON_ARRAY, .count = 1, .items = schema->at[KEY_CONST]};
    if (list->items) schema->at[KEY_CONST] = list;

    bool is_false = json->kind == JSON_BOOL && !json->boolean;
    schema->constrains |= is_false;
    schema->types = is_false ? 0 : read_types(compiler, schema->at[KEY_TYPE]);
    if (json_true(schema->at[KEY_NULLABLE])) schema->types |= TYPE_NULL;
    const Json *values = schema->at[KEY_ENUM];
    if (compiler->mode == SCHEMA_FORGIVING && values && !schema_lists_type(values, schema->types))
        schema->at[KEY_ENUM] = NULL;
    schema->implied = schema_implied(compiler, schema);
}

const Subschema *compiler_read(Compiler *compiler, const Json *json) {
    const Subschema *known = compiler_recall(compiler, json, 's');
    if (known || !compiler_spend(compiler, WORK_FOR_SUBSCHEMA)) return known;
    Subschema *schema = ARENA_NEW(&compiler->arena, Subschema, 1);
    Json *list = ARENA_NEW(&compiler->arena, Json, 1);
    compiler->scratch.failed |= !schema || !list;
    compiler_remember(compiler, json, 's', schema);
    if (schema && list) read_subschema(compiler, json, schema, list);
    return compiler->failed ? NULL : schema;
}

const Json *compiler_derive(Compiler *compiler, unsigned types, Subschema **parts) {
    static const Json anything = {JSON_BOOL, .boolean = true};
    Json *json = ARENA_NEW(&compiler->arena, Json, 2); // its one member only gives it an address
    *parts = ARENA_NEW(&compiler->arena, Subschema, 1);
    compiler->scratch.failed |= !json || !*parts;
    compiler_spend(compiler, WORK_FOR_SUBSCHEMA);
    if (!json || !*parts) {
        *parts = &compiler->spare;
        return &anything;
    }
    *json = (Json){JSON_OBJECT, .count = 1, .items = json + 1};
    **parts = (Subschema){.types = types, .constrains = true, .is_derived = true};
    compiler_remember(compiler, json, 's', *parts);
    return json;
}

// ---- References ----

// Takes the next name off a JSON pointer whose percent escapes are already decoded.
static void scan_pointer_name(Text *pointer, Buffer *name) {
    buffer_truncate(name, 0);
    for (uint32_t character; pointer->size && pointer->data[0] != '/';) {
        const char *start = pointer->data;
        if (scan_word(pointer, "~0") || scan_word(pointer, "~1")) {
            buffer_append(name, start[1] == '0' ? "~" : "/", 1);
        } else if (scan_character(pointer, &character)) {
            buffer_append(name, start, (size_t)(pointer->data - start));
        } else {
            return;
        }
    }
}

static void append_percent_decoded(Buffer *out, Text text) {
    while (text.size) {
        uint32_t byte = (uint8_t)text.data[0], escaped;
        text = text_slice(text, 1, text.size);
        if (byte == '%' && scan_hex(&text, 2, &escaped)) byte = escaped;
        buffer_append(out, &(uint8_t){(uint8_t)byte}, 1);
    }
}

// NULL if there is nothing at the pointer.
static const Json *follow_pointer(Compiler *compiler, Text escaped) {
    Buffer decoded = {0}, name = {0};
    append_percent_decoded(&decoded, escaped);
    Text pointer = buffer_text(&decoded);
    const Json *json = compiler->root;
    while (json && scan_word(&pointer, "/")) {
        note_id(compiler, json);
        scan_pointer_name(&pointer, &name);
        Text key = buffer_text(&name);
        uint32_t index;
        if (json->kind == JSON_OBJECT) {
            json = find_item(compiler, json, &(Json){.key = key});
        } else {
            bool inside = scan_count(&key, &index) && !key.size && index < json->count;
            json = inside ? &json->items[index] : NULL;
        }
    }
    compiler->scratch.failed |= decoded.failed || name.failed;
    buffer_free(&decoded);
    buffer_free(&name);
    return pointer.size ? NULL : json;
}

const Json *compiler_follow(Compiler *compiler, Text reference) {
    if (!compiler_spend(compiler, 8 + reference.size / 4)) return NULL;
    compiler->has_reference = true;
    Text pointer = reference;
    Text id = compiler->root->kind != JSON_OBJECT
                  ? TEXT("")
                  : json_text(find_item(compiler, compiler->root, &(Json){.key = TEXT("$id")}));
    if (text_starts_with(pointer, id)) pointer = text_slice(pointer, id.size, pointer.size);
    if (id.size && id.data[0] == '#') pointer = reference;
    if (pointer.size && (!scan_word(&pointer, "#") || (pointer.size && pointer.data[0] != '/'))) {
        compiler_pass_over(compiler, KEY_REF, "unless it is a JSON pointer into the schema");
        return NULL;
    }
    const Json *target = follow_pointer(compiler, pointer);
    if (!target && compiler_spend(compiler, 0))
        REFUSE_MALFORMED(compiler, "the schema's $ref '%.*s' points at nothing",
                         TEXT_ARGS(reference));
    return target;
}

// ---- Subschemas together ----

void together_add(Compiler *compiler, Together *together, const Json *json) {
    const Subschema *schema = json ? compiler_read(compiler, json) : NULL;
    if (!schema || !compiler_spend(compiler, together->count / 8)) return;
    for (size_t i = 0; i < together->count; i++)
        if (together->members[i].schema == schema) return;
    if (together->count == MAX_TOGETHER) {
        FAIL_AT_LIMIT(compiler, "more than %d subschemas apply to one value", MAX_TOGETHER);
        return;
    }
    together->members[together->count].schema = schema;
    together->members[together->count++].settled = 0;
    const Json *reference = schema->at[KEY_REF], *all = schema->at[KEY_ALL_OF];
    if (reference) together_add(compiler, together, compiler_follow(compiler, reference->text));
    for (size_t i = 0; all && i < all->count && !compiler->failed; i++)
        together_add(compiler, together, &all->items[i]);
    if (schema->at[KEY_NOT])
        together_add(compiler, together, schema_negation(compiler, schema->at[KEY_NOT]));
    together_add(compiler, together, schema->implied);
}

bool together_has(Compiler *compiler, const Together *together, const Json *json) {
    const Subschema *schema = compiler_read(compiler, json);
    for (size_t i = 0; i < together->count; i++)
        if (together->members[i].schema == schema) return true;
    return false;
}

// Whether a subschema requires a key that it does not declare, and forbids all such keys.
static bool forbids_required(Compiler *compiler, const Json *const *at, Text key) {
    const Json *others = at[KEY_ADDITIONAL_PROPERTIES];
    return json_is(others, JSON_BOOL) && !others->boolean &&
           find_item(compiler, at[KEY_REQUIRED], &(Json){JSON_STRING, .text = key});
}

static bool key_matches(Compiler *compiler, Text pattern, Text key) {
    Languages *languages = &compiler->languages;
    Term term;
    bool matches = false;
    if (!compiler_spend(compiler, 1) || !language_parse(languages, pattern, &term) ||
        !language_matches(languages, language_search(languages, term), key, &matches))
        compiler_pass_over(compiler, KEY_PATTERN_PROPERTIES, UNLESS_REGULAR);
    return matches;
}

void together_property(Compiler *compiler, const Together *together, Text key, Together *inner) {
    inner->count = 0;
    for (size_t i = 0; i < together->count && compiler_spend(compiler, 1); i++) {
        const Json *const *at = together->members[i].schema->at,
                          *patterns = at[KEY_PATTERN_PROPERTIES];
        const Json *own = find_item(compiler, at[KEY_PROPERTIES], &(Json){.key = key});
        together_add(compiler, inner, own);
        for (size_t j = 0; patterns && j < patterns->count && compiler_can_afford(compiler); j++) {
            if (!key_matches(compiler, patterns->items[j].key, key)) continue;
            own = &patterns->items[j];
            together_add(compiler, inner, own);
        }
        if (!own && (compiler->mode != SCHEMA_FORGIVING || !forbids_required(compiler, at, key)))
            together_add(compiler, inner, at[KEY_ADDITIONAL_PROPERTIES]);
    }
}

void together_others(Compiler *compiler, const Together *together, const Text *pattern,
                     Together *inner) {
    inner->count = 0;
    for (size_t i = 0; i < together->count && compiler_spend(compiler, 1); i++) {
        const Json *const *at = together->members[i].schema->at;
        const Json *own =
            pattern ? find_item(compiler, at[KEY_PATTERN_PROPERTIES], &(Json){.key = *pattern})
                    : NULL;
        together_add(compiler, inner, own ? own : at[KEY_ADDITIONAL_PROPERTIES]);
    }
}

void together_item(Compiler *compiler, const Together *together, size_t index, Together *inner) {
    inner->count = 0;
    for (size_t i = 0; i < together->count && compiler_spend(compiler, 1); i++) {
        const Json *const *at = together->members[i].schema->at, *prefix = at[KEY_PREFIX_ITEMS];
        together_add(compiler, inner,
                     prefix && index < prefix->count ? &prefix->items[index] : at[KEY_ITEMS]);
    }
}

Choice together_take_choice(Together *together) {
    for (size_t i = 0; i < together->count; i++) {
        const Subschema *schema = together->members[i].schema;
        for (Keyword keyword = KEY_ANY_OF; keyword <= KEY_ONE_OF; keyword++) {
            if (!schema->at[keyword] || together->members[i].settled & 1u << keyword) continue;
            together->members[i].settled |= 1u << keyword;
            return (Choice){schema->at[keyword], keyword, schema->is_derived};
        }
    }
    return (Choice){0};
}

unsigned together_types(const Together *together) {
    unsigned types = ALL_TYPES;
    for (size_t i = 0; i < together->count; i++) types &= together->members[i].schema->types;
    return types;
}

const Json *together_find(const Together *together, Keyword keyword) {
    for (size_t i = 0; i < together->count; i++)
        if (together->members[i].schema->at[keyword])
            return together->members[i].schema->at[keyword];
    return NULL;
}

Range together_counts(const Together *together, Keyword min_keyword) {
    Range counts = {0, UNBOUNDED};
    for (size_t i = 0; i < together->count; i++) {
        const Json *const *at = together->members[i].schema->at;
        const Json *min = at[min_keyword], *max = at[min_keyword + 1];
        // No answer is long enough to reach MAX_COUNT.
        if (min) counts.low = MAX(counts.low, (uint32_t)fmin(min->number, MAX_COUNT));
        if (max && max->number < MAX_COUNT) counts.high = MIN(counts.high, (uint32_t)max->number);
    }
    return counts;
}

const Json *together_values(const Together *together) {
    const Json *values = together_find(together, KEY_CONST);
    return values ? values : together_find(together, KEY_ENUM);
}

bool together_lists(Compiler *compiler, const Together *together, const Json *value) {
    for (size_t i = 0; i < together->count; i++) {
        const Json *const *at = together->members[i].schema->at;
        for (Keyword keyword = KEY_ENUM; keyword <= KEY_CONST; keyword++)
            if (at[keyword] && !find_item(compiler, at[keyword], value)) return false;
        if (find_item(compiler, at[KEY_NOT_ENUM], value)) return false;
    }
    return compiler_spend(compiler, together->count) &&
           together_types(together) & type_of_value(value);
}

bool together_declares(Compiler *compiler, const Together *together, Text key) {
    for (size_t i = 0; i < together->count; i++)
        if (find_item(compiler, together->members[i].schema->at[KEY_PROPERTIES],
                      &(Json){.key = key}))
            return true;
    return false;
}

bool together_requires(Compiler *compiler, const Together *together, Text key) {
    Json name = {.kind = JSON_STRING, .text = key};
    for (size_t i = 0; i < together->count; i++)
        if (find_item(compiler, together->members[i].schema->at[KEY_REQUIRED], &name)) return true;
    return false;
}

// ---- Proving that nothing fits ----

static bool no_number_fits(const Together *together) {
    double low = -INFINITY, high = INFINITY;
    for (size_t i = 0; i < together->count; i++) {
        const Json *const *at = together->members[i].schema->at;
        if (at[KEY_MINIMUM]) low = fmax(low, at[KEY_MINIMUM]->number);
        if (at[KEY_MAXIMUM]) high = fmin(high, at[KEY_MAXIMUM]->number);
        if (at[KEY_EXCLUSIVE_MINIMUM])
            low = fmax(low, nextafter(at[KEY_EXCLUSIVE_MINIMUM]->number, INFINITY));
        if (at[KEY_EXCLUSIVE_MAXIMUM])
            high = fmin(high, nextafter(at[KEY_EXCLUSIVE_MAXIMUM]->number, -INFINITY));
    }
    return low > high && fabs(low) < 0x1p53; // above that, integers lie between the doubles
}

static bool no_count_fits(const Together *together, Keyword min_keyword) {
    Range counts = together_counts(together, min_keyword);
    return counts.low > counts.high;
}

static bool no_object_fits(Compiler *compiler, const Together *together, int depth) {
    for (size_t i = 0; i < together->count && depth < MAX_PROOF_DEPTH; i++) {
        const Json *required = together->members[i].schema->at[KEY_REQUIRED];
        for (size_t j = 0; required && j < required->count && !compiler->failed; j++) {
            Together property;
            together_property(compiler, together, required->items[j].text, &property);
            if (together_impossible(compiler, &property, depth + 1)) return true;
        }
    }
    return false;
}

static bool no_branch_fits(Compiler *compiler, const Together *together, int depth) {
    if (depth >= MAX_PROOF_DEPTH) return false;
    Together rest = *together;
    const Json *branches = together_take_choice(&rest).branches;
    for (size_t i = 0; branches && i < branches->count; i++) {
        Together branch = rest;
        together_add(compiler, &branch, &branches->items[i]);
        if (!together_impossible(compiler, &branch, depth + 1)) return false;
    }
    return branches != NULL;
}

bool together_impossible(Compiler *compiler, const Together *together, int depth) {
    if (!compiler_spend(compiler, 4 + together->count)) return false;
    unsigned types = together_types(together);
    const Json *values = together_values(together);
    if (values) {
        unsigned listed = 0;
        for (size_t i = 0; i < values->count && compiler_spend(compiler, 1); i++) {
            // Equal objects may differ in their order, which the look-up would miss.
            const Json *value = &values->items[i];
            if (value->count || together_lists(compiler, together, value))
                listed |= type_of_value(value);
        }
        types &= listed;
    }
    if (no_number_fits(together)) types &= ~(TYPE_NUMBER | TYPE_INTEGER);
    if (no_count_fits(together, KEY_MIN_LENGTH)) types &= ~TYPE_STRING;
    if (no_count_fits(together, KEY_MIN_ITEMS)) types &= ~TYPE_ARRAY;
    return !types || (types == TYPE_OBJECT && no_object_fits(compiler, together, depth)) ||
           no_branch_fits(compiler, together, depth);
}
