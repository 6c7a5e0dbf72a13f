// Reads the parts of a message's content, which all dialects spell much alike, for a model that
// reads only text. A fault is kept in the fields' error.
#pragma once

#include "server/api/fields.h"

// How many of a conversation's messages or items are history: those before the user's or a tool's
// last one. So a client that keeps a refused message can still go on.
size_t parts_history_count(const Json *messages);

// A part's text. One that has none is refused if it `is_new`. In the history it must not make all
// later turns fail, so there it gives a placeholder, such as "[image]".
Text parts_read_text(const Fields *part, bool is_new);
