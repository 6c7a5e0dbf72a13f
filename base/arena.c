#include "base/arena.h"

#include <sanitizer/asan_interface.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/common.h"

enum { FIRST_BLOCK_BYTES = 4096, LARGEST_BLOCK_BYTES = 1 << 20 };

typedef struct ArenaBlock {
    struct ArenaBlock *previous;
    size_t size, capacity;
    _Alignas(16) char data[];
} ArenaBlock;

void *arena_allocate(Arena *arena, size_t count, size_t size) {
    size_t wanted;
    if (__builtin_mul_overflow(count, size, &wanted) || wanted > SIZE_MAX / 4) return NULL;
    size_t padded = ROUND_UP(wanted, 16);
    ArenaBlock *block = arena->block;
    if (!block || block->capacity - block->size < padded) {
        size_t capacity =
            MAX(padded, MIN(FIRST_BLOCK_BYTES + arena->used_bytes, LARGEST_BLOCK_BYTES));
        block = calloc(1, sizeof *block + capacity);
        if (!block) return NULL;
        block->previous = arena->block;
        block->capacity = capacity;
        arena->block = block;
        ASAN_POISON_MEMORY_REGION(block->data, capacity);
    }
    char *memory = block->data + block->size;
    block->size += padded;
    arena->used_bytes += padded;
    ASAN_UNPOISON_MEMORY_REGION(memory, wanted);
    return memory;
}

char *arena_copy(Arena *arena, Text text) {
    char *copy = arena_allocate(arena, text.size + 1, 1);
    if (copy && text.size) memcpy(copy, text.data, text.size);
    return copy;
}

bool arena_keep(Arena *arena, Text *text) {
    if (!text->data) return true;
    text->data = arena_copy(arena, *text);
    return text->data != NULL;
}

const Text *arena_copy_texts(Arena *arena, const Text *texts, size_t count) {
    Text *copies = ARENA_NEW(arena, Text, count);
    for (size_t i = 0; copies && i < count; i++) {
        copies[i] = texts[i];
        if (!arena_keep(arena, &copies[i])) return NULL;
    }
    return copies;
}

char *arena_printf(Arena *arena, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    char *string = arena_allocate(arena, size, 1);
    if (!string) return NULL;
    va_start(arguments, format);
    vsnprintf(string, size, format, arguments);
    va_end(arguments);
    return string;
}

void arena_free(Arena *arena) {
    for (ArenaBlock *block = arena->block, *previous; block; block = previous) {
        previous = block->previous;
        free(block);
    }
    *arena = (Arena){0};
}
