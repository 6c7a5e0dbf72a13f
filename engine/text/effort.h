// Efforts of thinking, as clients and chat templates spell them. Pure functions, for any thread.
#pragma once

#include "base/text.h"

// Bit i stands for effort_word(i).
typedef unsigned EffortSet;

// From the least to the most; NULL after the last.
const char *effort_word(size_t index);
// The set that holds just this word, which is empty for an unknown one.
EffortSet effort_set_of(Text word);
// Whether the word asks for no thinking at all, as "none" and "off" do.
bool effort_is_off(Text word);
// The word of `taken` that is nearest to `word`, and of two such the greater. An unknown word stays
// as it is, as does any if the set is empty.
Text effort_nearest(EffortSet taken, Text word);
