#include "engine/kv/tiers.h"

#include <errno.h>
#include <stdlib.h>

#include "base/common.h"

// A request that arrives waits for no more than this to be copied.
enum { WRITE_BEHIND_BYTES = 4 << 20 };

static PageName tiers_key(const Tiers *tiers, const PageRecord *record) {
    return name_in_store(&tiers->root, &record->name, record->group);
}

// The first page of a state is published last, and so stands for all.
static PageName key_for_asking(const Tiers *tiers, const PageName *name, int group) {
    return name_in_store(&tiers->root, name, MIN(group, FIRST_STATE_GROUP));
}

// ---- Looking ----

bool tiers_remote_has(const Tiers *tiers, const PageName *name, int group) {
    if (!tiers->remote) return false;
    PageName key = key_for_asking(tiers, name, group);
    return remote_has(tiers->remote, &key);
}

static bool tiers_has(void *context, const PageName *name, int group) {
    const Tiers *tiers = context;
    PageName key = name_in_store(&tiers->root, name, group);
    return store_has(tiers->store, &key) || tiers_remote_has(tiers, name, group);
}

static void tiers_keep(void *context, const PageName *name, int group) {
    const Tiers *tiers = context;
    PageName key = name_in_store(&tiers->root, name, group);
    store_touch(tiers->store, &key);
}

void tiers_ask(Tiers *tiers, const Cache *cache, Sequence *sequence, bool is_sibling) {
    int page_count = sequence->token_count / PAGE_TOKENS;
    pthread_mutex_lock(&tiers->lock);
    for (int page = 0; page < page_count && !is_sibling; page++) {
        for (int i = 0; i < cache->group_count + (cache->state_page_count > 0); i++) {
            PageName key = key_for_asking(tiers, &sequence->names[1 + page],
                                          i < cache->group_count ? i : FIRST_STATE_GROUP);
            buffer_append(&tiers->questions, &key, sizeof key);
        }
    }
    if (tiers->questions.failed) buffer_free(&tiers->questions);
    if (page_count) sequence->due_round = tiers->asked_round + (tiers->questions.size > 0);
    pthread_cond_signal(&tiers->wanted);
    pthread_mutex_unlock(&tiers->lock);
}

// ---- Down ----

typedef struct {
    Device *device;
    int32_t page;
} PageSource;

static bool copy_out(void *context, void *bytes) {
    const PageSource *source = context;
    return source->device->functions->copy_out(source->device, source->page, bytes);
}

static bool tiers_save(const Tiers *tiers, const PageRecord *record, bool may_wait) {
    PageName key = tiers_key(tiers, record);
    return store_put(tiers->store, &key, tiers->page_bytes, may_wait, copy_out,
                     &(PageSource){tiers->device, record->page});
}

bool tiers_save_evicted(Tiers *tiers, const PagePool *pool, bool may_wait) {
    for (int i = 0; tiers->store && i < pool->evicted_count; i++) {
        if (!tiers_save(tiers, &pool->evicted[i], may_wait)) return false;
    }
    return true;
}

bool tiers_has_unsaved(const Tiers *tiers, PagePool *pool) {
    return tiers->store && store_has_disk(tiers->store) &&
           pages_next_unsaved(pool, &(PageRecord){0});
}

// Oldest first, so that the disk drops pages in the same order as the pool.
bool tiers_write_behind(Tiers *tiers, PagePool *pool) {
    PageRecord record;
    for (size_t bytes = 0; bytes < WRITE_BEHIND_BYTES && store_can_write_behind(tiers->store) &&
                           pages_next_unsaved(pool, &record);
         bytes += tiers->page_bytes) {
        PageName key = tiers_key(tiers, &record);
        if (!store_write_behind(tiers->store, &key, tiers->page_bytes, copy_out,
                                &(PageSource){tiers->device, record.page}))
            return false;
        pages_mark_saved(pool);
    }
    return true;
}

bool tiers_publish(const Tiers *tiers, const PageRecord *record) {
    PageName key = tiers_key(tiers, record);
    return remote_put(tiers->remote, &key, tiers->page_bytes, copy_out,
                      &(PageSource){tiers->device, record->page});
}

// ---- Up, on the mover ----

typedef struct {
    const Tiers *tiers;
    Buffer items, keys; // that are wanted
    Buffer spoiled_keys;
} Wanted;

static bool wanted_take(void *context, size_t index, const void *page) {
    Wanted *wanted = context;
    Device *device = wanted->tiers->device;
    FetchedPage *item = BUFFER_ITEMS(&wanted->items, FetchedPage *)[index];
    if (page) return item->is_filled = device->functions->copy_in(device, item->wanted.page, page);
    PageName key = key_for_asking(wanted->tiers, &item->wanted.name, item->wanted.group);
    buffer_append(&wanted->spoiled_keys, &key, sizeof key);
    return true;
}

