// Reads the fields of a request's JSON, and refuses a wrong one by its name.
//
// A field that is absent or null gives the fallback. So does a wrong one, and the first of those is
// kept in the error: a reader takes all of its fields, and checks once with fields_ok.
#pragma once

#include "server/api/api.h"

typedef struct Fields {
    const Json *object; // NULL has no fields
    ApiError *error;
    // Where the object is in the request, for messages. All zero for the body itself.
    const struct Fields *parent;
    const char *key;
    bool is_item;
    size_t index;
} Fields;

static inline bool fields_ok(const Fields *fields) {
    return !fields->error->status;
}

// Fails with a sentence that starts with the field's path, as in 'messages[2].role'. Returns false.
// With no `key`, the object itself is at fault.
bool fields_refuse(const Fields *fields, const char *key, const char *code, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

// Where the object is, as in messages[2]. NULL if memory runs out.
const char *fields_path(const Fields *fields, Arena *arena);

// NULL unless the field is there and of this kind. fields_require also refuses its absence.
const Json *fields_get(const Fields *fields, const char *key, JsonKind kind);
const Json *fields_require(const Fields *fields, const char *key, JsonKind kind);
// The fields of the object `key`, and of item `index` of an array that fields_get returned.
Fields fields_object(const Fields *fields, const char *key);
Fields fields_item(const Fields *fields, const Json *array, size_t index);

bool fields_bool(const Fields *fields, const char *key, bool fallback);
double fields_number(const Fields *fields, const char *key, double minimum, double maximum,
                     double fallback);
int fields_integer(const Fields *fields, const char *key, int minimum, int maximum, int fallback);
// A whole number of at least `minimum`. All that are too large for an int give INT_MAX.
int fields_limit(const Fields *fields, const char *key, int minimum, int fallback);

// The index of the field's word. An absent field gives 0, and so does any other word, which is
// refused.
int fields_keyword(const Fields *fields, const char *key, const char *const *words, size_t count);

// An array that holds a token id is one prompt or input, and not a list of them.
bool fields_holds_id(const Json *array);

// A field that cannot be honoured. Clients send these by habit, so each is accepted while it asks
// for nothing: when it is empty, false, or has a neutral value.
typedef struct {
    const char *name;
    double neutral_number;
    bool or_less;      // numbers below that one are neutral too
    bool neutral_bool; // which stands in for false
    const char *neutral_words[3];
} Unsupported;

void fields_refuse_unsupported(const Fields *fields, const Unsupported *table, size_t count);
