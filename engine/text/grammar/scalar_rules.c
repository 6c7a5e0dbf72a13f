// The rules for strings, numbers and listed values.
#include <inttypes.h>

#include "base/common.h"
#include "engine/text/grammar/checker.h"
#include "engine/text/grammar/custom.h"
#include "engine/text/grammar/rules.h"

enum {
    MAX_FORMAT_LENGTH = 512,
    MAX_DELIMITED_LENGTH = 32,
    MAX_FORGIVING_LENGTH = 64,
    SHORT_LENGTH = 256
};

// ---- Languages as rules ----

static Term with_length(Languages *languages, Term term, Range length) {
    return language_both(languages, term,
                         language_repeat(languages, languages->character, length.low, length.high));
}

static const char *quote_of(const Compiler *compiler) {
    return compiler->delimiter ? "@quote" : "[\"]";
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
    const char *quote = quoted ? quote_of(compiler) : "";
    WRITE(compiler, "@%u-%s ::= %s @t%u %s\n", id, suffix, quote, name, quote);
    return true;
}

bool write_shortened(Compiler *compiler, uint32_t id, const char *suffix, Term term, Range length,
                     bool quoted) {
    static const uint32_t lengths[] = {UNBOUNDED, 2048, 1024, SHORT_LENGTH, 48};
    // Cutting a tool's argument short is worse than letting a long one through.
    size_t count = compiler->mode == SCHEMA_FORGIVING ? 1 : COUNT_OF(lengths);
    for (size_t i = 0; i < count && lengths[i] >= length.low; i++) {
        // A try that fails costs much, and the schema's other strings need theirs.
        if (i && lengths[i] > SHORT_LENGTH && !compiler_has_room(compiler)) continue;
        length.high = MIN(length.high, lengths[i]);
        if (write_language(compiler, id, suffix, with_length(&compiler->languages, term, length),
                           quoted))
            return true;
    }
    return false;
}

// ---- Numbers ----

static Term compare(Compiler *compiler, const Json *bound, Keyword keyword, bool with_exponents) {
    return language_compare(&compiler->languages, bound, keyword < KEY_MAXIMUM,
                            keyword == KEY_MINIMUM || keyword == KEY_MAXIMUM, with_exponents);
}

static Term bounds_of(Compiler *compiler, const Together *together, bool with_exponents) {
    Languages *languages = &compiler->languages;
    Term all = languages->text;
    if (!compiler_can_afford(compiler)) return all;
    for (size_t i = 0; i < together->count && compiler_spend(compiler, 1); i++) {
        const Json *const *at = together->members[i].schema->at, *excluded = at[KEY_NOT_ENUM];
        for (Keyword keyword = KEY_MINIMUM; keyword <= KEY_EXCLUSIVE_MAXIMUM; keyword++)
            if (at[keyword])
                all = language_both(languages, all,
                                    compare(compiler, at[keyword], keyword, with_exponents));
        Term listed = TERM_NOTHING;
        for (size_t j = 0; excluded && j < excluded->count && compiler_spend(compiler, 1); j++) {
            const Json *value = &excluded->items[j];
            if (value->kind != JSON_NUMBER) continue;
            Term equal = language_both(languages, compare(compiler, value, KEY_MINIMUM, false),
                                       compare(compiler, value, KEY_MAXIMUM, false));
            listed = language_choice(languages, equal, listed);
        }
        all = language_both(languages, all, language_not(languages, listed));
    }
    return all;
}

static Term steps_of(Compiler *compiler, const Together *together) {
    Languages *languages = &compiler->languages;
    Term all = languages->text, term;
    if (!compiler_can_afford(compiler)) return all;
    for (size_t i = 0; i < together->count * 2 && compiler_spend(compiler, 1); i++) {
        const Json *step =
            together->members[i / 2].schema->at[i % 2 ? KEY_NOT_MULTIPLE_OF : KEY_MULTIPLE_OF];
        if (step && language_steps(languages, step, &term, &(bool){0})) {
            all = language_both(languages, all, i % 2 ? language_not(languages, term) : term);
        } else if (step) {
            compiler_pass_over(compiler, KEY_MULTIPLE_OF, "with over nine significant digits");
        }
    }
    return all;
}

