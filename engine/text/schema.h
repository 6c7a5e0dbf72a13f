// JSON Schema (draft 2020-12) as GBNF. All that the rules match is valid against the schema, but
// not every valid spelling is matched: docs/structured-output.md has the details. Any thread may
// call this.
#pragma once

#include "base/json.h"

// A schema's JSON values at every depth, and the bytes of its keys, strings and numbers.
enum { SCHEMA_MAX_VALUES = 1 << 15, SCHEMA_MAX_TEXT_BYTES = 1 << 19 };

// Appends whole lines that define `rule` as one JSON value, with no blanks around it. They also
// define rules named `rule--...`, so several schemas can share a grammar.
//
// A NULL `schema` is any JSON object. `$ref` is resolved against `root`, or against `schema` if
// that is NULL. A keyword that cannot be enforced is passed over, or with `strict` refused by name
// with ERROR_UNSUPPORTED. A malformed schema, or one that no value satisfies, is ERROR_INVALID.
// On failure `gbnf` is left as it was.
//
// `*work` starts at 0 and grows with the time spent. The schemas of one request share it, so that
// together they cost no more than one may.
bool schema_append_part(long *work, Buffer *gbnf, const char *rule, const Json *schema,
                        const Json *root, bool strict, Error *error);
