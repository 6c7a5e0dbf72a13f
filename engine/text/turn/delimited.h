// Arguments like Gemma 4's, read into JSON as they come. Keys are bare, and a string stands between
// two delimiters, with no escapes:
//
//   {city:<|"|>Oslo<|"|>,days:[1,2]}
//
// One thread at a time may use a reader.
#pragma once

#include "base/buffer.h"

// Start from zeroes and the delimiter, and free `brackets`. After a whole object it is ready for
// the next.
typedef struct {
    Text delimiter;
    enum { DELIMITED_VALUE, DELIMITED_KEY_START, DELIMITED_KEY, DELIMITED_STRING } place;
    Buffer brackets; // that are open
} DelimitedReader;

// Takes from `text` all that is certain by now, and appends it as JSON. True at the object's end.
bool delimited_read(DelimitedReader *reader, Text *text, Buffer *json);
