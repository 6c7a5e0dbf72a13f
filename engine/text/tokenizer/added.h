// Finds added tokens in a text: the leftmost first and, of those, the longest.
//
// Start from `AddedTokens added = {0}`. Once filled it is only read, by any thread.
#pragma once

#include "base/buffer.h"
#include "engine/text/tokenizer/tokenizer.h"
#include "engine/text/tokenizer/vocabulary.h"

// A trie. Nodes are numbered from 1, and most bytes of a text get no further than `roots`.
typedef struct {
    uint32_t roots[256];
    Buffer nodes;
} AddedTokens;

typedef struct {
    size_t start, end; // with the white space that the token swallows
    int32_t token;
} AddedMatch;

// False if memory runs out.
bool added_insert(AddedTokens *added, Text spelling, int32_t token);
// The first token at or after `from` that `input` allows. If there is none, NO_TOKEN at the end.
AddedMatch added_find(const AddedTokens *added, const Vocabulary *vocabulary,
                      const TokenizerInput *input, size_t from);
void added_free(AddedTokens *added);
