// GBNF text becomes a graph of nodes over bytes and tokens. Equal nodes are shared, and every cycle
// passes through a rule. A grammar never changes once parsed, so any thread may read it.
//
// Beyond GBNF, schemas and tools use elements that start with '%':
//
//   %any(comma; a; b?; c*){1,5}   a once, b at most once and c any number of times, in any order,
//                                 with `comma` between them, and 1 to 5 of them in all
//   %unique, %varied, %delimited, %names, %name   marks for checker.h, which match the empty text
//   %multiple:3fb999999999999a    one more, with the bits of a double
#pragma once

#include "engine/text/grammar/grammar.h"

typedef enum {
    NODE_NOTHING,     // matches no text; always node 0
    NODE_EMPTY,       // matches the empty text; always node 1
    NODE_BYTE,        // one byte from `min` to `max`
    NODE_TOKEN,       // the token `min`
    NODE_OTHER_TOKEN, // any token but `min`
    NODE_SEQUENCE,    // `first`, then `second`
    NODE_CHOICE,      // `first` or `second`
    NODE_REPEAT,      // `first`, from `min` to `max` times
    NODE_RULE,        // `first`; `min` numbers its name
    NODE_ANY_ORDER,   // `min` to `max` of the members from `first` on, with `second` between them
    NODE_MEMBER,      // `first`, as often as `max` says; `min` numbers it, and `second` is the next
    NODE_MARK,        // the empty text; `min` is a Mark
    NODE_MULTIPLE,    // the empty text; `min` and `max` are the low and high bits of a divisor
} NodeKind;

typedef enum { MEMBER_ONCE, MEMBER_OPTIONAL, MEMBER_REPEATED } MemberCount;

// What the grammar asks of the checker, by where it stands.
typedef enum {
    MARK_UNIQUE = 1 << 0,    // after '[', '{' and each ',': items, or keys, must differ
    MARK_DELIMITED = 1 << 1, // after such a bracket: the notation is Gemma's, and not JSON
    MARK_NAMES = 1 << 2,     // before a list of names that must differ
    MARK_NAME = 1 << 3,      // before one of them, which is the rest of its line
    MARK_VARIED = 1 << 4,    // after a set's ',': what an item may be depends on its place
    MARK_MULTIPLE = 1 << 5,  // a NODE_MULTIPLE, before and after a number
} Mark;

typedef struct {
    NodeKind kind;
    uint32_t first, second, min, max;
} Node;

// No node leads to one that cannot be finished, so a text that matches so far can always go on to a
// whole match. If none is possible at all, `root` is NODE_NOTHING.
typedef struct {
    Buffer nodes;
    uint32_t root;
    unsigned marks; // all that it has
} Grammar;

// `tokenizer` may be NULL if there are no token terminals. The caller frees `grammar->nodes`.
bool gbnf_parse(Text source, const char *root, const Tokenizer *tokenizer, Grammar *grammar,
                Error *error);
// The last step of parsing: cuts off the nodes that cannot be finished. Sets `left_recursive` to a
// rule that can reach itself before matching anything, or to 0. False if memory runs out.
bool gbnf_prune(Grammar *grammar, uint32_t *left_recursive);
