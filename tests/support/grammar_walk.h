// Random walks through a grammar's masks, for fuzzers.
#pragma once

#include "base/buffer.h"

// Appends a text that the grammar allows. False if the grammar is refused or the walk does not end
// soon. Aborts if a mask disagrees with matcher_accept.
bool grammar_walk(Text gbnf, Buffer *text, Error *error);