// Its multipleOf, if dividing by that rounds, so that validators refuse some true multiples, such
// as 19.99 of 0.01. Pydantic and Zod allow for that, and a tool without `strict` may never check.
static const Json *inexact_step(Compiler *compiler, const Subschema *schema) {
    const Json *step = schema->at[KEY_MULTIPLE_OF];
    bool is_binary;
    return step && compiler->mode != SCHEMA_FORGIVING && !compiler->is_from_library &&
                   language_steps(&compiler->languages, step, &(Term){0}, &is_binary) && !is_binary
               ? step
               : NULL;
}

static void write_step_marks(Compiler *compiler, const Together *together) {
    for (size_t i = 0; i < together->count; i++) {
        const Json *step = inexact_step(compiler, together->members[i].schema);
        if (!step) continue;
        uint64_t bits;
        memcpy(&bits, &step->number, sizeof bits);
        WRITE(compiler, " %%multiple:%016" PRIx64, bits);
    }
}

// The texts that keep the bounds and steps of a schema for numbers.
static Term numbers_of(Compiler *compiler, const Json *schema) {
    Together number = {0};
    together_add(compiler, &number, schema);
    return language_both(&compiler->languages, bounds_of(compiler, &number, false),
                         steps_of(compiler, &number));
}

static bool has_type(const Json *schema, const char *type) {
    return text_is(json_text(json_get(schema, "type")), type);
}

// Pydantic 2.12 writes a Decimal as a choice between a number, which has the bounds, and a string,
// whose pattern counts the digits but leaves the end open. It then checks all of that on either.
// Gives the texts that pass, or any text if the set is no such Decimal.
static Term decimal_of(Compiler *compiler, const Together *together) {
    Languages *languages = &compiler->languages;
    const Json *branches = together_find(together, KEY_ANY_OF);
    if (!branches || branches->count < 2 || branches->count > 3 || !compiler_can_afford(compiler))
        return languages->text;
    Text pattern = json_text(json_get(&branches->items[1], "pattern"));
    Term digits;
    if (!text_starts_with(pattern, TEXT("^(?!^[-+.]*$)[+-]?0*")) ||
        !has_type(&branches->items[0], "number") ||
        (branches->count == 3 && !has_type(&branches->items[2], "null")) ||
        !language_parse(languages, pattern, &digits))
        return languages->text;
    return language_both(languages, digits, numbers_of(compiler, &branches->items[0]));
}

// Later releases give that string no pattern. Gives the number's schema if the set is such a
// string.
static const Json *number_before_string(Compiler *compiler, const Together *together) {
    if (!compiler->is_from_pydantic || compiler->mode == SCHEMA_FORGIVING) return NULL;
    for (size_t i = 0; i < together->count; i++) {
        const Json *branches = together->members[i].schema->at[KEY_ANY_OF];
        for (size_t j = 1; branches && j < branches->count && compiler_spend(compiler, 1); j++) {
            const Json *branch = &branches->items[j];
            if (branch->count == 1 && has_type(branch, "string") &&
                has_type(branch - 1, "number") && together_has(compiler, together, branch))
                return branch - 1;
        }
    }
    return NULL;
}

// The texts of a set's strings that are left if it is a Decimal of either kind.
static Term only_decimals(Compiler *compiler, const Together *together, Term patterns) {
    Languages *languages = &compiler->languages;
    const Json *number =
        patterns == languages->text ? number_before_string(compiler, together) : NULL;
    Term valid = number ? numbers_of(compiler, number) : decimal_of(compiler, together);
    if (!number && valid == languages->text) return patterns;
    // Counting digits brings a model to an end, but beside a step it multiplies the rules.
    const char *spelling = number && !json_get(number, "multipleOf")
                               ? "(?!-[0.]*$)-?(0|[1-9]\\d{0,27})(\\.\\d{1,28})?"
                               : "(?!-[0.]*$)-?(0|[1-9]\\d*)(\\.\\d+)?";
    return language_both(languages, language_both(languages, valid, patterns),
                         language_pattern(languages, spelling));
}

static bool write_digits(Compiler *compiler, uint32_t id, Term term, Term spellings) {
    return write_language(compiler, id, "digits",
                          language_both(&compiler->languages, spellings, term), false);
}

