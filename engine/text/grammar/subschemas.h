// Reads a schema's parts, and combines those that apply to the same value. For this folder only.
//
// A fault stops the compiler: its first error stays, and from then on lists come back empty, so the
// work runs out by itself. One thread at a time.
#pragma once

#include "engine/text/grammar/language.h"
#include "engine/text/grammar/schema.h"

typedef enum {
    KEY_REF,
    KEY_ALL_OF,
    KEY_NULLABLE,
    KEY_NOT,
    KEY_IF,
    KEY_THEN,
    KEY_ELSE,
    KEY_DEPENDENCIES,
    KEY_DEPENDENT_REQUIRED,
    KEY_DEPENDENT_SCHEMAS,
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
    KEY_NOT_ENUM, // these three have no name: only negation.c writes them
    KEY_NOT_PATTERN,
    KEY_NOT_MULTIPLE_OF,
    KEY_PREFIX_ITEMS,
    KEY_ITEMS,
    KEY_ADDITIONAL_ITEMS,
    KEY_MIN_ITEMS,
    KEY_MAX_ITEMS,
    KEY_UNIQUE_ITEMS,
    KEY_CONTAINS,
    KEY_MIN_CONTAINS,
    KEY_MAX_CONTAINS,
    KEY_PROPERTIES,
    KEY_REQUIRED,
    KEY_PATTERN_PROPERTIES,
    KEY_ADDITIONAL_PROPERTIES,
    KEY_PROPERTY_NAMES,
    KEY_MIN_PROPERTIES,
    KEY_MAX_PROPERTIES,
    KEY_COUNT,
} Keyword;

typedef struct {
    const Json *at[KEY_COUNT]; // each of the right kind, or NULL
    const Json *implied;       // says what its `if` and dependencies do, or NULL
    const Json *custom;        // itself, if it carries a custom tool's grammar, or NULL
    unsigned types;
    bool constrains;
    bool is_derived; // the compiler made it
} Subschema;

// What a key without delimiters cannot hold, beside control characters. Nor does a blank start it.
#define BARE_KEY_ENDERS ":,<{}\""

#define UNLESS_REGULAR                                                                             \
    "because it is malformed or too large, or has look-behind, \\b, a back-reference, a POSIX "    \
    "class, or a flag, escape or property that is not supported"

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
    size_t earlier_bytes;       // of the grammar that this schema is added to
    bool is_from_pydantic;      // the root has a `title`
    bool is_from_library;       // or a `$schema`, as Zod's has
    bool failed, is_past_limit;
    bool has_reference, has_inner_id;
    Keyword narrowed;    // the last that lost valid values, or KEY_COUNT
    Keyword branching;   // the last that split a value into cases, or KEY_COUNT
    size_t derived_size; // about how many rules those cases take
    Error *error;
    Arena arena;
    Languages languages; // also counts the work
    Interner known;      // see remember
    Buffer known_values, scratch;
    Interner rules; // the members of a Together for each
    Buffer gbnf;
    Subschema spare; // see compiler_derive
} Compiler;

#define COMPILER_FAIL(compiler, ...)                                                               \
    ((void)((compiler)->failed || error_set((compiler)->error, __VA_ARGS__)),                      \
     (void)((compiler)->failed = true))

const char *keyword_name(Keyword keyword);

// Counts work. False once the compiler has stopped, or has just passed a limit.
bool compiler_spend(Compiler *compiler, size_t work);
// Refuses the keyword, unless the compiler is forgiving.
void compiler_pass_over(Compiler *compiler, Keyword keyword, const char *reason);
// Whether the request's schemas are still far from the limits on work and size.
bool compiler_has_room(const Compiler *compiler);
// Whether costly keywords are still enforced. A forgiving compiler does so only while it has room.
bool compiler_can_afford(const Compiler *compiler);
// Like buffer_printf, but an '@' stands for the start of this schema's rule names.
void compiler_printf(const Compiler *compiler, Buffer *out, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
// These append GBNF for exactly this value, or key.
void compiler_append_key(Compiler *compiler, Buffer *out, Text key);
void compiler_append_value(Compiler *compiler, Buffer *out, const Json *value);

// NULL once the compiler has stopped.
const Subschema *compiler_read(Compiler *compiler, const Json *schema);
// NULL if it leads nowhere.
const Json *compiler_follow(Compiler *compiler, Text reference);
// A schema that allows these types, whose keywords the caller fills in through `*parts`. If memory
// runs out, the compiler stops, and `*parts` is only safe to write to.
const Json *compiler_derive(Compiler *compiler, unsigned types, Subschema **parts);
// Keep and find what has been worked out about a schema, under a letter for the topic.
void compiler_remember(Compiler *compiler, const Json *schema, char topic, const void *value);
const void *compiler_recall(Compiler *compiler, const Json *schema, char topic);

// ---- negation.c ----

// A schema for the values that do not satisfy `schema`. Where that cannot be said exactly it allows
// fewer, or all values if the compiler is forgiving.
const Json *schema_negation(Compiler *compiler, const Json *schema);
// The same, but worked out only once it is used.
const Json *schema_not(Compiler *compiler, const Json *schema);
// For objects that have this key.
const Json *schema_requiring(Compiler *compiler, Text key);
// For objects that lack it.
const Json *schema_forbidding(Compiler *compiler, Text key);
// For values that satisfy one of `schemas`, a list of Json that this frees.
const Json *schema_any_of(Compiler *compiler, Buffer *schemas);
// The value of Subschema.implied.
const Json *schema_implied(Compiler *compiler, const Subschema *schema);

// ---- Subschemas together ----

// `schema` may be NULL.
void together_add(Compiler *compiler, Together *together, const Json *schema);
bool together_has(Compiler *compiler, const Together *together, const Json *schema);
// These fill `inner` with what applies to a property; to the undeclared ones that match `pattern`,
// which may be NULL, and no other of patternProperties; and to an item.
void together_property(Compiler *compiler, const Together *together, Text key, Together *inner);
void together_others(Compiler *compiler, const Together *together, const Text *pattern,
                     Together *inner);
void together_item(Compiler *compiler, const Together *together, size_t index, Together *inner);

typedef struct {
    const Json *branches; // NULL if there is none
    Keyword keyword;
    bool is_derived;
} Choice;

// The next anyOf or oneOf that is not settled, which from now on is: the caller adds a branch.
Choice together_take_choice(Together *together);

unsigned together_types(const Together *together);
// The first value that the keyword has, or NULL.
const Json *together_find(const Together *together, Keyword keyword);
// The tightest of the counts under a KEY_MIN_ keyword and the KEY_MAX_ one after it.
Range together_counts(const Together *together, Keyword min_keyword);
// The values that an enum or a const lists, or NULL.
const Json *together_values(const Together *together);
// Whether each enum and const lists the value, and its type is allowed.
bool together_lists(Compiler *compiler, const Together *together, const Json *value);
bool together_declares(Compiler *compiler, const Together *together, Text key);
bool together_requires(Compiler *compiler, const Together *together, Text key);
// True only if it is certain that no value satisfies them all.
bool together_impossible(Compiler *compiler, const Together *together, int depth);
