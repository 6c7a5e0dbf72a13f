// Reads the parts of a message's content, which all dialects spell much alike, for a model that
// reads only text. A fault is kept in the fields' error.
#pragma once

#include "server/api/fields.h"

// How many of a conversation's messages or items are history: all up to the assistant's last
// finished turn. With `may_continue`, a message of the assistant's at the very end is not finished.
size_t parts_history_count(const Json *messages, bool may_continue);

// A part's text. One that has none is refused if it `is_new`. In the history it must not make all
// later turns fail, so there it gives a placeholder, such as "[image]".
Text parts_read_text(const Fields *part, bool is_new);
