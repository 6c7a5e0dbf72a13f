// Writes a schema as GBNF.
//
// Each set of subschemas that apply to one value gets a numbered rule. Asking for a set's number
// puts it on the list of rules to write, so recursive schemas need no recursion here. An anyOf or
// oneOf becomes a choice between sets, each with one of its branches. `[]` matches nothing, and the
// parser cuts off whatever leads only there.
#include "engine/text/schema.h"

#include <stdlib.h>

#include "base/common.h"
#include "engine/text/grammar/gbnf.h"
#include "engine/text/grammar/subschemas.h"

enum { WORK_FOR_RULE = 64, MAX_FORMAT_LENGTH = 512, MAX_DELIMITED_LENGTH = 32 };

#define WRITE(compiler, ...) compiler_printf(compiler, &(compiler)->gbnf, __VA_ARGS__)

// Runs of blanks and digits are bounded, so that a model that likes them still comes to an end.
static const char *const common_rules[] = {
    "@blank ::= \"\" | \" \" | \"\\n\" [ \\t]{0,32}",
    "@colon ::= \":\" \" \"?",
    "@integer ::= \"-\"? (\"0\" | [1-9] [0-9]{0,18})",
    "@number ::= @integer (\".\" [0-9]{1,20})? ([eE] [-+]? [0-9]{1,2})?",
    "@hex ::= [0-9a-fA-F]",
    "@unit ::= [0-9a-cefA-CEF] @hex{3} | [dD] [0-7] @hex{2}",
    "@pair ::= [dD] [89abAB] @hex{2} \"\\\\u\" [dD] [c-fC-F] @hex{2}",
    "@character ::= [^\"\\\\\\x00-\\x1f] | \"\\\\\" ([\"\\\\/bfnrt] | \"u\" (@unit | @pair))",
};

#define TYPE_SCHEMA(name)                                                                          \
    {                                                                                              \
        .kind = JSON_OBJECT, .count = 1,                                                           \
        .items = &(const Json){.kind = JSON_STRING,                                                \
                               .key = {"type", sizeof "type" - 1},                                 \
                               .text = {name, sizeof(name) - 1}},                                  \
    }
static const Json any_object = TYPE_SCHEMA("object"), any_string = TYPE_SCHEMA("string");

// The number of the rule for a set. Those that only lead to others are left out, so that all
// references to a subschema share its rule.
static uint32_t rule_for(Compiler *compiler, Together *together) {
    size_t kept = 0;
    for (size_t i = 0; i < together->count; i++)
        if (together->members[i].schema->constrains)
            together->members[kept++] = together->members[i];
    together->count = kept;
    compiler_spend(compiler, kept * 4);
    return interner_add(&compiler->rules, together->members, kept * sizeof together->members[0]);
}

// ---- Strings and numbers ----

static Term patterns_of(Compiler *compiler, const Together *together) {
    Languages *languages = &compiler->languages;
    Term all = languages->text, term;
    for (size_t i = 0; i < together->count && compiler_spend(compiler, 1); i++) {
        const Json *pattern = together->members[i].schema->at[KEY_PATTERN];
        const Json *format = together->members[i].schema->at[KEY_FORMAT];
        if (pattern && language_parse(languages, pattern->text, &term)) {
            all = language_both(languages, all, language_search(languages, term));
        } else if (pattern) {
            compiler_pass_over(compiler, KEY_PATTERN, "unless it is a plain regular expression");
        }
        if (format && language_format(languages, format->text, &term)) {
            all = language_both(languages, all, term);
        } else if (format) {
            compiler_pass_over(compiler, KEY_FORMAT, "because its name is not known");
        }
    }
    return all;
}

static Term with_length(Languages *languages, Term term, Range length) {
    return language_both(languages, term,
                         language_repeat(languages, languages->character, length.low, length.high));
}

static Term bounds_of(Compiler *compiler, const Together *together) {
    Languages *languages = &compiler->languages;
    Term all = languages->text;
    for (size_t i = 0; i < together->count && compiler_spend(compiler, 1); i++) {
        for (Keyword keyword = KEY_MINIMUM; keyword <= KEY_EXCLUSIVE_MAXIMUM; keyword++) {
            const Json *bound = together->members[i].schema->at[keyword];
            if (!bound) continue;
            Term term = language_compare(languages, bound, keyword < KEY_MAXIMUM,
                                         keyword == KEY_MINIMUM || keyword == KEY_MAXIMUM);
            all = language_both(languages, all, term);
        }
    }
    return all;
}

