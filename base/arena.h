// Memory that is freed all at once. Start from `Arena arena = {0}`. One thread at a time.
#pragma once

#include "base/text.h"

typedef struct {
    struct ArenaBlock *block;
    size_t used_bytes; // the sum of all allocations, for callers that enforce a limit
} Arena;

// Zeroed and aligned to 16 bytes. NULL if memory runs out or the product overflows.
void *arena_allocate(Arena *arena, size_t count, size_t size);
// A NUL-terminated copy, or NULL.
char *arena_copy(Arena *arena, Text text);
// Points `text` at such a copy, unless its data is NULL. False if memory runs out.
bool arena_keep(Arena *arena, Text *text);
// A copy of an array of texts, and of their bytes, or NULL.
const Text *arena_copy_texts(Arena *arena, const Text *texts, size_t count);
char *arena_printf(Arena *arena, const char *format, ...) __attribute__((format(printf, 2, 3)));
void arena_free(Arena *arena);

#define ARENA_NEW(arena, Type, count) ((Type *)arena_allocate(arena, count, sizeof(Type)))