// Each digit takes a rule for each remainder, so a large step gets fewer digits, or a list.
static bool write_multiples(Compiler *compiler, const Together *together, uint32_t id, Term term) {
    Languages *languages = &compiler->languages;
    if (write_digits(compiler, id, term, languages->text)) return true;
    if (compiler->mode == SCHEMA_FORGIVING) return false;
    compiler->narrowed = KEY_MULTIPLE_OF;
    Term listed = language_first_multiples(languages, together_find(together, KEY_MULTIPLE_OF));
    if ((listed == TERM_NOTHING || compiler_has_room(compiler)) &&
        write_digits(compiler, id, term, language_pattern(languages, "-?.{1,8}")))
        return true;
    return listed != TERM_NOTHING && write_digits(compiler, id, term, listed);
}

// Defines `id`-exponent as the numbers with an exponent that keep the bounds. False if the set asks
// for more than that, which cannot be told from such a spelling. Steps may be forgiven.
static bool write_exponent_forms(Compiler *compiler, const Together *together, uint32_t id,
                                 bool has_steps) {
    Languages *languages = &compiler->languages;
    unsigned both = TYPE_NUMBER | TYPE_INTEGER;
    if ((together_types(together) & both) != both || together_find(together, KEY_NOT_ENUM) ||
        (has_steps && compiler->mode != SCHEMA_FORGIVING))
        return false;
    Term forms = language_both(languages, language_exponent_forms(languages),
                               bounds_of(compiler, together, true));
    return write_language(compiler, id, "exponent", forms, false);
}

void write_number(Compiler *compiler, const Together *together, uint32_t id) {
    Languages *languages = &compiler->languages;
    unsigned types = together_types(together);
    Term decimal = decimal_of(compiler, together);
    Term bounds = language_both(languages, bounds_of(compiler, together, false), decimal);
    if (!(types & TYPE_INTEGER))
        bounds =
            language_both(languages, bounds, language_pattern(languages, ".*\\.\\d*[1-9]\\d*"));
    Term steps = steps_of(compiler, together);
    if ((bounds == languages->text && steps == languages->text) || !compiler_can_afford(compiler)) {
        WRITE(compiler, "@%u-number ::= @%s\n", id, types & TYPE_NUMBER ? "number" : "integer");
        return;
    }
    bounds = language_both(languages, language_decimals(languages, types & TYPE_NUMBER), bounds);
    if (steps == languages->text ||
        !write_multiples(compiler, together, id, language_both(languages, bounds, steps))) {
        if (steps != languages->text)
            compiler_pass_over(compiler, KEY_MULTIPLE_OF, "because it needs too many rules");
        if (!write_language(compiler, id, "digits", bounds, false))
            COMPILER_FAIL(compiler, ERROR_INVALID, "the schema has too many bounds on one number");
    }
    bool has_exponents = decimal == languages->text &&
                         write_exponent_forms(compiler, together, id, steps != languages->text);
    WRITE(compiler, "@%u-number ::=", id);
    if (has_exponents) WRITE(compiler, " @%u-exponent |", id);
    write_step_marks(compiler, together);
    WRITE(compiler, " @%u-digits", id);
    write_step_marks(compiler, together);
    WRITE(compiler, "\n");
}

// ---- Strings ----

static Term search_for(Compiler *compiler, const Json *pattern, bool negate) {
    Languages *languages = &compiler->languages;
    Term term;
    if (!pattern || !compiler_can_afford(compiler)) return languages->text;
    bool is_exact = negate || compiler->mode == SCHEMA_FORGIVING;
    if (!(is_exact ? language_parse : language_parse_subset)(languages, pattern->text, &term)) {
        compiler_pass_over(compiler, KEY_PATTERN, UNLESS_REGULAR);
        return languages->text;
    }
    term = language_search(languages, term);
    return negate ? language_not(languages, term) : term;
}

static Term listed_strings(Compiler *compiler, const Json *values) {
    Languages *languages = &compiler->languages;
    Term term = TERM_NOTHING;
    for (size_t i = 0; values && i < values->count && compiler_spend(compiler, 1); i++)
        if (values->items[i].kind == JSON_STRING)
            term = language_choice(languages, language_literal(languages, values->items[i].text),
                                   term);
    return term;
}

// False if the format only annotates. A tool without `strict` keeps what the model wrote, where
// that may well be valid in a spelling that is not among ours.
static bool read_format(Compiler *compiler, const Json *format, bool is_counted, Term *term) {
    return format && compiler_can_afford(compiler) &&
           !(compiler->mode == SCHEMA_FORGIVING && format_is_open_ended(format->text)) &&
           language_format(&compiler->languages, format->text, is_counted, term);
}