static Term with_multiples(Compiler *compiler, const Together *together, Term all) {
    Languages *languages = &compiler->languages;
    for (size_t i = 0; i < together->count; i++) {
        const Json *step = together->members[i].schema->at[KEY_MULTIPLE_OF];
        int64_t divisor;
        if (json_integer(step, &divisor) && divisor <= MAX_COUNT) {
            all = language_both(languages, all, language_multiples(languages, (uint32_t)divisor));
        } else if (step) {
            compiler_pass_over(compiler, KEY_MULTIPLE_OF, "unless it is a small whole number");
        }
    }
    return all;
}

// Defines the rule `id`-`suffix` as the texts of `term`, unless that takes too many rules.
static bool write_language(Compiler *compiler, uint32_t id, const char *suffix, Term term,
                           bool quoted) {
    uint32_t name;
    Languages *languages = &compiler->languages;
    if (quoted && compiler->delimiter) term = language_both(languages, term, compiler->delimitable);
    if (!compiler_spend(compiler, 0) ||
        !language_append_rules(languages, term, compiler->rule, &compiler->gbnf, &name))
        return false;
    const char *quote = !quoted ? "" : compiler->delimiter ? "@quote" : "[\"]";
    WRITE(compiler, "@%u-%s ::= %s @t%u %s\n", id, suffix, quote, name, quote);
    return true;
}

// GBNF for a count of repetitions. The caller makes sure that the range is not empty.
static void write_counts(Compiler *compiler, Range counts) {
    WRITE(compiler, "{%u,", counts.low);
    if (counts.high <= MAX_COUNT) WRITE(compiler, "%u", counts.high);
    WRITE(compiler, "}");
}

// Counting characters takes rules for each length. What has a format is short, so a generous bound
// on it, such as the 2,083 of Pydantic's URLs, is kept by means of a tighter one.
static Range lengths_of(Compiler *compiler, const Together *together) {
    Range length = together_counts(together, KEY_MIN_LENGTH);
    const Json *format = together_find(together, KEY_FORMAT);
    if (format && length.high <= MAX_COUNT && length.low <= MAX_FORMAT_LENGTH &&
        language_format(&compiler->languages, format->text, &(Term){0}))
        length.high = MIN(length.high, MAX_FORMAT_LENGTH);
    return length;
}

// To keep the delimiter out of a string takes several rules for each length. So only a strict
// schema pays for a long bound.
static void write_delimited_string(Compiler *compiler, const Together *together, uint32_t id) {
    Range length = lengths_of(compiler, together);
    if (compiler->mode != SCHEMA_STRICT) {
        length.low = MIN(length.low, MAX_DELIMITED_LENGTH);
        if (length.high > MAX_DELIMITED_LENGTH) length.high = UNBOUNDED;
    }
    Term patterns = patterns_of(compiler, together);
    if (write_language(compiler, id, "string", with_length(&compiler->languages, patterns, length),
                       true))
        return;
    Keyword keyword = together_find(together, KEY_PATTERN)      ? KEY_PATTERN
                      : together_find(together, KEY_FORMAT)     ? KEY_FORMAT
                      : together_find(together, KEY_MAX_LENGTH) ? KEY_MAX_LENGTH
                                                                : KEY_MIN_LENGTH;
    compiler_pass_over(compiler, keyword,
                       "in this model's format, because it needs too many rules");
    if (!write_language(compiler, id, "string", patterns, true))
        write_language(compiler, id, "string", compiler->languages.text, true);
}

static void write_string(Compiler *compiler, const Together *together, uint32_t id) {
    if (compiler->delimiter) {
        write_delimited_string(compiler, together, id);
        return;
    }
    Range length = lengths_of(compiler, together);
    Term patterns = patterns_of(compiler, together);
    if (patterns != compiler->languages.text || length.low > length.high) {
        Term exact = with_length(&compiler->languages, patterns, length);
        if (write_language(compiler, id, "string", exact, true)) return;
        compiler_pass_over(compiler,
                           together_find(together, KEY_PATTERN) ? KEY_PATTERN : KEY_FORMAT,
                           "at these lengths, because it needs too many rules");
        if (exact != patterns && write_language(compiler, id, "string", patterns, true)) return;
    }
    WRITE(compiler, "@%u-string ::= [\"] @character", id);
    write_counts(compiler, length);
    WRITE(compiler, " [\"]\n");
}

