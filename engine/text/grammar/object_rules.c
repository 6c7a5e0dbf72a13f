// The rules for objects. `id`-mN matches the Nth declared member, and `id`-other any other.
#include <stdio.h>

#include "base/common.h"
#include "engine/text/grammar/rules.h"

typedef struct {
    const Together *together;
    uint32_t id;
    Interner keys;     // those that are declared or required, in the schema's order
    Interner patterns; // of patternProperties
    Together names;    // what applies to a key, as a string
    bool has_names;    // there is a propertyNames
    Range counts;
    uint32_t required_count;
} Object;

// ---- Keys ----

static void list_keys(Compiler *compiler, const Together *together, Keyword keyword,
                      Interner *keys) {
    for (size_t i = 0; i < together->count; i++) {
        const Json *list = together->members[i].schema->at[keyword];
        for (size_t j = 0; list && j < list->count && !compiler->failed; j++) {
            Text key = keyword == KEY_REQUIRED ? list->items[j].text : list->items[j].key;
            compiler_spend(compiler, 1 + key.size / 4);
            interner_add(keys, key.data, key.size);
        }
    }
    compiler->gbnf.failed |= keys->failed;
}

static void find_names(Compiler *compiler, Object *object) {
    static const Json type = {JSON_STRING, .key = {"type", sizeof "type" - 1},
                              .text = {"string", sizeof "string" - 1}};
    static const Json any_string = {JSON_OBJECT, .count = 1, .items = &type};
    together_add(compiler, &object->names, &any_string);
    for (size_t i = 0; i < object->together->count; i++)
        together_add(compiler, &object->names,
                     object->together->members[i].schema->at[KEY_PROPERTY_NAMES]);
    object->has_names = object->names.count > 1;
}

// The allowed keys that are not declared.
static Term undeclared_keys(Compiler *compiler, const Object *object) {
    const Interner *keys = &object->keys;
    Term names = strings_of(compiler, &object->names);
    if (!keys->count) return names;
    Text *texts = ARENA_NEW(&compiler->arena, Text, keys->count);
    compiler->gbnf.failed |= !texts;
    if (!texts || !compiler_spend(compiler, keys->bytes.size)) return TERM_NOTHING;
    for (uint32_t i = 0; i < keys->count; i++) texts[i] = interner_get(keys, i);
    return language_both(&compiler->languages, names,
                         language_except(&compiler->languages, texts, keys->count));
}

// Those of `keys` that match the pattern with this number, if there is one, and no other.
static Term matching_only(Compiler *compiler, const Object *object, Term keys, uint32_t number) {
    Languages *languages = &compiler->languages;
    for (uint32_t i = 0;
         i < object->patterns.count && compiler_can_afford(compiler) && compiler_spend(compiler, 1);
         i++) {
        Term term;
        if (!language_parse(languages, interner_get(&object->patterns, i), &term)) {
            compiler_pass_over(compiler, KEY_PATTERN_PROPERTIES, UNLESS_REGULAR);
            continue;
        }
        term = language_search(languages, term);
        keys = language_both(languages, keys, i == number ? term : language_not(languages, term));
    }
    return keys;
}

// Defines `id`-keyN. These have one spelling, so no escape can turn one into a declared key. Doing
// without them is always valid.
static void write_keys(Compiler *compiler, const Object *object, Term keys, uint32_t number) {
    Languages *languages = &compiler->languages;
    char quoted[32], bare[32];
    snprintf(quoted, sizeof quoted, "quoted%u", number);
    snprintf(bare, sizeof bare, "bare%u", number);
    Range any_length = {0, UNBOUNDED};
    bool has_quoted = write_shortened(compiler, object->id, quoted, keys, any_length, true);
    bool has_bare =
        compiler->delimiter &&
        write_shortened(
            compiler, object->id, bare,
            language_both(languages, keys,
                          language_pattern(languages, "[^\\x00- " BARE_KEY_ENDERS
                                                      "][^\\x00-\\x1f" BARE_KEY_ENDERS "]*")),
            any_length, false);
    WRITE(compiler, "@%u-key%u ::= []", object->id, number);
    if (has_quoted) WRITE(compiler, " | @%u-%s", object->id, quoted);
    if (has_bare) WRITE(compiler, " | @%u-%s", object->id, bare);
    WRITE(compiler, "\n");
}

// ---- Members ----

// Beside declared properties or patterns, a schema has to ask for others: a model rarely should
// invent them.
static bool asks_for_others(const Object *object) {
    const Together *together = object->together;
    bool declares = object->patterns.count;
    for (size_t i = 0; i < together->count; i++) {
        const Subschema *schema = together->members[i].schema;
        declares |=
            !schema->is_derived && schema->at[KEY_PROPERTIES] && schema->at[KEY_PROPERTIES]->count;
    }
    return !declares || together_find(together, KEY_ADDITIONAL_PROPERTIES) ||
           (object->counts.low > object->keys.count && !object->patterns.count);
}