static Term with_format(Compiler *compiler, const Json *format, bool is_counted, Term pattern) {
    Languages *languages = &compiler->languages;
    Term term;
    if (!read_format(compiler, format, is_counted, &term)) return pattern;
    compiler->narrowed = KEY_FORMAT;
    // Zod's pattern counts the characters of each label too, and two such counts multiply the
    // rules.
    if (pattern != languages->text && text_is(format->text, "hostname"))
        term = language_pattern(languages, "(?=.{1,63}$)[a-zA-Z0-9]([-.]?[a-zA-Z0-9])*");
    term = language_both(languages, pattern, term);
    // Zod calls a time without an offset `time` too, and its pattern says so.
    return text_is(format->text, "time") && language_is_empty(languages, term) ? pattern : term;
}

static Term patterns_of(Compiler *compiler, const Together *together) {
    Languages *languages = &compiler->languages;
    bool is_counted = together_find(together, KEY_MAX_LENGTH) && !together_values(together);
    Term all = languages->text;
    for (size_t i = 0; i < together->count && compiler_spend(compiler, 1); i++) {
        const Json *const *at = together->members[i].schema->at;
        all = language_both(languages, all,
                            with_format(compiler, at[KEY_FORMAT], is_counted,
                                        search_for(compiler, at[KEY_PATTERN], false)));
        all = language_both(languages, all, search_for(compiler, at[KEY_NOT_PATTERN], true));
        all = language_both(languages, all,
                            language_not(languages, listed_strings(compiler, at[KEY_NOT_ENUM])));
    }
    return all;
}

// Counting characters takes rules for each length. What has a format is short, so a generous bound
// on it is kept by means of a tighter one.
static Range lengths_of(Compiler *compiler, const Together *together) {
    Range length = together_counts(together, KEY_MIN_LENGTH);
    if (compiler->mode != SCHEMA_FORGIVING && length.high <= MAX_COUNT &&
        length.low <= MAX_FORMAT_LENGTH &&
        read_format(compiler, together_find(together, KEY_FORMAT), true, &(Term){0}))
        length.high = MIN(length.high, MAX_FORMAT_LENGTH);
    return length;
}

Term strings_of(Compiler *compiler, const Together *together) {
    Languages *languages = &compiler->languages;
    if (!(together_types(together) & TYPE_STRING) || !compiler_spend(compiler, 16))
        return TERM_NOTHING;
    Together rest = *together;
    Choice choice = together_take_choice(&rest);
    if (choice.keyword == KEY_ONE_OF)
        compiler_pass_over(compiler, KEY_ONE_OF, "inside 'propertyNames' here");
    Term term = choice.branches ? TERM_NOTHING
                                : with_length(languages, patterns_of(compiler, together),
                                              lengths_of(compiler, together));
    for (size_t i = 0; choice.branches && i < choice.branches->count && !compiler->failed; i++) {
        Together branch = rest;
        together_add(compiler, &branch, &choice.branches->items[i]);
        term = language_choice(languages, strings_of(compiler, &branch), term);
    }
    for (size_t i = 0; !choice.branches && i < together->count; i++) {
        const Json *const *at = together->members[i].schema->at;
        for (Keyword keyword = KEY_ENUM; keyword <= KEY_CONST; keyword++)
            if (at[keyword])
                term = language_both(languages, term, listed_strings(compiler, at[keyword]));
    }
    return term;
}

// The keyword to blame if a string needs too many rules.
static Keyword costliest_keyword(const Together *together) {
    static const Keyword keywords[] = {KEY_PATTERN, KEY_FORMAT, KEY_MAX_LENGTH, KEY_MIN_LENGTH};
    for (size_t i = 0; i < COUNT_OF(keywords); i++)
        if (together_find(together, keywords[i])) return keywords[i];
    return KEY_NOT;
}

