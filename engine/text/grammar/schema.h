// JSON Schema (draft 2020-12) as GBNF. All that the rules match is valid against the schema, but
// not every valid spelling is matched: docs/structured-output.md has the details. Any thread may
// call this.
#pragma once

#include "base/json.h"

// A schema's JSON values at every depth, and the bytes of its keys, strings and numbers.
enum { SCHEMA_MAX_VALUES = 1 << 15, SCHEMA_MAX_TEXT_BYTES = 1 << 19 };
// The limit of `*work` below.
enum { SCHEMA_MAX_WORK = 1 << 23 };

// The first two refuse a keyword that cannot be enforced by name, with ERROR_UNSUPPORTED.
typedef enum {
    SCHEMA_RESPONSE,         // properties come in the schema's order
    SCHEMA_STRICT_ARGUMENTS, // they come in any order
    // The same, but passes over such a keyword, and over what is malformed. Of a schema that no
    // value satisfies, only the type holds.
    SCHEMA_FORGIVING,
} SchemaMode;

// A set of types has a bit for each JsonKind. That of JSON_NUMBER is for numbers with a fraction.
#define TYPE_OF(kind) (1u << (kind))
enum {
    TYPE_NULL = TYPE_OF(JSON_NULL),
    TYPE_BOOL = TYPE_OF(JSON_BOOL),
    TYPE_NUMBER = TYPE_OF(JSON_NUMBER),
    TYPE_STRING = TYPE_OF(JSON_STRING),
    TYPE_ARRAY = TYPE_OF(JSON_ARRAY),
    TYPE_OBJECT = TYPE_OF(JSON_OBJECT),
    TYPE_INTEGER = TYPE_OBJECT << 1,
    ALL_TYPES = TYPE_INTEGER * 2 - 1,
};

// What the value of a `type` keyword most likely means: "str" and "STRING" are strings, and NULL or
// an unknown name is any type.
unsigned schema_guess_types(const Json *type);
// Whether an array of values has one of these types.
bool schema_lists_type(const Json *values, unsigned types);

// Appends whole lines that define `rule` as one JSON value, with no blanks around it. They also
// define rules named `rule--...`, so several schemas can share a grammar.
//
// A NULL `schema` is any JSON object. `$ref` is resolved against `root`, or against `schema` if
// that is NULL. A schema past a limit is ERROR_INVALID, as is a malformed one, or one that no value
// satisfies, unless it is forgiven. On failure `gbnf` is left as it was.
//
// `*work` starts at 0 and grows with the time spent. The schemas of one request share it, so that
// together they cost no more than one may.
bool schema_append_part(long *work, Buffer *gbnf, const char *rule, const Json *schema,
                        const Json *root, SchemaMode mode, Error *error);

// Gemma's, which is the one that the checker of sets and keys reads.
#define DELIMITER "<|\"|>"

// What stands on both sides of a string, in a notation that has no escapes.
typedef struct {
    Text text;        // ASCII, and its first character is not in it again
    const char *rule; // that matches it, which the caller defines
} Delimiter;

// The same, but unless `delimiter` is NULL, as Gemma's templates write values: strings are
// delimited, keys are bare, and null may be None.
bool schema_append_delimited(long *work, Buffer *gbnf, const char *rule, const Json *schema,
                             const Json *root, SchemaMode mode, const Delimiter *delimiter,
                             Error *error);
