// Numbers runs of bytes from 0, in the order in which they first come; equal runs get one number.
// The runs lie end to end in `bytes`, so runs of one type can be read as an array.
//
// Start from `Interner interner = {0}`. One thread at a time.
#pragma once

#include "base/buffer.h"

typedef struct {
    Buffer bytes, entries;
    uint32_t *slots; // a hash table of numbers plus one
    uint32_t count, slot_count;
    uint64_t seed;
    bool failed;
} Interner;

// Copies the run if it is new, which may move `bytes`. If memory runs out, sets `failed` and gives
// 0, so a user that keeps a harmless value there can check once, at its end.
uint32_t interner_add(Interner *interner, const void *data, size_t size);
bool interner_find(const Interner *interner, const void *data, size_t size, uint32_t *id);
// Valid until the next interner_add.
Text interner_get(const Interner *interner, uint32_t id);
// Makes `to` hold what `from` does.
void interner_copy(Interner *to, const Interner *from);
size_t interner_size_bytes(const Interner *interner);
void interner_free(Interner *interner);

#define INTERNER_ITEMS(interner, Type) BUFFER_ITEMS(&(interner)->bytes, Type)