// Pydantic's URLs have a maxLength of 2,083. Bounding their parts is far cheaper than counting.
static bool write_bounded_uri(Compiler *compiler, const Together *together, uint32_t id,
                              Term patterns) {
    Languages *languages = &compiler->languages;
    Range length = together_counts(together, KEY_MIN_LENGTH);
    Term uris;
    if (length.low > SHORTEST_URI || length.high < LONGEST_BOUNDED_URI || length.high > MAX_COUNT ||
        !together_find(together, KEY_FORMAT) ||
        !language_format(languages, TEXT("uri"), true, &uris) || patterns != uris)
        return false;
    uris = language_bounded_uris(languages);
    if (!language_append_plain(languages, uris, compiler->rule, &compiler->gbnf)) return false;
    WRITE(compiler, "@%u-string ::= %s @p%u %s\n", id, quote_of(compiler), uris,
          quote_of(compiler));
    return true;
}

// Beside a pattern or a delimiter, each length takes rules. Only a strict schema pays for many.
static Range affordable_lengths(const Compiler *compiler, Range length) {
    if (compiler->mode != SCHEMA_FORGIVING) return length;
    uint32_t most = compiler->delimiter ? MAX_DELIMITED_LENGTH : MAX_FORGIVING_LENGTH;
    if (!compiler_has_room(compiler)) most = 0;
    return (Range){MIN(length.low, most), length.high > most ? UNBOUNDED : length.high};
}

// A fault in a custom tool's grammar is never forgiven.
static void write_custom_string(Compiler *compiler, CustomGrammar grammar, uint32_t id) {
    Buffer rule = {0};
    compiler_printf(compiler, &rule, "@%u-custom", id);
    compiler->gbnf.failed |= rule.failed;
    compiler->failed =
        !compiler_spend(compiler, 0) ||
        !custom_grammar_append(&compiler->languages.work, &compiler->gbnf, rule.data, grammar,
                               compiler->delimiter ? &compiler->delimiter->text : NULL,
                               compiler->delimiter != NULL, compiler->error);
    WRITE(compiler, "@%u-string ::= %s @%u-custom %s\n", id, quote_of(compiler), id,
          quote_of(compiler));
    buffer_free(&rule);
}

void write_string(Compiler *compiler, const Together *together, uint32_t id) {
    if (together->count && together->members[0].schema->custom) {
        write_custom_string(compiler, custom_grammar_of(together->members[0].schema->custom), id);
        return;
    }
    Languages *languages = &compiler->languages;
    Range length = lengths_of(compiler, together);
    Term patterns = only_decimals(compiler, together, patterns_of(compiler, together));
    if (write_bounded_uri(compiler, together, id, patterns)) return;
    if (length.low > length.high) {
        WRITE(compiler, "@%u-string ::= []\n", id);
        return;
    }
    if (compiler->delimiter || patterns != languages->text) {
        Range counted = affordable_lengths(compiler, length);
        if (write_language(compiler, id, "string", with_length(languages, patterns, counted), true))
            return;
        compiler->narrowed = costliest_keyword(together);
        if (write_shortened(compiler, id, "string", patterns, counted, true)) return;
        compiler_pass_over(compiler, compiler->narrowed,
                           "at these lengths, because it needs too many rules");
        if (compiler_can_afford(compiler) && write_language(compiler, id, "string", patterns, true))
            return;
    }
    if (compiler->delimiter) {
        write_language(compiler, id, "string", languages->text, true);
        return;
    }
    WRITE(compiler, "@%u-string ::= [\"] @character", id);
    write_counts(compiler, length);
    WRITE(compiler, " [\"]\n");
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
        for (size_t i = 0; i < together->count; i++) {
            const Json *step = inexact_step(compiler, together->members[i].schema);
            fits = fits && (!step || is_float_multiple(value->number, step->number));
        }
    }
    if (!decided) COMPILER_FAIL(compiler, ERROR_INVALID, "a listed value takes too long to check");
    return fits;
}

void write_values(Compiler *compiler, const Together *together, const Json *values, uint32_t id) {
    unsigned kinds = 0;
    for (size_t i = 0; i < values->count; i++) kinds |= TYPE_OF(values->items[i].kind);
    Term texts = TERM_NOTHING, numbers = TERM_NOTHING;
    if (kinds & TYPE_STRING)
        texts = with_length(&compiler->languages, patterns_of(compiler, together),
                            together_counts(together, KEY_MIN_LENGTH));
    if (kinds & TYPE_NUMBER)
        numbers = language_both(&compiler->languages, bounds_of(compiler, together, false),
                                steps_of(compiler, together));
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