static void write_number(Compiler *compiler, const Together *together, uint32_t id) {
    Languages *languages = &compiler->languages;
    bool fractions = together_types(together) & TYPE_NUMBER;
    Term bounds = bounds_of(compiler, together), exact = with_multiples(compiler, together, bounds);
    if (exact == languages->text) {
        WRITE(compiler, "@%u-number ::= @%s\n", id, fractions ? "number" : "integer");
        return;
    }
    Term decimals = language_decimals(languages, fractions);
    if (exact != bounds) {
        if (write_language(compiler, id, "number", language_both(languages, decimals, exact),
                           false))
            return;
        compiler_pass_over(compiler, KEY_MULTIPLE_OF, "because it needs too many rules");
    }
    if (!write_language(compiler, id, "number", language_both(languages, decimals, bounds), false))
        COMPILER_FAIL(compiler, ERROR_INVALID, "the schema has too many bounds on one number");
}

// ---- Arrays ----

// Rule `id`-iN matches the items from the Nth on, and the closing bracket.
static void write_array(Compiler *compiler, const Together *together, uint32_t id) {
    Range counts = together_counts(together, KEY_MIN_ITEMS);
    uint32_t prefix_count = 0;
    for (size_t i = 0; i < together->count; i++) {
        const Json *const *at = together->members[i].schema->at;
        if (at[KEY_PREFIX_ITEMS]) prefix_count = MAX(prefix_count, at[KEY_PREFIX_ITEMS]->count);
        if (json_true(at[KEY_UNIQUE_ITEMS]) && counts.high > 1)
            compiler_pass_over(compiler, KEY_UNIQUE_ITEMS, "");
    }
    WRITE(compiler, "@%u-array ::= \"[\" @blank (%s | @%u-i0)\n", id, counts.low ? "[]" : "\"]\"",
          id);
    for (uint32_t at = 0; at <= prefix_count && !compiler->failed; at++) {
        WRITE(compiler, "@%u-i%u ::= ", id, at);
        if (at >= counts.high || counts.low > counts.high) {
            WRITE(compiler, "[]\n");
            return;
        }
        Together item;
        together_item(compiler, together, at, &item);
        uint32_t rule = rule_for(compiler, &item);
        if (at < prefix_count) {
            WRITE(compiler, "@%u (\",\" @blank @%u-i%u%s)\n", rule, id, at + 1,
                  at + 1 >= counts.low ? " | @blank \"]\"" : "");
        } else {
            WRITE(compiler, "@%u (\",\" @blank @%u)", rule, rule);
            write_counts(compiler, (Range){MAX(counts.low, at + 1) - at - 1, counts.high - at - 1});
            WRITE(compiler, " @blank \"]\"\n");
        }
    }
}

// ---- Objects ----

// Numbers the keys that are declared or required, in the schema's order.
static void list_keys(Compiler *compiler, const Together *together, Interner *keys) {
    for (Keyword keyword = KEY_PROPERTIES; keyword <= KEY_REQUIRED; keyword++) {
        for (size_t i = 0; i < together->count; i++) {
            const Json *list = together->members[i].schema->at[keyword];
            for (size_t j = 0; list && j < list->count && !compiler->failed; j++) {
                Text key = keyword == KEY_REQUIRED ? list->items[j].text : list->items[j].key;
                compiler_spend(compiler, 1 + key.size / 4);
                interner_add(keys, key.data, key.size);
            }
        }
    }
    compiler->gbnf.failed |= keys->failed;
}

// As Jinja's dictsort has them, which does not mind case.
static int compare_keys(const void *left, const void *right) {
    const Text *a = left, *b = right;
    for (size_t i = 0; i < MIN(a->size, b->size); i++) {
        int order = tolower((uint8_t)a->data[i]) - tolower((uint8_t)b->data[i]);
        if (order) return order;
    }
    return a->size != b->size ? (a->size > b->size) - (a->size < b->size) : compare_texts(a, b);
}

