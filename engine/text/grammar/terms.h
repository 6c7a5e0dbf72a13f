// The inside of a Term, for code that takes terms apart. For this folder only.
#pragma once

#include "engine/text/grammar/language.h"

typedef enum {
    TERM_SET = TERM_END + 1, // one character of the set numbered `first`
    TERM_SEQUENCE,
    TERM_CHOICE,
    TERM_BOTH,
    TERM_REPEAT,
    // Digits that make a multiple of `max`, after some that left `min` over. `first` more may
    // follow the point, and `second` says whether that has come.
    TERM_MULTIPLE,
    TERM_NOT,   // all the text that is left, unless `first` matches it
    TERM_AHEAD, // nothing, if `first` matches all the text that is left
    TERM_WHOLE, // `first`, at the start of the text
    TERM_RULE,  // the rule numbered `first` of a Cfg; it has no moves
} TermKind;

// Where in a text a term may match without a character.
enum { IN_MIDDLE = 1, AT_START = 2, AT_END = 4, AT_BOTH_ENDS = 8, ANYWHERE = 15 };

// A term's number is higher than those of the terms in it.
typedef struct {
    uint32_t kind, first, second, min, max, vanishes;
} Parts;

// One way to go on: a character of a set, and the term for what follows it.
typedef struct {
    uint32_t set;
    Term next;
} Move;

static inline Parts parts_of(const Languages *languages, Term term) {
    return languages->terms.count ? INTERNER_ITEMS(&languages->terms, Parts)[term] : (Parts){0};
}

static inline uint32_t vanishes(const Languages *languages, Term term) {
    return parts_of(languages, term).vanishes;
}

Term term_add(Languages *languages, Parts parts);
// The term whose moves take the first character of a text.
Term term_whole(Languages *languages, Term term);
// Replaces `moves` with those of `term`. False if the work is too much.
bool term_find_moves(Languages *languages, Term term, Buffer *moves);
// What is left of a repetition once its first character has begun a round.
Term term_after_round(Languages *languages, Parts repeat, uint32_t place);

// These take the number of a set.
bool term_set_has(Languages *languages, uint32_t set, uint32_t character);
Term term_intersect_sets(Languages *languages, uint32_t first, uint32_t second);
// Appends GBNF alternatives for one of its characters, spelled as `is_raw` says.
void term_append_set(Languages *languages, uint32_t set, Buffer *gbnf);
