// Checks what no grammar can say: that the items of a set differ, that no key comes twice, and that
// a number is a multiple in floating point too.
//
// A matcher's checker reads the same text as its automaton, whose marks (see gbnf.h) say where to
// look. The automaton and its masks stay shared, and the checker takes tokens out of a copy.
//
// Values are compared by a hash of what they mean, so 1 and 1.0, "a" and "\u0061", and objects with
// their members in another order are the same. A collision could only refuse a valid value.
//
// A value is *in doubt* from its start until it is certain to pass. Most doubts end at once: an
// item is new as soon as a string in it starts as none did before. While a doubt lasts, a token is
// allowed only if a search finds a way from there to its end, or gives up.
// Where it finds none for the start of a set's item, that start is *used up* for the later items
// too.
//
// Start from `Checker checker = {0}`. One thread at a time.
#pragma once

#include "engine/text/grammar/masks.h"

// An array or object that is open.
typedef struct {
    uint64_t hash;   // of its items so far
    uint64_t key;    // the hash of the current member's key
    uint32_t id;     // differs for each
    uint32_t parent; // how many of Checker.levels lead up to it
    // In doubt if equal to Reader.novelty + 1: for this level's current item, and for those around.
    uint32_t doubt, outer_doubt;
    char bracket;     // that opened it, or 0 outside any that is checked
    bool is_unique;   // its items, or keys, are remembered
    bool must_differ; // the current one from those
    bool in_set;      // it is or lies in an array whose items are remembered
    bool expects_key;
} Level;

typedef enum { IN_NOTHING, IN_WORD, IN_NUMBER, IN_STRING, IN_BARE_KEY, IN_NAME } Lexeme;

// Where the checker is. A copy can read ahead, which only appends to the checker's buffers.
typedef struct {
    Level level;
    Lexeme lexeme;
    uint64_t hash;       // of the string so far
    uint64_t path;       // hash of the set, and of its item so far while that is in doubt; or 0
    uint32_t path_count; // how many have begun
    uint32_t novelty;    // counts the strings and numbers that were unlike all before them
    uint32_t last_id;    // of a level, or a list of names
    uint32_t names_id;   // of the current list of names
    bool is_delimited;   // Gemma's notation
    bool is_in_doubt;    // the current name or number, for its own sake
    bool was_certain;    // the last byte ended all doubt, even if it then began the next item
    uint8_t skip;        // bytes that are left of an opening delimiter
    uint8_t pending_size;
    char pending[48]; // an unfinished number, escape or delimiter
} Reader;

typedef struct {
    Reader reader;
    Buffer levels; // around the current one
    Interner seen; // hashes: of each start of a string, of numbers, and of items with their level
    Buffer recent; // those that are not yet in `seen`
    Interner used_up; // paths
} Checker;

// ---- checker.c ----

// Reads the byte that takes the automaton from `before` to `after`. False if it ends a value that
// does not pass.
bool checker_read(Checker *checker, Reader *reader, Automaton *automaton, StateId before,
                  uint8_t byte, StateId after);
bool checker_is_certain(const Reader *reader);
// Whether the text may end here, in a complete state.
bool checker_may_end(const Reader *reader, Automaton *automaton, StateId state);
// Makes what was tried last the checker's own text.
void checker_keep(Checker *checker, const Reader *reader);
void checker_copy(Checker *to, const Checker *from);
bool checker_failed(const Checker *checker);
void checker_free(Checker *checker);

// Whether validators that divide doubles find `value` to be a multiple. 0.3 is none of 0.1 to them.
bool is_float_multiple(double value, double divisor);

// ---- checker_search.c ----

// Moves past a piece of text that leads from `state` to `next`, unless it is not allowed.
bool checker_accept(Checker *checker, Automaton *automaton, StateId state, Text piece,
                    StateId next);
// Takes the tokens that are not allowed out of the state's mask. False if that leaves none.
bool checker_filter(Checker *checker, const TokenIndex *index, Automaton *automaton, StateId state,
                    uint32_t *mask);
