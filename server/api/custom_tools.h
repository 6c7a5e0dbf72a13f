// A custom tool takes free text, which may follow a grammar. Models know only functions, so it
// becomes one whose single parameter is that text. Any thread may call these.
#pragma once

#include "server/api/fields.h"

#define CUSTOM_INPUT_KEY "input"

typedef struct {
    Text description; // with the grammar, for the model to read
    const Json *parameters;
} CustomFunction;

// `details` has the `syntax` and `definition` of a `format` that is a grammar. The result is in the
// arena, and borrows from the request.
CustomFunction custom_read_tool(const Fields *format, const Fields *details, Text description,
                                Arena *arena);
// A custom tool's input, from the function's arguments. It is empty if they were cut short.
cJSON *custom_create_input(Text arguments);
// Whether the piece that streamed arguments end with may have made them whole. True twice at most.
bool custom_ends_input(Text arguments, Text last_piece);
