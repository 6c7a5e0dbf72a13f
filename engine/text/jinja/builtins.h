// The filters, tests, methods and global functions that a template can call. Each is a table row.
#pragma once

#include "engine/text/jinja/value.h"

enum { BUILTIN_MAX_PARAMETERS = 4, BUILTIN_VARIADIC = -1 };

// As a template wrote them: the positional ones, then those with a keyword.
typedef struct {
    Value values[JINJA_MAX_ARGUMENTS];
    Text keywords[JINJA_MAX_ARGUMENTS];
    size_t positional_count, count;
} Arguments;

typedef struct {
    Value subject;                           // what is filtered or tested, or whose method this is
    Value arguments[BUILTIN_MAX_PARAMETERS]; // by parameter; none where omitted
    bool given[BUILTIN_MAX_PARAMETERS];
    const Arguments *written; // for variadic builtins
    int variant;
} Call;

typedef struct Builtin {
    const char *name;
    Value (*function)(Jinja *jinja, const Call *call);
    int variant;        // tells apart the rows that share a function
    int required_count; // or BUILTIN_VARIADIC
    const char *parameters[BUILTIN_MAX_PARAMETERS];
} Builtin;

// These return NULL for an unknown name.
const Builtin *jinja_find_builtin(const Builtin *table, size_t count, Text name);
const Builtin *jinja_find_filter(Text name);
const Builtin *jinja_find_test(Text name);
const Builtin *jinja_find_method(ValueKind kind, Text name);
const Builtin *jinja_find_global(Text name);

Value jinja_call_builtin(Jinja *jinja, const Builtin *builtin, Value subject,
                         const Arguments *arguments);
// The arguments of a variadic builtin, as a tuple and as a dict.
Value jinja_positional_arguments(Jinja *jinja, const Call *call);
Value jinja_keyword_arguments(Jinja *jinja, const Call *call);
// An optional count, as of splits: one that is omitted or negative means no limit.
size_t jinja_limit_argument(Jinja *jinja, Value argument);
