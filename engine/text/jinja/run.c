#include "engine/text/jinja/run.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/cancel.h"

bool jinja_run(Jinja *jinja, JinjaJob *job, void *context, Error *error) {
    jinja->error = error;
    if (setjmp(jinja->failure)) return false;
    job(jinja, context);
    return true;
}

static _Noreturn void fail_at_line(Jinja *jinja) {
    if (jinja->line) (void)error_prefix(jinja->error, "line %d of the chat template", jinja->line);
    longjmp(jinja->failure, 1);
}

void jinja_fail(Jinja *jinja, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    jinja->error->kind = ERROR_INVALID;
    vsnprintf(jinja->error->message, sizeof jinja->error->message, format, arguments);
    va_end(arguments);
    fail_at_line(jinja);
}

void jinja_unsupported(Jinja *jinja, const char *what, Text name) {
    (void)error_set(jinja->error, ERROR_UNSUPPORTED, "the %s '%.*s' is not supported", what,
                    TEXT_ARGS(name));
    fail_at_line(jinja);
}

void jinja_raise(Jinja *jinja, Text message) {
    jinja->line = 0;
    jinja_fail(jinja, "%.*s", (int)MIN(message.size, sizeof jinja->error->message), message.data);
}

void jinja_check(Jinja *jinja) {
    if (jinja->step_count > jinja->step_limit)
        jinja_fail(jinja, "the work exceeds the limit of %zu steps", jinja->step_limit);
    if (!cancel_check(jinja->error)) longjmp(jinja->failure, 1);
    jinja->unchecked_until = MIN(jinja->step_count + JINJA_STEPS_PER_CHECK, jinja->step_limit);
}

void *jinja_allocate(Jinja *jinja, size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > JINJA_MAX_MEMORY_BYTES ||
        jinja->arena.used_bytes + bytes > JINJA_MAX_MEMORY_BYTES)
        jinja_fail(jinja, "the memory exceeds the limit of %d MiB", JINJA_MAX_MEMORY_BYTES >> 20);
    jinja_spend_bytes(jinja, bytes);
    void *memory = arena_allocate(&jinja->arena, count, size);
    if (memory) return memory;
    (void)error_memory(jinja->error);
    fail_at_line(jinja);
}
