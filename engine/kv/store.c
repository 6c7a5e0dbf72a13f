#include "engine/kv/store.h"

#include <errno.h>
#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "base/common.h"
#include "base/log.h"
#include "engine/kv/disk.h"

typedef struct Entry {
    PageName key; // first, so that the tree compares entries as it does keys
    size_t size_bytes;
    bool is_unsaved; // it stays while it is in the writer's queue
    bool is_passing; // it is only there. With no bytes, it stands for a use
    TAILQ_ENTRY(Entry) by_use, to_save;
    uint8_t page[];
} Entry;

struct Store {
    Disk *disk;
    pthread_t writer; // runs if there is a disk

    pthread_mutex_t lock; // for what follows
    pthread_cond_t queued, saved;
    void *entries; // a search tree
    TAILQ_HEAD(, Entry) by_use, to_save;
    uint64_t passing_bytes;
    StoreStats stats;
    bool closing;
};

static Entry *store_find(Store *store, const PageName *key) {
    Entry **found = tfind(key, &store->entries, name_compare);
    return found ? *found : NULL;
}

// False if a page that the disk still lacks is in the way.
static bool store_shrink(Store *store, uint64_t limit_bytes) {
    for (Entry *oldest = TAILQ_FIRST(&store->by_use), *next; store->stats.host_bytes > limit_bytes;
         oldest = next) {
        if (!oldest || oldest->is_unsaved) return false;
        next = TAILQ_NEXT(oldest, by_use);
        TAILQ_REMOVE(&store->by_use, oldest, by_use);
        tdelete(oldest, &store->entries, name_compare);
        store->stats.host_bytes -= oldest->size_bytes;
        free(oldest);
    }
    return true;
}

static void *store_run_writer(void *context) {
    Store *store = context;
    pthread_setname_np(pthread_self(), "pagoda-store");
    pthread_mutex_lock(&store->lock);
    for (Entry *entry; (entry = TAILQ_FIRST(&store->to_save)) || !store->closing;) {
        if (!entry) {
            pthread_cond_wait(&store->queued, &store->lock);
            continue;
        }
        pthread_mutex_unlock(&store->lock);
        if (entry->size_bytes) {
            disk_write(store->disk, &entry->key, entry->page, entry->size_bytes);
        } else {
            disk_note_use(store->disk, &entry->key);
        }
        pthread_mutex_lock(&store->lock);
        TAILQ_REMOVE(&store->to_save, entry, to_save);
        entry->is_unsaved = false;
        if (entry->is_passing) {
            store->passing_bytes -= sizeof *entry + entry->size_bytes;
            free(entry);
        }
        store_shrink(store, store->stats.host_limit_bytes);
        pthread_cond_broadcast(&store->saved);
    }
    pthread_mutex_unlock(&store->lock);
    return NULL;
}

Store *store_open(const StoreLimits *limits, Error *error) {
    Store *store = malloc(sizeof *store);
    if (!store) {
        error_memory(error);
        return NULL;
    }
    *store = (Store){.stats = {.host_limit_bytes = limits->host_bytes,
                               .disk_limit_bytes = limits->folder ? limits->disk_bytes : 0},
                     .lock = PTHREAD_MUTEX_INITIALIZER,
                     .queued = PTHREAD_COND_INITIALIZER,
                     .saved = PTHREAD_COND_INITIALIZER,
                     .by_use = TAILQ_HEAD_INITIALIZER(store->by_use),
                     .to_save = TAILQ_HEAD_INITIALIZER(store->to_save)};
    if (!limits->folder) return store;
    store->disk = disk_open(limits->folder, limits->disk_bytes, error);
    if (!store->disk && error->kind == ERROR_UNAVAILABLE) {
        log_warning("no KV pages are kept on disk: %s", error->message);
        *error = (Error){0};
        store->stats.disk_limit_bytes = 0;
        return store;
    }
    if (store->disk) {
        errno = pthread_create(&store->writer, NULL, store_run_writer, store);
        if (!errno) return store;
        error_errno(error, "cannot start the KV store's thread");
    }
    disk_close(store->disk);
    free(store);
    return NULL;
}

void store_finish(Store *store) {
    if (!store) return;
    pthread_mutex_lock(&store->lock);
    store->closing = true;
    pthread_cond_signal(&store->queued);
    pthread_mutex_unlock(&store->lock);
    if (store->disk) pthread_join(store->writer, NULL);
}

void store_close(Store *store) {
    if (!store) return;
    store_finish(store);
    disk_close(store->disk);
    tdestroy(store->entries, free);
    free(store);
}

