// Arguments that are a list of parameters, as in ParameterFormat, read into JSON as they come. For
// this folder only, and one thread at a time.
#pragma once

#include "engine/text/turn/formats.h"
#include "engine/text/turn/literal.h"
#include "engine/text/turn/values.h"

// Start from zeroes, and free `name`.
typedef struct ParameterReader {
    const CallFormat *format;
    const Json *function;
    bool (*step)(struct ParameterReader *reader); // false to wait for more text; NULL at the end
    size_t count;
    Buffer name;
    const ValueStyle *style;
    ValueShape shape;
    size_t seen_size; // of a bare value whose type is not clear yet
    LiteralReader literal;

    // During a read.
    Text rest;
    bool is_last;
    Buffer *json;
} ParameterReader;

// Makes it ready for the arguments of a call of `function`, and appends their opening brace.
void parameters_start(ParameterReader *reader, const CallFormat *format, const Json *function,
                      Buffer *json);
// Takes from `text` all that is certain by now, and appends it as JSON. True at the list's end.
bool parameters_read(ParameterReader *reader, Text *text, bool is_last, Buffer *json);