static void sort_keys(Compiler *compiler, Interner *keys) {
    Text *texts = ARENA_NEW(&compiler->arena, Text, keys->count);
    compiler->gbnf.failed |= !texts;
    if (!texts) return;
    for (uint32_t i = 0; i < keys->count; i++) texts[i] = interner_get(keys, i);
    qsort(texts, keys->count, sizeof *texts, compare_keys);
    Interner sorted = {0};
    for (uint32_t i = 0; i < keys->count; i++) interner_add(&sorted, texts[i].data, texts[i].size);
    compiler->gbnf.failed |= sorted.failed;
    interner_free(keys);
    *keys = sorted;
}

// Defines `id`-bare as those of `keys` that may go without delimiters.
static void write_bare_keys(Compiler *compiler, Term keys, uint32_t id) {
    Languages *languages = &compiler->languages;
    Term bare;
    if (!language_parse(languages,
                        TEXT("[^\\x00- " BARE_KEY_ENDERS "][^\\x00-\\x1f" BARE_KEY_ENDERS "]*"),
                        &bare) ||
        !write_language(compiler, id, "bare", language_both(languages, keys, bare), false))
        WRITE(compiler, "@%u-bare ::= []\n", id);
}

// The strings that a set allows, or none if that takes more than patterns and lengths to say.
static Term plain_strings_of(Compiler *compiler, const Together *together) {
    if (!(together_types(together) & TYPE_STRING) || together_values(together) ||
        together_find(together, KEY_ANY_OF) || together_find(together, KEY_ONE_OF))
        return TERM_NOTHING;
    return with_length(&compiler->languages, patterns_of(compiler, together),
                       lengths_of(compiler, together));
}

// Defines `id`-key as the keys that are not declared. They have one spelling, so no escape can turn
// one into a declared key.
static void write_other_keys(Compiler *compiler, const Together *together, const Interner *keys,
                             uint32_t id) {
    if (!keys->count) {
        Together names = {0};
        together_add(compiler, &names, &any_string);
        for (size_t i = 0; i < together->count; i++)
            together_add(compiler, &names, together->members[i].schema->at[KEY_PROPERTY_NAMES]);
        WRITE(compiler, "@%u-key ::= @%u\n", id, rule_for(compiler, &names));
        if (compiler->delimiter) write_bare_keys(compiler, plain_strings_of(compiler, &names), id);
        return;
    }
    Text *texts = ARENA_NEW(&compiler->arena, Text, keys->count);
    compiler->gbnf.failed |= !texts;
    if (!texts || !compiler_spend(compiler, keys->bytes.size)) return;
    for (uint32_t i = 0; i < keys->count; i++) texts[i] = interner_get(keys, i);
    Term others = language_except(&compiler->languages, texts, keys->count);
    // Doing without other keys is always valid.
    if (!write_language(compiler, id, "key", others, true)) WRITE(compiler, "@%u-key ::= []\n", id);
    if (compiler->delimiter) write_bare_keys(compiler, others, id);
}

// Defines `id`-fN, for N past the declared keys, as one or more others and the closing brace. If
// there are declared ones, a schema has to ask for others: a model rarely should invent them.
static void write_other_members(Compiler *compiler, const Together *together, const Interner *keys,
                                uint32_t id, uint32_t most) {
    const Json *properties = together_find(together, KEY_PROPERTIES);
    bool wanted =
        !properties || !properties->count || together_find(together, KEY_ADDITIONAL_PROPERTIES);
    Together value;
    together_property(compiler, together, NULL, &value);
    if (!wanted || !most || !together_types(&value)) {
        WRITE(compiler, "@%u-f%u ::= []\n", id, keys->count);
        return;
    }
    write_other_keys(compiler, together, keys, id);
    WRITE(compiler, "@%u-other ::= (@%u-key", id, id);
    if (compiler->delimiter) WRITE(compiler, " | @%u-bare", id);
    WRITE(compiler, ") @colon @%u\n", rule_for(compiler, &value));
    WRITE(compiler, "@%u-f%u ::= @%u-other (\",\" @blank @%u-other)", id, keys->count, id, id);
    write_counts(compiler, (Range){0, most - 1});
    WRITE(compiler, " @blank \"}\"\n");
}

