#include "engine/text/grammar/interner.h"

#include <stdlib.h>
#include <xxhash.h>

#include "base/common.h"

enum { FIRST_SLOT_COUNT = 64 };

typedef struct {
    uint32_t end, hash;
} Entry;

Text interner_get(const Interner *interner, uint32_t id) {
    const Entry *entries = BUFFER_ITEMS(&interner->entries, Entry);
    return text_slice(buffer_text(&interner->bytes), id ? entries[id - 1].end : 0, entries[id].end);
}

// The slot that holds `run`, or the empty one where it belongs.
static uint32_t *find_slot(const Interner *interner, Text run, uint32_t hash) {
    for (uint32_t at = hash;; at++) {
        uint32_t *slot = &interner->slots[at & (interner->slot_count - 1)];
        if (!*slot) return slot;
        if (BUFFER_ITEMS(&interner->entries, Entry)[*slot - 1].hash == hash &&
            text_equal(interner_get(interner, *slot - 1), run))
            return slot;
    }
}

static bool grow(Interner *interner) {
    uint32_t slot_count = MAX(FIRST_SLOT_COUNT, interner->slot_count * 2);
    uint32_t *slots = calloc(slot_count, sizeof *slots);
    if (!slots) return false;
    // A seed that a client cannot know keeps it from sending runs that collide.
    if (!interner->slots) interner->seed = (uintptr_t)slots;
    free(interner->slots);
    interner->slots = slots;
    interner->slot_count = slot_count;
    for (uint32_t id = 0; id < interner->count; id++) {
        uint32_t at = BUFFER_ITEMS(&interner->entries, Entry)[id].hash;
        while (slots[at & (slot_count - 1)]) at++;
        slots[at & (slot_count - 1)] = id + 1;
    }
    return true;
}

uint32_t interner_add(Interner *interner, const void *data, size_t size) {
    if (interner->count * 2 >= interner->slot_count && !grow(interner)) interner->failed = true;
    if (interner->failed) return 0;
    uint32_t hash = (uint32_t)XXH3_64bits_withSeed(data, size, interner->seed);
    uint32_t *slot = find_slot(interner, (Text){data, size}, hash);
    if (*slot) return *slot - 1;

    buffer_append(&interner->bytes, data, size);
    Entry entry = {(uint32_t)interner->bytes.size, hash};
    buffer_append(&interner->entries, &entry, sizeof entry);
    interner->failed = interner->bytes.failed || interner->entries.failed;
    if (interner->failed) return 0;
    *slot = ++interner->count;
    return *slot - 1;
}

bool interner_find(const Interner *interner, const void *data, size_t size, uint32_t *id) {
    if (!interner->count) return false;
    uint32_t hash = (uint32_t)XXH3_64bits_withSeed(data, size, interner->seed);
    uint32_t slot = *find_slot(interner, (Text){data, size}, hash);
    *id = slot - 1;
    return slot;
}

void interner_copy(Interner *to, const Interner *from) {
    interner_free(to);
    if (!from->slots) return;
    *to = (Interner){.count = from->count, .slot_count = from->slot_count, .seed = from->seed};
    buffer_append_text(&to->bytes, buffer_text(&from->bytes));
    buffer_append_text(&to->entries, buffer_text(&from->entries));
    to->slots = malloc(from->slot_count * sizeof *to->slots);
    if (to->slots) memcpy(to->slots, from->slots, from->slot_count * sizeof *to->slots);
    if (from->failed || !to->slots || to->bytes.failed || to->entries.failed) {
        interner_free(to);
        to->failed = true;
    }
}

size_t interner_size_bytes(const Interner *interner) {
    return interner->bytes.size + interner->entries.size +
           interner->slot_count * sizeof *interner->slots;
}

void interner_free(Interner *interner) {
    buffer_free(&interner->bytes);
    buffer_free(&interner->entries);
    free(interner->slots);
    *interner = (Interner){0};
}
