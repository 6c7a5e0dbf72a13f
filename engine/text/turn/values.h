// The values in a list of parameters. Most formats write a string there without quotes, so only the
// parameter's schema tells the string 12 from the number. Any thread may call these.
#pragma once

#include "base/json.h"

enum { VALUE_MAX_WORDS = 256 };

// How one parameter's value may be spelled. It borrows from the schema.
typedef struct {
    bool is_text;   // any text, which stands for itself
    bool is_json;   // JSON that fits the schema
    unsigned types; // the other types that it may have, as in schema.h
    size_t word_count;
    Text words[VALUE_MAX_WORDS]; // strings of an `enum`, without quotes
} ValueShape;

typedef enum { SPELLING_UNKNOWN, SPELLING_TEXT, SPELLING_JSON } Spelling;

// Follows a pointer such as "#/$defs/Unit". NULL if it points at nothing.
const Json *value_resolve(const Json *root, Text pointer);
// Whether `names` is an array that holds this string.
bool value_is_listed(const Json *names, Text name);
// The object schema that holds the "properties" of a tool's `function`, or NULL.
const Json *value_parameters(const Json *function);
// The schema of the parameters that it does not describe.
const Json *value_undeclared(const Json *function);
// `schema` is NULL for a parameter that `function` does not describe.
void value_shape(ValueShape *shape, const Json *function, const Json *schema);
// Appends the GBNF alternatives, each after a " | ", for Python's constants of these types.
void value_append_constants(Buffer *gbnf, unsigned types);
// What is certain about a value that starts with `start`, which is not empty.
Spelling value_spelling(const ValueShape *shape, Text start);
// Appends a whole value as JSON. With `is_python`, it may be spelled as Python prints it.
void value_append_json(Buffer *out, const ValueShape *shape, Text value, bool is_python);
