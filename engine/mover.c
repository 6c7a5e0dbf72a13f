// Moves pages between the device and the store. Pages come back on a thread of their own, beside
// the steps. One that a step is about to overwrite is copied out just before it, to host memory
// only.
#include "base/common.h"
#include "engine/state.h"

bool mover_copy_out(void *context, void *bytes) {
    const PageSource *source = context;
    return source->device->functions->copy_out(source->device, source->page, bytes);
}

static bool mover_save(Engine *engine, const PageRecord *record, bool may_wait) {
    PageName key = name_in_store(&engine->root, &record->name, record->group);
    return store_put(engine->store, &key, engine->info.page_bytes, may_wait, mover_copy_out,
                     &(PageSource){engine->device, record->page});
}

void mover_note_fault(Engine *engine) {
    Error error;
    error_set(&error, ERROR_DEVICE, "%s failed while a KV page was copied", engine->info.device);
    engine_note_fault(engine, &error);
}

void mover_save_evicted(Engine *engine, bool may_wait) {
    const PagePool *pool = &engine->scheduler.cache.pool;
    if (!engine->store || !pool->evicted_count || engine->fault.kind) return;
    pthread_mutex_unlock(&engine->lock);
    bool ok = true;
    for (int i = 0; ok && i < pool->evicted_count; i++)
        ok = mover_save(engine, &pool->evicted[i], may_wait);
    pthread_mutex_lock(&engine->lock);
    if (!ok) mover_note_fault(engine);
}

bool mover_is_stored(void *context, const PageName *name, int group) {
    Engine *engine = context;
    PageName key = name_in_store(&engine->root, name, group);
    return store_has(engine->store, &key) || sharing_has(engine, name, group);
}

void mover_keep_stored(void *context, const PageName *name, int group) {
    Engine *engine = context;
    PageName key = name_in_store(&engine->root, name, group);
    store_touch(engine->store, &key);
}

static bool mover_fetch(Engine *engine, Fetch *fetch) {
    Device *device = engine->device;
    for (FetchedPage *item = fetch->items; item < fetch->items + fetch->count; item++) {
        if (item->is_filled) continue;
        PageName key = name_in_store(&engine->root, &item->wanted.name, item->wanted.group);
        bool is_found = store_get(engine->store, &key, engine->transit, engine->info.page_bytes);
        // Only now, so that in a full store the two pages trade places.
        if (item->evicted.page != NO_PAGE && !mover_save(engine, &item->evicted, true))
            return false;
        if (is_found && !device->functions->copy_in(device, item->wanted.page, engine->transit))
            return false;
        item->is_filled = is_found;
    }
    return !engine->remote || sharing_fetch(engine, fetch);
}

void *mover_thread(void *argument) {
    Engine *engine = argument;
    pthread_setname_np(pthread_self(), "pagoda-mover");
    pthread_mutex_lock(&engine->lock);
    while (!engine->closing) {
        if (engine->fetch_state != FETCH_MOVING && engine->questions.size) {
            sharing_answer(engine);
            continue;
        }
        if (engine->fetch_state != FETCH_MOVING) {
            pthread_cond_wait(&engine->fetch_wanted, &engine->lock);
            continue;
        }
        pthread_mutex_unlock(&engine->lock);
        bool ok = mover_fetch(engine, &engine->scheduler.fetch);
        pthread_mutex_lock(&engine->lock);
        if (!ok) mover_note_fault(engine);
        engine->fetch_state = FETCH_MOVED;
        pthread_cond_signal(&engine->wake);
    }
    pthread_mutex_unlock(&engine->lock);
    return NULL;
}