StoreStats store_stats(Store *store) {
    pthread_mutex_lock(&store->lock);
    StoreStats stats = store->stats;
    pthread_mutex_unlock(&store->lock);
    if (store->disk) stats.disk_bytes = disk_used_bytes(store->disk);
    return stats;
}

bool store_has(Store *store, const PageName *key) {
    pthread_mutex_lock(&store->lock);
    bool found = store_find(store, key);
    pthread_mutex_unlock(&store->lock);
    return found || (store->disk && disk_has(store->disk, key));
}

void store_touch(Store *store, const PageName *key) {
    pthread_mutex_lock(&store->lock);
    Entry *entry = store_find(store, key);
    if (entry) {
        TAILQ_REMOVE(&store->by_use, entry, by_use);
        TAILQ_INSERT_TAIL(&store->by_use, entry, by_use);
    }
    pthread_mutex_unlock(&store->lock);
}

bool store_get(Store *store, const PageName *key, void *page, size_t size_bytes) {
    pthread_mutex_lock(&store->lock);
    Entry *entry = store_find(store, key);
    if (entry) memcpy(page, entry->page, size_bytes);
    if (entry && !entry->is_unsaved) {
        TAILQ_REMOVE(&store->by_use, entry, by_use);
        TAILQ_INSERT_HEAD(&store->by_use, entry, by_use);
    }
    store->stats.host_hit_count += entry != NULL;
    pthread_mutex_unlock(&store->lock);
    if (entry) return true;
    if (!store->disk || !disk_read(store->disk, key, page, size_bytes)) return false;
    pthread_mutex_lock(&store->lock);
    store->stats.disk_hit_count++;
    pthread_mutex_unlock(&store->lock);
    return true;
}

static void store_save(Store *store, Entry *entry) {
    entry->is_unsaved = true;
    TAILQ_INSERT_TAIL(&store->to_save, entry, to_save);
    pthread_cond_signal(&store->queued);
}

static bool store_reserve(Store *store, size_t size_bytes, bool may_wait) {
    uint64_t limit_bytes = store->stats.host_limit_bytes;
    if (store->disk) limit_bytes = MAX(limit_bytes, MAX(STORE_STAGING_BYTES, size_bytes));
    if (size_bytes > limit_bytes) return false;
    while (!store_shrink(store, limit_bytes - size_bytes)) {
        if (!may_wait || TAILQ_EMPTY(&store->to_save)) return false;
        pthread_cond_wait(&store->saved, &store->lock);
    }
    store->stats.host_bytes += size_bytes;
    return true;
}

bool store_put(Store *store, const PageName *key, size_t size_bytes, bool may_wait,
               bool (*fill)(void *context, void *page), void *context) {
    pthread_mutex_lock(&store->lock);
    Entry *known = store_find(store, key);
    if (known) {
        TAILQ_REMOVE(&store->by_use, known, by_use);
        TAILQ_INSERT_TAIL(&store->by_use, known, by_use);
        if (store->disk && !known->is_unsaved)
            store_save(store, known); // which tells the disk of the use
    }
    bool has_room = !known && store_reserve(store, size_bytes, may_wait);
    pthread_mutex_unlock(&store->lock);
    if (!has_room) return true;

    Entry *entry = malloc(sizeof *entry + size_bytes);
    if (entry) *entry = (Entry){*key, size_bytes};
    bool ok = !entry || fill(context, entry->page);
    pthread_mutex_lock(&store->lock);
    Entry **added = entry && ok ? tsearch(entry, &store->entries, name_compare) : NULL;
    if (added && *added == entry) {
        TAILQ_INSERT_TAIL(&store->by_use, entry, by_use);
        if (store->disk) store_save(store, entry);
    } else {
        store->stats.host_bytes -= size_bytes;
        free(entry);
    }
    pthread_mutex_unlock(&store->lock);
    return ok;
}

bool store_has_disk(const Store *store) {
    return store->disk != NULL;
}

bool store_can_write_behind(Store *store) {
    pthread_mutex_lock(&store->lock);
    bool has_room = store->passing_bytes < STORE_STAGING_BYTES;
    pthread_mutex_unlock(&store->lock);
    return has_room;
}

bool store_write_behind(Store *store, const PageName *key, size_t size_bytes,
                        bool (*fill)(void *context, void *page), void *context) {
    if (disk_has(store->disk, key)) size_bytes = 0;
    Entry *entry = malloc(sizeof *entry + size_bytes);
    if (!entry) return true;
    *entry = (Entry){*key, size_bytes, .is_passing = true};
    if (size_bytes && !fill(context, entry->page)) {
        free(entry);
        return false;
    }
    pthread_mutex_lock(&store->lock);
    store->passing_bytes += sizeof *entry + size_bytes;
    store_save(store, entry);
    pthread_mutex_unlock(&store->lock);
    return true;
}
