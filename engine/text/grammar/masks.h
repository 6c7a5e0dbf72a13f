// Finds the tokens that a state allows, by walking the automaton along a trie of the vocabulary.
//
// Most tokens are plain: whole characters that a JSON string holds without an escape. They are
// sliced by length, each slice with its own trie. Inside a string, or any free text, every plain
// text up to some length is allowed, which is cheap to prove; then whole slices need no walk.
//
// One thread at a time.
#pragma once

#include "engine/text/grammar/automaton.h"

enum { PLAIN_SLICE_COUNT = 4 };

// A trie is an array in depth-first order, so a walk runs forward and skips a subtree in one jump.
typedef struct {
    uint32_t token;       // the one that ends here, or else a bit of the mask's spare word
    uint32_t subtree_end; // the next node that is not below this one
    uint16_t depth;
    uint8_t byte;
} TrieNode;

typedef struct {
    Buffer trie;
    uint32_t *tokens; // a mask
} Slice;

typedef struct {
    Slice slices[PLAIN_SLICE_COUNT + 1]; // the last has all other tokens that are text
    uint32_t *end_tokens, *inner_tokens; // masks; inner ones are all that a terminal may match
    uint32_t *with_comma, *with_equals, *with_number; // masks of those that hold such a character
    const Tokenizer *tokenizer;
    uint32_t token_count;
    size_t word_count; // of a mask; the last is spare, and always 0 in a finished one
    StateId *path;     // scratch: the state at each depth of a trie
    Arena arena;
} TokenIndex;

// NULL if memory runs out.
TokenIndex *token_index_create(const Tokenizer *tokenizer, int32_t vocabulary_size);
void token_index_free(TokenIndex *index);

// Fills `mask`, and keeps a copy with the automaton for the next time.
bool token_index_mask(TokenIndex *index, Automaton *automaton, StateId state, uint32_t *mask,
                      Error *error);
