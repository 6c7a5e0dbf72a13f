// Reads a schema's parts, and combines those that apply to the same value. For schema.c only.
//
// A fault stops the compiler: its first error stays, and from then on lists come back empty, so the
// work runs out by itself. One thread at a time.
#pragma once

#include "engine/text/grammar/language.h"
#include "engine/text/schema.h"

typedef enum {
    KEY_REF,
    KEY_ALL_OF,
    KEY_NULLABLE,
    KEY_TYPE, // from here on, a keyword constrains the value by itself
    KEY_ENUM,
    KEY_CONST, // is kept as a list of one
    KEY_ANY_OF,
    KEY_ONE_OF,
    KEY_MIN_LENGTH,
    KEY_MAX_LENGTH,
    KEY_PATTERN,
    KEY_FORMAT,
    KEY_MINIMUM,
    KEY_EXCLUSIVE_MINIMUM,
    KEY_MAXIMUM,
    KEY_EXCLUSIVE_MAXIMUM,
    KEY_MULTIPLE_OF,
    KEY_PREFIX_ITEMS,
    KEY_ITEMS,
    KEY_ADDITIONAL_ITEMS,
    KEY_MIN_ITEMS,
    KEY_MAX_ITEMS,
    KEY_UNIQUE_ITEMS,
    KEY_PROPERTIES,
    KEY_REQUIRED,
    KEY_ADDITIONAL_PROPERTIES,
    KEY_PROPERTY_NAMES,
    KEY_MIN_PROPERTIES,
    KEY_MAX_PROPERTIES,
    KEY_COUNT,
} Keyword;

typedef struct {
    const Json *at[KEY_COUNT]; // each of the right kind, or NULL
    unsigned types;
    bool constrains;
} Subschema;

// What a key without delimiters cannot hold, beside control characters. Nor does a blank start it.
#define BARE_KEY_ENDERS ":,<{}\""

enum { MAX_TOGETHER = 128 };

// Subschemas that one value must all satisfy, with those that they name by $ref and allOf.
typedef struct {
    size_t count;
    struct {
        const Subschema *schema;
        size_t settled; // a bit for KEY_ANY_OF and KEY_ONE_OF, once a branch of it has joined
    } members[MAX_TOGETHER];
} Together;

typedef struct {
    const char *rule;
    const Json *root;
    SchemaMode mode;
    const Delimiter *delimiter; // NULL for JSON
    Term delimitable;           // the texts that do not hold it
    bool failed;
    bool has_reference, has_inner_id;
    Error *error;
    Arena arena;
    Languages languages; // also counts the work
    Interner known;      // see remember
    Buffer known_values, scratch;
    Interner rules; // the members of a Together for each
    Buffer gbnf;
} Compiler;

#define COMPILER_FAIL(compiler, ...)                                                               \
    ((void)((compiler)->failed || error_set((compiler)->error, __VA_ARGS__)),                      \
     (void)((compiler)->failed = true))

// Counts work. False once the compiler has stopped, or has just passed a limit.
bool compiler_spend(Compiler *compiler, size_t work);
// Refuses the keyword if the compiler is strict.
void compiler_pass_over(Compiler *compiler, Keyword keyword, const char *reason);
// Like buffer_printf, but an '@' stands for the start of this schema's rule names.
void compiler_printf(const Compiler *compiler, Buffer *out, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
// These append GBNF for exactly this value, or key.
void compiler_append_key(Compiler *compiler, Buffer *out, Text key);
void compiler_append_value(Compiler *compiler, Buffer *out, const Json *value);

// `schema` may be NULL.
void together_add(Compiler *compiler, Together *together, const Json *schema);
// Fills `inner` with what applies to a property, or with a NULL key to the undeclared ones.
void together_property(Compiler *compiler, const Together *together, const Text *key,
                       Together *inner);
void together_item(Compiler *compiler, const Together *together, size_t index, Together *inner);

unsigned together_types(const Together *together);
// The first value that the keyword has, or NULL.
const Json *together_find(const Together *together, Keyword keyword);
// The tightest of the counts under a KEY_MIN_ keyword and the KEY_MAX_ one after it.
Range together_counts(const Together *together, Keyword min_keyword);
// The values that an enum or a const lists, or NULL.
const Json *together_values(const Together *together);
// Whether each enum and const lists the value, and its type is allowed.
bool together_lists(Compiler *compiler, const Together *together, const Json *value);
bool together_requires(Compiler *compiler, const Together *together, Text key);
// True only if it is certain that no value satisfies them all.
bool together_impossible(Compiler *compiler, const Together *together, int depth);
