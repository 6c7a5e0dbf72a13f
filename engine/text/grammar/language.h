// Regular languages over characters, with intersection, for the strings and numbers of a schema.
//
// Terms are numbered, and equal ones share a number. A term becomes GBNF through its partial
// derivatives: each is a rule that matches one character and goes on to another.
//
// When memory runs out, terms become TERM_NOTHING and languages_failed says so. One thread at a
// time.
#pragma once

#include "base/json.h"
#include "engine/text/grammar/characters.h"
#include "engine/text/grammar/interner.h"

typedef uint32_t Term;

// These always exist. The last two are a pattern's ^ and $.
enum { TERM_NOTHING, TERM_EMPTY, TERM_START, TERM_END };

typedef struct {
    Interner terms, sets;
    Interner written; // the rules that are in the grammar already
    Term character;   // any one
    Term text;        // any number of them
    long work;        // grows with the time spent
    bool is_raw;      // rules spell each character as itself
    bool failed;
} Languages;

void languages_init(Languages *languages);
bool languages_failed(const Languages *languages);
void languages_free(Languages *languages);

// One character of `set`, which this frees.
Term language_set(Languages *languages, Buffer *set, bool negate);
Term language_range(Languages *languages, uint32_t low, uint32_t high);
Term language_sequence(Languages *languages, Term first, Term second);
Term language_choice(Languages *languages, Term first, Term second);
Term language_both(Languages *languages, Term first, Term second);
Term language_repeat(Languages *languages, Term term, uint32_t min, uint32_t max);
// Any text with `term` somewhere in it.
Term language_search(Languages *languages, Term term);
// Whole numbers in decimal, with or without a sign, that `divisor` divides.
Term language_multiples(Languages *languages, uint32_t divisor);
// Any text but these, which it sorts.
Term language_except(Languages *languages, Text *texts, size_t count);

// Any text without `marker`, which is ASCII and does not hold its first character again.
Term language_without(Languages *languages, Text marker);

// These two give false if the work is too much.
bool language_matches(Languages *languages, Term term, Text text, bool *matches);
// Appends whole lines, after which the rule `RULE--tNAME` matches the texts of `term` as a JSON
// string spells them, unless `is_raw`. Each character has one spelling: the shortest.
bool language_append_rules(Languages *languages, Term term, const char *rule, Buffer *gbnf,
                           uint32_t *name);

// ---- regex.c ----

// The texts that an ECMA-262 pattern matches as a whole. False if it is malformed, or needs more
// than a regular language.
bool language_parse(Languages *languages, Text pattern, Term *term);
// False if the format is unknown.
bool language_format(Languages *languages, Text name, Term *term);

// ---- numbers.c ----

// Appends a finite number as digits with at most a sign and a point, and no zeros to spare.
void number_append_decimal(Buffer *out, const Json *number);
// Decimals that lie above or below `bound`.
Term language_compare(Languages *languages, const Json *bound, bool above, bool inclusive);
// Decimals short enough that any reader compares them as they are written. Zero has no sign.
Term language_decimals(Languages *languages, bool with_fractions);
