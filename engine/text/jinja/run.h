// One run of the Jinja interpreter, a parse or a render: its memory, its limits and its failure.
//
// All that a run allocates is in its arena, so a failure has nothing to clean up: jinja_fail jumps
// straight back to jinja_run, and no other function of the interpreter returns a status. The caller
// frees the arena. One thread at a time.
#pragma once

#include <setjmp.h>

#include "base/arena.h"
#include "base/common.h"
#include "base/error.h"

enum {
    JINJA_MAX_SOURCE_BYTES = 1 << 20,
    JINJA_MAX_STRING_BYTES = 64 << 20, // the output is a string too
    JINJA_MAX_MEMORY_BYTES = 1 << 30,
    JINJA_MAX_STEPS = 250 * 1000 * 1000,
    JINJA_MAX_DEPTH = 1000, // of blocks, expressions, macro calls and values together
    JINJA_MAX_ARGUMENTS = 32,
    JINJA_MAX_RANGE = 100000,
    JINJA_STEPS_PER_CHECK = 1 << 16, // of whether the run was cancelled
    JINJA_BYTES_PER_STEP = 16,       // that are allocated, copied, searched or compared
};

// What the last loop that search.h describes has found among the items from `first` up to `end`.
typedef struct {
    const struct Node *loop; // NULL if it cannot be used again
    const struct Value *first, *end;
    const struct Value *last_match; // or NULL
} JinjaSearch;

// The caller sets `step_limit` and zeroes the rest.
typedef struct {
    size_t step_limit;
    Arena arena;
    size_t step_count, unchecked_until; // jinja_check is due past the second
    size_t change_count;                // writes of text, and to namespaces
    JinjaSearch search;
    int depth;
    int line; // of the template, for messages; 0 outside it
    Error *error;
    jmp_buf failure;
} Jinja;

typedef void JinjaJob(Jinja *jinja, void *context);

// Every other function that takes a Jinja may be called only from inside `job`.
bool jinja_run(Jinja *jinja, JinjaJob *job, void *context, Error *error);

// These end the run with a message that names the current line.
_Noreturn void jinja_fail(Jinja *jinja, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
_Noreturn void jinja_unsupported(Jinja *jinja, const char *what, Text name);
// Ends the run with the template's own words.
_Noreturn void jinja_raise(Jinja *jinja, Text message);

// Zeroed, and never NULL.
void *jinja_allocate(Jinja *jinja, size_t count, size_t size);

#define JINJA_NEW(jinja, Type, count) ((Type *)jinja_allocate(jinja, count, sizeof(Type)))

// Ends the run if it is past its limit of steps, or was cancelled.
void jinja_check(Jinja *jinja);

static inline void jinja_spend(Jinja *jinja, size_t step_count) {
    jinja->step_count += step_count;
    if (jinja->step_count > jinja->unchecked_until) jinja_check(jinja);
}

static inline void jinja_spend_bytes(Jinja *jinja, size_t size) {
    jinja_spend(jinja, 1 + size / JINJA_BYTES_PER_STEP);
}

// Every recursion passes through this pair.
static inline void jinja_enter(Jinja *jinja) {
    jinja_spend(jinja, 1);
    if (++jinja->depth > JINJA_MAX_DEPTH)
        jinja_fail(jinja, "the nesting exceeds the limit of %d levels", JINJA_MAX_DEPTH);
}

static inline void jinja_leave(Jinja *jinja) {
    jinja->depth--;
}
