// One value in JSON or as Python prints it, read into JSON as it comes:
//
//   ['it\'s', True, {"days": None}]
//
// The grammar has checked its syntax, so this need not. One thread at a time may use a reader.
#pragma once

#include "base/buffer.h"

// Start from zeroes. After a whole value it is ready for the next.
typedef struct {
    size_t depth;
    bool is_word; // the whole value is a number or a constant
    char quote;   // of the string that is open, or 0
} LiteralReader;

// Takes from `text` all that is certain by now, and appends it as JSON. True at the value's end,
// which for a number or a constant shows only in the byte after it.
bool literal_read(LiteralReader *reader, Text *text, Buffer *json);