// What is spoiled is dropped, or it would never be published again.
static bool tiers_fetch_remote(const Tiers *tiers, Fetch *fetch) {
    Wanted wanted = {tiers};
    for (FetchedPage *item = fetch->items; item < fetch->items + fetch->count; item++) {
        if (item->is_filled) continue;
        PageName key = tiers_key(tiers, &item->wanted);
        buffer_append(&wanted.keys, &key, sizeof key);
        buffer_append(&wanted.items, &item, sizeof(FetchedPage *));
    }
    bool ok =
        wanted.keys.failed || wanted.items.failed ||
        remote_read(tiers->remote, BUFFER_ITEMS(&wanted.keys, PageName),
                    BUFFER_COUNT(&wanted.keys, PageName), tiers->page_bytes, wanted_take, &wanted);
    remote_drop(tiers->remote, BUFFER_ITEMS(&wanted.spoiled_keys, PageName),
                BUFFER_COUNT(&wanted.spoiled_keys, PageName));
    buffer_free(&wanted.keys);
    buffer_free(&wanted.items);
    buffer_free(&wanted.spoiled_keys);
    return ok;
}

static bool tiers_fetch(const Tiers *tiers, Fetch *fetch) {
    Device *device = tiers->device;
    for (FetchedPage *item = fetch->items; item < fetch->items + fetch->count; item++) {
        if (item->is_filled) continue;
        PageName key = tiers_key(tiers, &item->wanted);
        bool is_found = store_get(tiers->store, &key, tiers->transit, tiers->page_bytes);
        // Only now, so that in a full store the two pages trade places.
        if (item->evicted.page != NO_PAGE && !tiers_save(tiers, &item->evicted, true)) return false;
        if (is_found && !device->functions->copy_in(device, item->wanted.page, tiers->transit))
            return false;
        item->is_filled = is_found;
    }
    return !tiers->remote || tiers_fetch_remote(tiers, fetch);
}

// Waits for a fetch, or else for questions. False once the tiers are closing.
static bool mover_take_job(Tiers *tiers, Fetch **fetch, Buffer *keys) {
    pthread_mutex_lock(&tiers->lock);
    while (!tiers->closing && !tiers->questions.size && (!tiers->fetch || tiers->has_fetched))
        pthread_cond_wait(&tiers->wanted, &tiers->lock);
    bool goes_on = !tiers->closing;
    *fetch = tiers->has_fetched ? NULL : tiers->fetch;
    if (goes_on && !*fetch) {
        *keys = tiers->questions;
        tiers->questions = (Buffer){0};
        tiers->asked_round++;
    }
    pthread_mutex_unlock(&tiers->lock);
    return goes_on;
}

static void *mover_thread(void *argument) {
    Tiers *tiers = argument;
    pthread_setname_np(pthread_self(), "pagoda-mover");
    Fetch *fetch;
    for (Buffer keys = {0}; mover_take_job(tiers, &fetch, &keys); buffer_free(&keys)) {
        bool ok = !fetch || tiers_fetch(tiers, fetch);
        if (!fetch)
            remote_ask(tiers->remote, BUFFER_ITEMS(&keys, PageName), BUFFER_COUNT(&keys, PageName));
        pthread_mutex_lock(&tiers->lock);
        tiers->has_fetched |= fetch != NULL;
        tiers->has_faulted |= !ok;
        tiers->answered_round = tiers->asked_round;
        pthread_mutex_unlock(&tiers->lock);
        tiers->on_news(tiers->context);
    }
    return NULL;
}

// ---- Working with the mover ----

void tiers_start_fetch(Tiers *tiers, Fetch *fetch) {
    if (!fetch->count) return;
    pthread_mutex_lock(&tiers->lock);
    tiers->fetch = fetch;
    pthread_cond_signal(&tiers->wanted);
    pthread_mutex_unlock(&tiers->lock);
}

bool tiers_poll(Tiers *tiers, Cache *cache, uint64_t *answered_round) {
    pthread_mutex_lock(&tiers->lock);
    Fetch *done = tiers->has_fetched ? tiers->fetch : NULL;
    bool ok = !tiers->has_faulted;
    if (done) tiers->fetch = NULL;
    tiers->has_fetched = tiers->has_faulted = false;
    *answered_round = tiers->answered_round;
    pthread_mutex_unlock(&tiers->lock);
    if (done) fetch_finish(done, cache);
    return ok;
}

bool tiers_start(Tiers *tiers, Cache *cache, Error *error) {
    pthread_mutex_init(&tiers->lock, NULL);
    pthread_cond_init(&tiers->wanted, NULL);
    if (!tiers->store) return true;
    cache->is_stored = tiers_has;
    cache->keep_stored = tiers_keep;
    cache->context = tiers;
    tiers->transit = malloc(tiers->page_bytes);
    if (!tiers->transit) return error_memory(error);
    errno = pthread_create(&tiers->mover, NULL, mover_thread, tiers);
    tiers->has_mover = !errno;
    return tiers->has_mover || error_errno(error, "cannot start the engine's threads");
}

void tiers_stop(Tiers *tiers) {
    if (tiers->has_mover) {
        pthread_mutex_lock(&tiers->lock);
        tiers->closing = true;
        pthread_cond_signal(&tiers->wanted);
        pthread_mutex_unlock(&tiers->lock);
        pthread_join(tiers->mover, NULL);
    }
    free(tiers->transit);
    buffer_free(&tiers->questions);
}
