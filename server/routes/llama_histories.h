// What llama-server's slots would hold: for each caller, model and `id_slot`, the tokens of the
// last request. The cache itself finds pages by their tokens and knows no slots, so these serve
// only to save, restore and erase one. Only so many are kept, and the least recently set goes
// first.
//
// The table owns its tokens, and hands out copies. Any thread may use it.
#pragma once

#include <pthread.h>

#include "config/catalog.h"

enum { HISTORIES_MAX_COUNT = 64 };

typedef struct {
    uint64_t caller;
    int slot_id;
    char model[CATALOG_MAX_NAME_BYTES + 1];
} HistoryKey;

// All zero for a slot that nothing has used.
typedef struct {
    Buffer tokens; // int32_t
    bool has_pictures;
    // When it was last erased, in microseconds of Unix time, or 0. That is part of its requests'
    // salt, so they find none of the pages from before.
    int64_t erased_us;
} History;

typedef struct {
    pthread_mutex_t lock;
    struct HistoryEntry {
        HistoryKey key;
        History history;
        uint64_t set_number; // 0 while it is free
    } entries[HISTORIES_MAX_COUNT];
    uint64_t set_count;
} Histories;

void histories_init(Histories *histories);
void histories_free(Histories *histories);

// The caller frees the copy's tokens.
History histories_get(Histories *histories, const HistoryKey *key);
// Takes the tokens.
void histories_set(Histories *histories, const HistoryKey *key, History *history);
// The same for a copy from histories_get, but nothing is done if the slot was erased since.
void histories_set_unless_erased(Histories *histories, const HistoryKey *key, History *history);
