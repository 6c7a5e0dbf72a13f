// Regular languages over characters, with intersection and complement, for the strings and numbers
// of a schema.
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
    Interner written;     // the rules that are in the grammar already, or were too many
    Interner properties;  // the names of Unicode properties that have been looked up
    Buffer property_sets; // a Term for each
    int depth;            // of the search for a term's moves
    Term character;       // any one
    Term text;            // any number of them
    long work;            // grows with the time spent
    bool is_raw;          // rules spell each character as itself
    bool failed;
} Languages;

void languages_init(Languages *languages);
bool languages_failed(const Languages *languages);
void languages_free(Languages *languages);

// One character of `set`, which this frees.
Term language_set(Languages *languages, Buffer *set, bool negate);
Term language_range(Languages *languages, uint32_t low, uint32_t high);
Term language_sequence(Languages *languages, Term first, Term second);
// Of the Terms in `terms`, which this frees.
Term language_sequence_of(Languages *languages, Buffer *terms);
Term language_choice(Languages *languages, Term first, Term second);
Term language_both(Languages *languages, Term first, Term second);
Term language_repeat(Languages *languages, Term term, uint32_t min, uint32_t max);
// Any text with `term` somewhere in it.
Term language_search(Languages *languages, Term term);
Term language_literal(Languages *languages, Text text);
// All other texts. Nothing may follow it in a sequence.
Term language_not(Languages *languages, Term term);
// Matches the empty text, where all the text that is left matches `rest`.
Term language_ahead(Languages *languages, Term rest);
// Digits that make a multiple of `divisor` / 10^`places`, with a point if there are places.
Term language_multiples(Languages *languages, uint32_t divisor, uint32_t places);
// Adds the characters of a term that language_set made.
void language_add_set(Languages *languages, Term term, Buffer *set);
// Any text but these, which it sorts.
Term language_except(Languages *languages, Text *texts, size_t count);

// Any text without `marker`, which is ASCII and does not hold its first character again.
Term language_without(Languages *languages, Text marker);

// True only if it is certain that no text matches.
bool language_is_empty(Languages *languages, Term term);
// These two give false if the work is too much.
bool language_matches(Languages *languages, Term term, Text text, bool *matches);
// Appends whole lines, after which the rule `RULE--tNAME` matches the texts of `term` as a JSON
// string spells them, unless `is_raw`. Each character has one spelling: the shortest.
bool language_append_rules(Languages *languages, Term term, const char *rule, Buffer *gbnf,
                           uint32_t *name);
// The same for a term of only sets, sequences, choices and repetitions, whose rule is
// `RULE--pTERM`. It gets a rule for each of its parts, so large counts cost nothing.
bool language_append_plain(Languages *languages, Term term, const char *rule, Buffer *gbnf);

// ---- regex.c ----

// The texts that an ECMA-262 pattern matches as a whole. False if it is malformed, or needs more
// than a regular language.
bool language_parse(Languages *languages, Text pattern, Term *term);
// The same, but it may leave texts out: under the flag m, ^ and $ match only at the text's ends.
bool language_parse_subset(Languages *languages, Text pattern, Term *term);
// The same for one of the program's own patterns.
Term language_pattern(Languages *languages, const char *pattern);

typedef struct {
    Term term;
    bool is_plain;     // it has only sets, sequences, choices and repetitions
    const char *fault; // what cannot be read, as in "look-behind", or NULL
} RustPattern;

// The texts that a pattern of Rust's regex crate matches as a whole. `is_terminal` says that it
// stands for a part of a longer text, where look-ahead and lazy repetitions would mean more.
RustPattern language_parse_rust(Languages *languages, Text pattern, bool is_terminal);

// ---- unicode.c ----

// Adds the characters that `\p{name}` matches. False if the name is unknown.
bool language_add_property(Languages *languages, Text name, Buffer *set);

// ---- string_formats.c ----

// False if the format is unknown, which means that it only annotates. `is_counted` asks for
// fewer spellings where a bound on the length would multiply their rules.
bool language_format(Languages *languages, Text name, bool is_counted, Term *term);
// Whether people write much in this format that language_format leaves out.
bool format_is_open_ended(Text name);
// A pattern that is found in every valid text of the format, however it is spelled, or NULL.
const char *format_outline(Text name);

// URIs whose every part is bounded, for language_append_plain. Their lengths lie between these.
enum { SHORTEST_URI = 5, LONGEST_BOUNDED_URI = 2000 };
Term language_bounded_uris(Languages *languages);

// ---- numbers.c ----

// Appends a finite number as digits with at most a sign and a point, and no zeros to spare.
void number_append_decimal(Buffer *out, const Json *number);
// Decimals that lie above or below `bound`. `with_exponents` adds most numbers such as 1e-5 that
// do.
Term language_compare(Languages *languages, const Json *bound, bool above, bool inclusive,
                      bool with_exponents);
// Decimals that `step` divides. False if it has over nine digits, without zeros at its ends.
// `*is_binary` says whether a double holds it exactly, so that dividing by it does not round.
bool language_steps(Languages *languages, const Json *step, Term *term, bool *is_binary);
// The thousand multiples on each side of zero, as a list. TERM_NOTHING unless `step` is an integer.
Term language_first_multiples(Languages *languages, const Json *step);
// Decimals short enough that any reader compares them as they are written. Zero has no sign.
Term language_decimals(Languages *languages, bool with_fractions);
// The same for numbers with an exponent, of which none is zero.
Term language_exponent_forms(Languages *languages);
