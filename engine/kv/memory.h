// A sequence's memory: the pages of cross-attention, which an encoder fills all at once. They are
// named by the sequence's root, which has the digest of what was encoded, and are of use only
// together. For the scheduler's thread.
#pragma once

#include "engine/kv/pages.h"

enum { FIRST_MEMORY_GROUP = 1 << 15 }; // a memory's page i is found as this group plus i

typedef struct {
    int page_count; // 0 for a model that has none
    int32_t *table;
    enum { MEMORY_ABSENT, MEMORY_EMPTY, MEMORY_FILLING, MEMORY_FULL } state;
} Memory;

// No row of the sequence can be computed meanwhile.
static inline bool memory_is_awaited(const Memory *memory) {
    return memory->page_count && memory->state != MEMORY_FULL;
}

static inline int memory_held_count(const Memory *memory) {
    return memory->state == MEMORY_ABSENT ? 0 : memory->page_count;
}

// Takes a full one from the cache, if that has it.
void memory_resume(Memory *memory, PagePool *pool, const PageName *name);
// Takes empty pages, unless it has some. The pool must have room.
void memory_reserve(Memory *memory, PagePool *pool);
// Names its pages, which the encoder has filled.
void memory_commit(Memory *memory, PagePool *pool, const PageName *name, bool is_private);
void memory_release(Memory *memory, PagePool *pool);
