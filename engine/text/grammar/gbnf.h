// GBNF text becomes a graph of nodes over bytes and tokens. Equal nodes are shared, and every cycle
// passes through a rule. A grammar never changes once parsed, so any thread may read it.
#pragma once

#include "engine/text/grammar.h"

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
} NodeKind;

typedef struct {
    NodeKind kind;
    uint32_t first, second, min, max;
} Node;

// No node leads to one that cannot be finished, so a text that matches so far can always go on to a
// whole match. If none is possible at all, `root` is NODE_NOTHING.
typedef struct {
    Buffer nodes;
    uint32_t root;
} Grammar;

// `tokenizer` may be NULL if there are no token terminals. The caller frees `grammar->nodes`.
bool gbnf_parse(Text source, const char *root, const Tokenizer *tokenizer, Grammar *grammar,
                Error *error);
// The last step of parsing: cuts off the nodes that cannot be finished. Sets `left_recursive` to a
// rule that can reach itself before matching anything, or to 0. False if memory runs out.
bool gbnf_prune(Grammar *grammar, uint32_t *left_recursive);
