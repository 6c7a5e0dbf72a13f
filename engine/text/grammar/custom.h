// The grammar of a custom tool's input or of an answer, in Lark or as a regular expression, as
// GBNF. docs/structured-output.md has the dialects. Any thread may call these.
#pragma once

#include "base/json.h"

enum { CUSTOM_MAX_BYTES = 1 << 17, CUSTOM_MAX_TERMINATOR_CHARACTERS = 63 };

typedef enum { CUSTOM_LARK, CUSTOM_REGEX } CustomSyntax;

typedef struct {
    CustomSyntax syntax;
    Text definition;
} CustomGrammar;

// Appends whole lines that define `rule`, and rules named `rule--...`, as the grammar's texts.
//
// Without `terminators` they are spelled as the inside of a JSON string. Otherwise they are raw,
// and the caller puts a terminator after them. Then only those texts are left in which a reader
// that stops at the first terminator stops at that one. No terminator may end as another starts.
//
// `*work` is shared with the request's schemas: see schema_append_part. A construct that cannot be
// enforced is ERROR_UNSUPPORTED. On failure `gbnf` is left as it was.
bool custom_grammar_append(long *work, Buffer *gbnf, const char *rule, CustomGrammar grammar,
                           const Text *terminators, size_t count, Error *error);

// Appends a whole grammar, whose rule `root` matches the texts as they are.
bool custom_grammar_append_root(Buffer *gbnf, CustomGrammar grammar, Error *error);

// The schema {"type": "string"}, which the schema compiler holds to `grammar`. The grammar rides in
// fields that an object does not use, so no template prints it and no client's JSON can imitate it.
// A NUL must follow the definition, which is borrowed.
Json custom_grammar_schema(CustomGrammar grammar);
// The definition is empty for any other schema, and for NULL.
CustomGrammar custom_grammar_of(const Json *schema);