// False if there can be none.
static bool write_others(Compiler *compiler, Object *object) {
    uint32_t id = object->id, pattern_count = object->patterns.count;
    Buffer choices = {0};
    for (uint32_t i = 0; i < pattern_count + asks_for_others(object) && !compiler->failed; i++) {
        Text pattern = i < pattern_count ? interner_get(&object->patterns, i) : TEXT("");
        Together value;
        together_others(compiler, object->together, i < pattern_count ? &pattern : NULL, &value);
        if (!together_types(&value)) continue;
        if (object->keys.count || pattern_count || compiler->delimiter) {
            write_keys(compiler, object,
                       matching_only(compiler, object, undeclared_keys(compiler, object), i), i);
        } else {
            WRITE(compiler, "@%u-key%u ::= @%u\n", id, i, rule_for(compiler, &object->names));
        }
        compiler_printf(compiler, &choices, " | @%u-key%u @colon @%u", id, i,
                        rule_for(compiler, &value));
    }
    if (pattern_count) compiler->narrowed = KEY_PATTERN_PROPERTIES;
    WRITE(compiler, "@%u-other ::= []", id);
    buffer_printf(&compiler->gbnf, "%s\n", buffer_text(&choices).data);
    compiler->gbnf.failed |= choices.failed;
    bool has_any = choices.size;
    buffer_free(&choices);
    return has_any;
}

static void write_declared(Compiler *compiler, Object *object) {
    Term names = object->keys.count && object->has_names ? strings_of(compiler, &object->names)
                                                         : compiler->languages.text;
    for (uint32_t at = 0; at < object->keys.count && !compiler->failed; at++) {
        Text key = interner_get(&object->keys, at);
        bool is_allowed;
        if (!language_matches(&compiler->languages, names, key, &is_allowed))
            compiler_pass_over(compiler, KEY_PROPERTY_NAMES,
                               "because a key takes too long to check");
        Together value;
        together_property(compiler, object->together, key, &value);
        WRITE(compiler, "@%u-m%u ::= %s", object->id, at, is_allowed ? "" : "[] ");
        compiler_spend(compiler, 4 + key.size / 4);
        compiler_append_key(compiler, &compiler->gbnf, key);
        WRITE(compiler, " @colon @%u\n", rule_for(compiler, &value));
        object->required_count += together_requires(compiler, object->together, key);
    }
}

// ---- Their order ----

// Both define `id`-f0 as one or more members and the closing brace. Here `id`-fN is the same from
// the Nth declared one on.
static void write_in_order(Compiler *compiler, const Object *object) {
    uint32_t id = object->id, count = object->keys.count, most = object->counts.high - count;
    WRITE(compiler, "@%u-f%u ::= %s@%u-other (@%u-comma @%u-other)", id, count, most ? "" : "[] ",
          id, id, id);
    write_counts(compiler, (Range){0, most - (most > 0)});
    WRITE(compiler, " @blank \"}\"\n");
    bool may_end = true;
    for (uint32_t at = count; at-- > 0 && !compiler->failed;) {
        WRITE(compiler, "@%u-f%u ::= @%u-m%u (@%u-comma @%u-f%u%s)", id, at, id, at, id, id, at + 1,
              may_end ? " | @blank \"}\"" : "");
        if (together_requires(compiler, object->together, interner_get(&object->keys, at))) {
            may_end = false;
        } else {
            WRITE(compiler, " | @%u-f%u", id, at + 1);
        }
        WRITE(compiler, "\n");
    }
}

static void write_in_any_order(Compiler *compiler, const Object *object) {
    uint32_t id = object->id;
    WRITE(compiler, "@%u-f0 ::= %%any(@%u-comma", id, id);
    for (uint32_t at = 0; at < object->keys.count && !compiler->failed; at++)
        WRITE(compiler, "; @%u-m%u%s", id, at,
              together_requires(compiler, object->together, interner_get(&object->keys, at)) ? ""
                                                                                             : "?");
    WRITE(compiler, "; @%u-other*)", id);
    write_counts(compiler, (Range){MAX(object->counts.low, 1), object->counts.high});
    WRITE(compiler, " @blank \"}\"\n");
}

void write_object(Compiler *compiler, const Together *together, uint32_t id) {
    Object object = {together, id, .counts = together_counts(together, KEY_MIN_PROPERTIES)};
    Range counts = object.counts;
    find_names(compiler, &object);
    if (counts.low > counts.high ||
        (counts.low && counts.low > count_values(compiler, &object.names))) {
        WRITE(compiler, "@%u-object ::= []\n", id);
        return;
    }
    list_keys(compiler, together, KEY_PROPERTIES, &object.keys);
    list_keys(compiler, together, KEY_REQUIRED, &object.keys);
    list_keys(compiler, together, KEY_PATTERN_PROPERTIES, &object.patterns);
    write_declared(compiler, &object);
    const char *mark = unique_mark(compiler, write_others(compiler, &object));
    WRITE(compiler, "@%u-object ::= \"{\"%s @blank (%s | @%u-f0)\n", id, mark,
          object.required_count || counts.low ? "[]" : "\"}\"", id);
    WRITE(compiler, "@%u-comma ::= \",\"%s @blank\n", id, mark);

    // Only a list in any order counts its members.
    bool needs_count =
        counts.low > MAX(object.required_count, 1) || counts.high < object.keys.count;
    if (counts.low > object.required_count) compiler->narrowed = KEY_MIN_PROPERTIES;
    if (!counts.high) {
        WRITE(compiler, "@%u-f0 ::= []\n", id);
    } else if (compiler->mode == SCHEMA_RESPONSE && !needs_count) {
        write_in_order(compiler, &object);
    } else {
        write_in_any_order(compiler, &object);
    }
    interner_free(&object.keys);
    interner_free(&object.patterns);
}
