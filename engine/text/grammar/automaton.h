// A deterministic automaton for a grammar, built only as far as it is used.
//
// A stack lists what is still to be matched, and a state is the set of stacks that a text can
// leave. Both are numbered as they first appear, so a step that was taken before is one table
// look-up. Stacks that start alike share that, which keeps ambiguous grammars from multiplying
// them.
//
// An automaton borrows its grammar. One thread at a time.
#pragma once

#include "engine/text/grammar/gbnf.h"
#include "engine/text/grammar/interner.h"

typedef uint16_t StateId;

enum { STATE_DEAD, STATE_START, STATE_UNKNOWN = UINT16_MAX };

// What one token may cost, in units of about one stack operation.
enum { AUTOMATON_WORK_LIMIT = 1 << 20 };

// A terminal that may come next, and the stack that it leaves. Or a NODE_MULTIPLE that stands here.
typedef struct {
    NodeKind kind;
    uint32_t min, max, stack;
} Edge;

typedef struct {
    StateId next[256]; // by byte
    bool expanded;     // whether the next four are known
    bool complete;     // the text so far is a whole match
    uint8_t marks;     // those that stand here
    uint32_t first_edge, edge_count;
    // The notes of masks.c, which start as 0.
    uint32_t mask;                      // its number plus one
    uint8_t open_length, closed_length; // see is_open
} State;

typedef struct {
    const Grammar *grammar;
    Interner stacks, stack_sets, masks;
    Interner progress; // through lists in any order
    Interner groups;   // of stacks with one top
    Buffer merged;     // for each group, the one stack that stands for it
    Buffer states, edges;
    Buffer visits; // for each stack, the last expansion that met it
    uint32_t expansion;
    Buffer pending, tops, set, taken; // scratch
    // The caller fills this before each token. Once it is spent, all steps lead to STATE_DEAD.
    long work_left;
} Automaton;

// Free the automaton even if this fails.
bool automaton_init(Automaton *automaton, const Grammar *grammar, Error *error);
void automaton_free(Automaton *automaton);
size_t automaton_size_bytes(const Automaton *automaton);
// False if work or memory ran out, in which case the results since then mean nothing.
bool automaton_check(const Automaton *automaton, Error *error);

// Finds the state's edges. Any other call may move the state and them.
const State *automaton_expand(Automaton *automaton, StateId state);
StateId automaton_find_step(Automaton *automaton, StateId state, uint8_t byte);
// The state after a token that leads to `as_text` when it is read as bytes.
StateId automaton_step_token(Automaton *automaton, StateId state, uint32_t token, StateId as_text);
// Copies states to a new automaton of the same grammar, and changes them to their numbers there.
bool automaton_move(const Automaton *from, Automaton *to, StateId *states, size_t count,
                    Error *error);

static inline State *automaton_state(const Automaton *automaton, StateId state) {
    return BUFFER_ITEMS(&automaton->states, State) + state;
}

static inline StateId automaton_step(Automaton *automaton, StateId state, uint8_t byte) {
    StateId next = automaton_state(automaton, state)->next[byte];
    return next != STATE_UNKNOWN ? next : automaton_find_step(automaton, state, byte);
}
