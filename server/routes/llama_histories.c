#include "server/routes/llama_histories.h"

void histories_init(Histories *histories) {
    *histories = (Histories){.lock = PTHREAD_MUTEX_INITIALIZER};
}

void histories_free(Histories *histories) {
    for (int i = 0; i < HISTORIES_MAX_COUNT; i++)
        buffer_free(&histories->entries[i].history.tokens);
}

static bool entry_has_key(const struct HistoryEntry *entry, const HistoryKey *key) {
    return entry->set_number && entry->key.caller == key->caller &&
           entry->key.slot_id == key->slot_id && !strcmp(entry->key.model, key->model);
}

// The key's entry, or else the one that is to make room for it.
static struct HistoryEntry *histories_find(Histories *histories, const HistoryKey *key) {
    struct HistoryEntry *oldest = histories->entries;
    for (int i = 0; i < HISTORIES_MAX_COUNT; i++) {
        struct HistoryEntry *entry = &histories->entries[i];
        if (entry_has_key(entry, key)) return entry;
        if (entry->set_number < oldest->set_number) oldest = entry;
    }
    return oldest;
}

History histories_get(Histories *histories, const HistoryKey *key) {
    History copy = {0};
    pthread_mutex_lock(&histories->lock);
    const struct HistoryEntry *entry = histories_find(histories, key);
    if (entry_has_key(entry, key)) {
        copy = entry->history;
        copy.tokens = (Buffer){0};
        buffer_append_text(&copy.tokens, buffer_text(&entry->history.tokens));
    }
    pthread_mutex_unlock(&histories->lock);
    return copy;
}

// With the lock held.
static void histories_store(Histories *histories, const HistoryKey *key, History *history) {
    struct HistoryEntry *entry = histories_find(histories, key);
    buffer_free(&entry->history.tokens);
    *entry = (struct HistoryEntry){*key, *history, ++histories->set_count};
    history->tokens = (Buffer){0};
}

void histories_set(Histories *histories, const HistoryKey *key, History *history) {
    pthread_mutex_lock(&histories->lock);
    histories_store(histories, key, history);
    pthread_mutex_unlock(&histories->lock);
}

void histories_set_unless_erased(Histories *histories, const HistoryKey *key, History *history) {
    pthread_mutex_lock(&histories->lock);
    const struct HistoryEntry *entry = histories_find(histories, key);
    if (!entry_has_key(entry, key) || entry->history.erased_us == history->erased_us)
        histories_store(histories, key, history);
    pthread_mutex_unlock(&histories->lock);
}
