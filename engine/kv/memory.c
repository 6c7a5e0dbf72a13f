#include "engine/kv/memory.h"

void memory_resume(Memory *memory, PagePool *pool, const PageName *name) {
    if (!memory_is_awaited(memory)) return;
    for (int i = 0; i < memory->page_count; i++) {
        if (pages_find(pool, name, FIRST_MEMORY_GROUP + i) == NO_PAGE) return;
    }
    memory_release(memory, pool);
    for (int i = 0; i < memory->page_count; i++) {
        memory->table[i] = pages_find(pool, name, FIRST_MEMORY_GROUP + i);
        pages_retain(pool, memory->table[i]);
    }
    memory->state = MEMORY_FULL;
}

void memory_reserve(Memory *memory, PagePool *pool) {
    if (memory->state != MEMORY_ABSENT) return;
    for (int i = 0; i < memory->page_count; i++) memory->table[i] = pages_acquire(pool);
    memory->state = MEMORY_EMPTY;
}

void memory_commit(Memory *memory, PagePool *pool, const PageName *name, bool is_private) {
    for (int i = 0; i < memory->page_count; i++)
        memory->table[i] =
            pages_publish(pool, memory->table[i], name, FIRST_MEMORY_GROUP + i, is_private);
    memory->state = MEMORY_FULL;
}

void memory_release(Memory *memory, PagePool *pool) {
    for (int i = memory_held_count(memory); i--;) pages_release(pool, memory->table[i]);
    memory->state = MEMORY_ABSENT;
}
