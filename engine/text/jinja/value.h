// The values that a template computes with, which behave as Python's do.
//
// A Value is a small view of memory in the run's arena, the parsed template or the input. Only
// namespaces and loops ever change, so copies and slices share that memory freely.
#pragma once

#include "base/json.h"
#include "engine/text/jinja/run.h"

typedef enum {
    VALUE_NONE,
    VALUE_UNDEFINED,
    VALUE_BOOLEAN,
    VALUE_INTEGER,
    VALUE_FLOAT,
    VALUE_STRING,
    VALUE_LIST,
    VALUE_TUPLE,
    VALUE_GENERATOR, // held as a list, but always true, and without length or subscripts
    VALUE_RANGE,
    VALUE_DICT,
    VALUE_NAMESPACE,
    VALUE_LOOP,
    VALUE_MACRO,
    VALUE_BUILTIN,
} ValueKind;

// The memory behind strings or lists that were built by appending. A value that ends where the
// store's contents end grows in place, unseen by the shorter values that share the store. That
// keeps `text = text + piece` linear.
typedef struct {
    void *data;
    uint8_t *from_user; // strings only: one for each byte
    size_t count, capacity;
} Store;

typedef struct Value {
    ValueKind kind;
    // The origin of a number's digits, a container's punctuation or a string that has no store.
    // Any value but 0 is a user's, and pieces of a string keep the very value.
    uint8_t from_user;
    bool is_markup; // a string that went through `safe`: what is added to it gets escaped
    union {
        int64_t integer; // a boolean too
        struct {
            double real;
            Text digits; // an input integer beyond 64 bits computes as a float, but prints whole
        };
        struct {
            union {
                Text text; // a string's bytes, or the name that was undefined
                struct {
                    const struct Value *items;
                    size_t count;
                };
            };
            Store *store;
        };
        struct {
            int64_t start, stop, step;
        } range;
        struct Dict *dict; // a namespace too
        struct Loop *loop;
        struct {
            const struct Node *node;
            struct Scope *scope;
        } macro;
        struct {
            const struct Builtin *builtin;
            const struct Value *subject; // of a method
        };
    };
} Value;

// Keeps its keys in the order of their arrival. Start from zeroes.
typedef struct Dict {
    Value *keys, *values;
    size_t count, capacity;
    uint32_t *slots; // a large dict's hash table: 2 * capacity positions, each plus one
} Dict;

#define JINJA_NONE ((Value){.kind = VALUE_NONE})
#define JINJA_EMPTY_LIST ((Value){.kind = VALUE_LIST})
#define JINJA_LITERAL(literal) jinja_string(TEXT(literal), false)

static inline Value jinja_undefined(Text name) {
    return (Value){.kind = VALUE_UNDEFINED, .text = name};
}

static inline Value jinja_boolean(bool truth) {
    return (Value){.kind = VALUE_BOOLEAN, .integer = truth};
}

static inline Value jinja_integer(int64_t integer, bool from_user) {
    return (Value){.kind = VALUE_INTEGER, .from_user = from_user, .integer = integer};
}

static inline Value jinja_float(double real, bool from_user) {
    return (Value){.kind = VALUE_FLOAT, .from_user = from_user, .real = real};
}

static inline Value jinja_string(Text text, bool from_user) {
    return (Value){.kind = VALUE_STRING, .from_user = from_user, .text = text};
}

static inline bool jinja_is_whole(Value value) {
    return value.kind == VALUE_BOOLEAN || value.kind == VALUE_INTEGER;
}

static inline bool jinja_is_number(Value value) {
    return jinja_is_whole(value) || value.kind == VALUE_FLOAT;
}

static inline bool jinja_is_list(Value value) {
    return value.kind == VALUE_LIST || value.kind == VALUE_TUPLE;
}

static inline double jinja_real(Value number) {
    return number.kind == VALUE_FLOAT ? number.real : (double)number.integer;
}

// Borrows the text of `json`. NULL gives none.
Value jinja_from_json(Jinja *jinja, const Json *json, bool from_user);

// "a string", "a list" and so on, for messages.
const char *jinja_kind_name(ValueKind kind);
// Fails with "expected ... but found ...", or with the name that was undefined.
_Noreturn void jinja_mismatch(Jinja *jinja, const char *expected, Value found);
Value jinja_expect(Jinja *jinja, Value value, ValueKind kind);
int64_t jinja_expect_integer(Jinja *jinja, Value value);

bool jinja_truth(Value value);
bool jinja_equal(Jinja *jinja, Value a, Value b);
// Negative, zero or positive. Fails for values that have no order.
int jinja_compare(Jinja *jinja, Value a, Value b);

size_t jinja_length(Jinja *jinja, Value value);
// What a loop over `value` sees, as a list or a range, for jinja_length and jinja_item.
Value jinja_iterate(Jinja *jinja, Value value);
Value jinja_item(Value sequence, size_t index);
void jinja_push(Jinja *jinja, Value *list, Value item);
Value jinja_pair(Jinja *jinja, Value first, Value second);
// A list of the second halves of `pairs`, ordered by the first halves. Ties keep their order.
Value jinja_sort(Jinja *jinja, Value pairs, bool reverse);

Value jinja_dict(Jinja *jinja);
// NULL if the key is absent.
Value *jinja_dict_find(Jinja *jinja, const Dict *dict, Value key);
void jinja_dict_put(Jinja *jinja, Dict *dict, Value key, Value value);
void jinja_dict_clear(Dict *dict);
// A list of (key, value) tuples.
Value jinja_dict_items(Jinja *jinja, Value dict);