// Defines `id`-fN as the members from the Nth declared one on, at least one, and the closing brace.
// Returns how many are required.
static uint32_t write_members(Compiler *compiler, const Together *together, const Interner *keys,
                              uint32_t id) {
    uint32_t required_count = 0;
    for (uint32_t at = keys->count; at-- > 0 && !compiler->failed;) {
        Json key = {.kind = JSON_STRING, .text = interner_get(keys, at)};
        Together value;
        together_property(compiler, together, &key.text, &value);
        WRITE(compiler, "@%u-f%u ::= ", id, at);
        compiler_spend(compiler, 4 + key.text.size / 4);
        compiler_append_key(compiler, &compiler->gbnf, key.text);
        WRITE(compiler, " @colon @%u (\",\" @blank @%u-f%u%s)", rule_for(compiler, &value), id,
              at + 1, required_count ? "" : " | @blank \"}\"");
        if (together_requires(compiler, together, key.text)) {
            required_count++;
        } else {
            WRITE(compiler, " | @%u-f%u", id, at + 1);
        }
        WRITE(compiler, "\n");
    }
    return required_count;
}

static void write_object(Compiler *compiler, const Together *together, uint32_t id) {
    Interner keys = {0};
    list_keys(compiler, together, &keys);
    if (compiler->delimiter && keys.count) sort_keys(compiler, &keys);
    Range counts = together_counts(together, KEY_MIN_PROPERTIES);
    uint32_t required_count = write_members(compiler, together, &keys, id);
    write_other_members(compiler, together, &keys, id, counts.high - MIN(counts.high, keys.count));
    WRITE(compiler, "@%u-object ::= \"{\" @blank (%s | @%u-f0)\n", id,
          required_count || counts.low ? "[]" : "\"}\"", id);

    if (counts.low > MAX(required_count, 1) || counts.low > counts.high)
        compiler_pass_over(compiler, KEY_MIN_PROPERTIES, "above the number that are required");
    if (counts.high < keys.count)
        compiler_pass_over(compiler, KEY_MAX_PROPERTIES, "below the number that are declared");
    if (keys.count && together_find(together, KEY_PROPERTY_NAMES))
        compiler_pass_over(compiler, KEY_PROPERTY_NAMES, "beside declared properties");
    interner_free(&keys);
}

// ---- Listed values ----

// Whether a listed value also satisfies the other keywords. `texts` and `numbers` stand for those.
static bool value_fits(Compiler *compiler, const Together *together, const Json *value, Term texts,
                       Term numbers) {
    if (value->kind == JSON_ARRAY || value->kind == JSON_OBJECT) {
        Keyword first = value->kind == JSON_ARRAY ? KEY_PREFIX_ITEMS : KEY_PROPERTIES;
        Keyword end = value->kind == JSON_ARRAY ? KEY_PROPERTIES : KEY_COUNT;
        for (Keyword keyword = first; keyword < end; keyword++)
            if (together_find(together, keyword))
                compiler_pass_over(compiler, keyword, "beside enum or const");
        return true;
    }
    bool fits = true, decided = true;
    if (value->kind == JSON_STRING)
        decided = language_matches(&compiler->languages, texts, value->text, &fits);
    if (value->kind == JSON_NUMBER) {
        buffer_truncate(&compiler->scratch, 0);
        number_append_decimal(&compiler->scratch, value);
        decided =
            language_matches(&compiler->languages, numbers, buffer_text(&compiler->scratch), &fits);
    }
    if (!decided) COMPILER_FAIL(compiler, ERROR_INVALID, "a listed value takes too long to check");
    return fits;
}

static void write_values(Compiler *compiler, const Together *together, const Json *values,
                         uint32_t id) {
    unsigned kinds = 0;
    for (size_t i = 0; i < values->count; i++) kinds |= TYPE_OF(values->items[i].kind);
    Term texts = TERM_NOTHING, numbers = TERM_NOTHING;
    if (kinds & TYPE_STRING)
        texts = with_length(&compiler->languages, patterns_of(compiler, together),
                            together_counts(together, KEY_MIN_LENGTH));
    if (kinds & TYPE_NUMBER)
        numbers = with_multiples(compiler, together, bounds_of(compiler, together));
    WRITE(compiler, "@%u ::= []", id);
    for (size_t i = 0; i < values->count && compiler_spend(compiler, 1); i++) {
        const Json *value = &values->items[i];
        if (!together_lists(compiler, together, value) ||
            !value_fits(compiler, together, value, texts, numbers))
            continue;
        WRITE(compiler, " | ");
        compiler_append_value(compiler, &compiler->gbnf, value);
    }
    WRITE(compiler, "\n");
}

