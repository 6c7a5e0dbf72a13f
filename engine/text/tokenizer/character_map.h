// SentencePiece's compiled normalizer: a trie from characters to what replaces them. No state: any
// thread may call this.
#pragma once

#include "base/buffer.h"

// Whether `map` is whole. One that passes is safe to apply, whatever else it holds.
bool character_map_check(Text map, Error *error);
// Appends `text`, which is UTF-8, as the map leaves it.
void character_map_apply(Text map, Text text, Buffer *out);