// ---- Choices ----

// Whether it is certain that no value satisfies two of the branches.
static bool are_disjoint(Compiler *compiler, const Together *together, const Json *branches) {
    for (size_t i = 0; i < branches->count; i++) {
        Together one = *together;
        together_add(compiler, &one, &branches->items[i]);
        for (size_t j = 0; j < i; j++) {
            Together both = one;
            together_add(compiler, &both, &branches->items[j]);
            if (!together_impossible(compiler, &both, 0)) return false;
        }
    }
    return true;
}

// False if the set has no anyOf or oneOf left to settle.
static bool write_branches(Compiler *compiler, Together *together, uint32_t id) {
    for (size_t i = 0; i < together->count; i++) {
        for (Keyword keyword = KEY_ANY_OF; keyword <= KEY_ONE_OF; keyword++) {
            const Json *branches = together->members[i].schema->at[keyword];
            if (!branches || together->members[i].settled & 1u << keyword) continue;
            together->members[i].settled |= 1u << keyword;
            if (keyword == KEY_ONE_OF && compiler->mode == SCHEMA_STRICT &&
                !are_disjoint(compiler, together, branches))
                compiler_pass_over(compiler, keyword, "unless its branches exclude each other");
            WRITE(compiler, "@%u ::= []", id);
            for (size_t j = 0; j < branches->count && !compiler->failed; j++) {
                Together branch = *together;
                together_add(compiler, &branch, &branches->items[j]);
                WRITE(compiler, " | @%u", rule_for(compiler, &branch));
            }
            WRITE(compiler, "\n");
            return true;
        }
    }
    return false;
}

// A schema with properties or items, but no type, allows any type and surely means the one.
static unsigned intended_types(const Together *together) {
    unsigned types = together_types(together), hinted = 0;
    if (together_find(together, KEY_PROPERTIES)) hinted |= TYPE_OBJECT;
    if (together_find(together, KEY_ITEMS) || together_find(together, KEY_PREFIX_ITEMS))
        hinted |= TYPE_ARRAY;
    return types == ALL_TYPES && hinted ? hinted : types;
}

static void write_types(Compiler *compiler, const Together *together, uint32_t id) {
    static const struct {
        unsigned types;
        const char *name;
        void (*write)(Compiler *, const Together *, uint32_t id);
    } writers[] = {
        {TYPE_NUMBER | TYPE_INTEGER, "number", write_number},
        {TYPE_STRING, "string", write_string},
        {TYPE_ARRAY, "array", write_array},
        {TYPE_OBJECT, "object", write_object},
    };
    unsigned types = intended_types(together);
    const char *null = compiler->delimiter ? " | @null" : " | \"null\"";
    WRITE(compiler, "@%u ::= []%s%s", id, types & TYPE_NULL ? null : "",
          types & TYPE_BOOL ? " | \"true\" | \"false\"" : "");
    for (size_t i = 0; i < COUNT_OF(writers); i++)
        if (types & writers[i].types) WRITE(compiler, " | @%u-%s", id, writers[i].name);
    WRITE(compiler, "\n");
    for (size_t i = 0; i < COUNT_OF(writers); i++)
        if (types & writers[i].types) writers[i].write(compiler, together, id);
}

// ---- The whole ----

// Stops counting once it is past a limit.
static void measure(const Json *json, size_t *value_count, size_t *text_bytes) {
    ++*value_count;
    *text_bytes += json->key.size + json->text.size;
    for (size_t i = 0; i < json->count && *value_count <= SCHEMA_MAX_VALUES; i++)
        measure(&json->items[i], value_count, text_bytes);
}

static bool check_size(const Json *schema, Error *error) {
    size_t value_count = 0, text_bytes = 0;
    measure(schema, &value_count, &text_bytes);
    if (value_count > SCHEMA_MAX_VALUES)
        return error_set(error, ERROR_INVALID, "the schema has more than the limit of %d values",
                         SCHEMA_MAX_VALUES);
    return text_bytes <= SCHEMA_MAX_TEXT_BYTES ||
           error_set(error, ERROR_INVALID, "the schema has more than the limit of %d bytes of text",
                     SCHEMA_MAX_TEXT_BYTES);
}

static void write_rules(Compiler *compiler, const Json *schema) {
    Together together = {0};
    together_add(compiler, &together, schema);
    buffer_append_text(&compiler->gbnf, text_of(compiler->rule));
    WRITE(compiler, " ::= @%u\n", rule_for(compiler, &together));
    for (size_t i = 0; i < COUNT_OF(common_rules); i++) WRITE(compiler, "%s\n", common_rules[i]);
    if (compiler->delimiter) WRITE(compiler, "@null ::= \"null\" | \"None\"\n");

    for (uint32_t id = 0; compiler_spend(compiler, WORK_FOR_RULE) && id < compiler->rules.count;
         id++) {
        Text members = interner_get(&compiler->rules, id);
        memcpy(together.members, members.data, members.size);
        together.count = members.size / sizeof together.members[0];
        if (write_branches(compiler, &together, id)) continue;
        const Json *values = together_values(&together);
        if (values) {
            write_values(compiler, &together, values, id);
        } else {
            write_types(compiler, &together, id);
        }
    }
    if (compiler->has_reference && compiler->has_inner_id)
        compiler_pass_over(compiler, KEY_REF, "where a subschema has an $id of its own");
}

static bool check_rules(const Compiler *compiler, bool *is_empty, Error *error) {
    Grammar grammar;
    if (!gbnf_parse(buffer_text(&compiler->gbnf), compiler->rule, NULL, &grammar, error))
        return error_prefix(error, "the schema is too large to turn into a grammar");
    buffer_free(&grammar.nodes);
    *is_empty = grammar.root == NODE_NOTHING;
    return !*is_empty ||
           error_set(error, ERROR_INVALID, "no value that can be generated satisfies the schema");
}

// The delimiter's own rule is the caller's, so for the check another stands in.
static bool check_and_complete(Compiler *compiler, bool *is_empty, Error *error) {
    if (!compiler->delimiter) return check_rules(compiler, is_empty, error);
    size_t size = compiler->gbnf.size;
    WRITE(compiler, "@quote ::= [\"]\n");
    if (!check_rules(compiler, is_empty, error)) return false;
    buffer_truncate(&compiler->gbnf, size);
    WRITE(compiler, "@quote ::= %s\n", compiler->delimiter->rule);
    return !compiler->gbnf.failed || error_memory(error);
}

bool schema_append_part(long *work, Buffer *gbnf, const char *rule, const Json *schema,
                        const Json *root, SchemaMode mode, Error *error) {
    return schema_append_delimited(work, gbnf, rule, schema, root, mode, NULL, error);
}

bool schema_append_delimited(long *work, Buffer *gbnf, const char *rule, const Json *schema,
                             const Json *root, SchemaMode mode, const Delimiter *delimiter,
                             Error *error) {
    if (!schema) schema = &any_object;
    if (!check_size(schema, error)) return false;
    Compiler compiler = {.rule = rule,
                         .root = root ? root : schema,
                         .mode = mode,
                         .delimiter = delimiter,
                         .error = error};
    languages_init(&compiler.languages);
    compiler.languages.work += *work;
    compiler.languages.is_raw = delimiter != NULL;
    if (delimiter) compiler.delimitable = language_without(&compiler.languages, delimiter->text);
    write_rules(&compiler, schema);
    *work = compiler.languages.work + (long)compiler.gbnf.size; // for check_rules
    bool is_empty = false, ok = !compiler.failed && check_and_complete(&compiler, &is_empty, error);
    if (ok) buffer_append_text(gbnf, buffer_text(&compiler.gbnf));

    arena_free(&compiler.arena);
    languages_free(&compiler.languages);
    interner_free(&compiler.known);
    interner_free(&compiler.rules);
    buffer_free(&compiler.known_values);
    buffer_free(&compiler.scratch);
    buffer_free(&compiler.gbnf);
    if (is_empty && mode == SCHEMA_FORGIVING) {
        const Json *type = json_get(schema, "type");
        Json only_type = {JSON_OBJECT, .count = type != NULL, .items = type};
        return schema_append_delimited(work, gbnf, rule, &only_type, NULL, mode, delimiter, error);
    }
    return ok && (!gbnf->failed || error_memory(error));
}
