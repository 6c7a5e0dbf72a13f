// An engine's part in the store that replicas share. A request starts once the store has been asked
// about its prompt, which the mover does for all arrivals at once. Its pages are published when the
// prompt is computed, and again when the answer is: a few between two steps, as the queue has room.
#include <stdlib.h>

#include "base/common.h"
#include "engine/state.h"

enum {
    TURN_BYTES = 8 << 20, // copied between two steps, beyond as much as the last one has made
    PARTING_SECONDS = 5,  // how long a sleep waits for the publications
    MOST_PUBLICATIONS = 1024,
};

struct Publication {
    TAILQ_ENTRY(Publication) link;
    Generation *waiter; // which ends when it is done; under the lock
    size_t next, count; // places: for each name, its groups and then the pages of a state
    uint64_t mark;      // once all are queued, it is done when the remote has done so many
    PageName names[];
};

static bool generation_shares(const Generation *generation) {
    return !generation->request.wants_readout && !generation->request.skips_cache &&
           remote_stats(generation->engine->remote).is_up;
}

// ---- Asking ----

// The first page of a state is written last, and so stands for all.
static PageName key_for_asking(const Engine *engine, const PageName *name, int group) {
    return name_in_store(&engine->root, name, MIN(group, FIRST_STATE_GROUP));
}

bool sharing_has(const Engine *engine, const PageName *name, int group) {
    if (!engine->remote) return false;
    PageName key = key_for_asking(engine, name, group);
    return remote_has(engine->remote, &key);
}

void sharing_ask(Engine *engine, Generation *generation) {
    if (engine->phase == ENGINE_ASLEEP || !generation_shares(generation)) return;
    const Cache *cache = &engine->scheduler.cache;
    Sequence *sequence = &generation->sequence;
    // The first choice asks for all.
    int page_count = generation->request.choice ? 0 : sequence->token_count / PAGE_TOKENS;
    for (int page = 0; page < page_count; page++) {
        for (int i = 0; i < cache->group_count + (cache->state_page_count > 0); i++) {
            PageName key = key_for_asking(engine, &sequence->names[1 + page],
                                          i < cache->group_count ? i : FIRST_STATE_GROUP);
            buffer_append(&engine->questions, &key, sizeof key);
        }
    }
    if (engine->questions.failed) buffer_free(&engine->questions);
    if (sequence->token_count >= PAGE_TOKENS)
        sequence->due_round = engine->asked_round + (engine->questions.size > 0);
    pthread_cond_signal(&engine->fetch_wanted);
}

void sharing_answer(Engine *engine) {
    Buffer keys = engine->questions;
    engine->questions = (Buffer){0};
    engine->asked_round++;
    pthread_mutex_unlock(&engine->lock);
    remote_ask(engine->remote, BUFFER_ITEMS(&keys, PageName), BUFFER_COUNT(&keys, PageName));
    buffer_free(&keys);
    pthread_mutex_lock(&engine->lock);
    engine->answered_round = engine->asked_round;
    pthread_cond_signal(&engine->wake);
}

// ---- Fetching ----

typedef struct {
    const Engine *engine;
    Buffer items, keys; // that are wanted
    Buffer spoiled_keys;
} Wanted;

static bool wanted_take(void *context, size_t index, const void *page) {
    Wanted *wanted = context;
    Device *device = wanted->engine->device;
    FetchedPage *item = BUFFER_ITEMS(&wanted->items, FetchedPage *)[index];
    if (page) return item->is_filled = device->functions->copy_in(device, item->wanted.page, page);
    PageName key = key_for_asking(wanted->engine, &item->wanted.name, item->wanted.group);
    buffer_append(&wanted->spoiled_keys, &key, sizeof key);
    return true;
}

// What is spoiled is dropped, or it would never be published again.
bool sharing_fetch(const Engine *engine, Fetch *fetch) {
    Wanted wanted = {engine};
    for (FetchedPage *item = fetch->items; item < fetch->items + fetch->count; item++) {
        if (item->is_filled) continue;
        PageName key = name_in_store(&engine->root, &item->wanted.name, item->wanted.group);
        buffer_append(&wanted.keys, &key, sizeof key);
        buffer_append(&wanted.items, &item, sizeof(FetchedPage *));
    }
    bool ok = wanted.keys.failed || wanted.items.failed ||
              remote_read(engine->remote, BUFFER_ITEMS(&wanted.keys, PageName),
                          BUFFER_COUNT(&wanted.keys, PageName), engine->info.page_bytes,
                          wanted_take, &wanted);
    remote_drop(engine->remote, BUFFER_ITEMS(&wanted.spoiled_keys, PageName),
                BUFFER_COUNT(&wanted.spoiled_keys, PageName));
    buffer_free(&wanted.keys);
    buffer_free(&wanted.items);
    buffer_free(&wanted.spoiled_keys);
    return ok;
}

// ---- Publishing ----

static size_t places_per_name(const Cache *cache) {
    return (size_t)cache->group_count + (size_t)cache->state_page_count;
}

void sharing_publish(Engine *engine, Generation *generation) {
    Sequence *sequence = &generation->sequence;
    FinishReason finish = generation->news.finish;
    bool has_read_prompt = !sequence->published_count &&
                           (size_t)sequence->computed_count >= generation->request.prompt_size;
    int first = sequence->published_count, count = sequence->computed_count / PAGE_TOKENS - first;
    if (!engine->remote || count <= 0 || finish == FINISH_ERROR || (!finish && !has_read_prompt) ||
        !generation_shares(generation))
        return;
    sequence->published_count += count;
    Publication *publication = engine->publication_count < MOST_PUBLICATIONS
                                   ? malloc(sizeof *publication + count * sizeof(PageName))
                                   : NULL;
    if (!publication) return;
    *publication = (Publication){.count = count * places_per_name(&engine->scheduler.cache)};
    memcpy(publication->names, &sequence->names[1 + first], count * sizeof(PageName));
    TAILQ_INSERT_TAIL(&engine->publications, publication, link);
    engine->publication_count++;
    if (!finish || !generation->request.waits_for_store) return;
    publication->waiter = generation;
    generation->publication = publication;
    generation->news.finish = FINISH_NONE;
}

void sharing_forget(Generation *generation) {
    if (generation->publication) generation->publication->waiter = NULL;
}

// Without the lock. A page that has left the pool meanwhile is passed over.
static bool publication_queue(Engine *engine, Publication *publication, ptrdiff_t *allowed_bytes) {
    const Cache *cache = &engine->scheduler.cache;
    int place_count = (int)places_per_name(cache);
    for (; publication->next < publication->count; publication->next++) {
        const PageName *name = &publication->names[publication->next / place_count];
        int place = (int)(publication->next % place_count);
        int group =
            place < cache->group_count ? place : FIRST_STATE_GROUP + place_count - 1 - place;
        int32_t page = pages_find(&cache->pool, name, group);
        if (page == NO_PAGE || sharing_has(engine, name, group)) continue;
        if (*allowed_bytes <= 0 || !remote_has_room(engine->remote)) return true;
        PageName key = name_in_store(&engine->root, name, group);
        *allowed_bytes -= (ptrdiff_t)engine->info.page_bytes;
        if (!remote_put(engine->remote, &key, engine->info.page_bytes, mover_copy_out,
                        &(PageSource){engine->device, page}))
            return false;
    }
    publication->mark = remote_stats(engine->remote).queued_count;
    return true;
}

static void publication_end(Engine *engine, Publication *publication) {
    Generation *waiter = publication->waiter;
    TAILQ_REMOVE(&engine->publications, publication, link);
    engine->publication_count--;
    free(publication);
    if (!waiter) return;
    waiter->publication = NULL;
    waiter->news.finish = waiter->progress.finish;
    if (waiter->request.notify) waiter->request.notify(waiter->request.context);
}

void sharing_work(Engine *engine) {
    uint64_t new_count = engine->stats.computed_token_count - engine->shared_token_count;
    engine->shared_token_count += new_count;
    if (new_count || engine->phase != ENGINE_DRAINING || !engine->publication_count)
        engine->parting_seconds = 0;
    if (!engine->publication_count) return;
    if (engine->phase == ENGINE_DRAINING && !engine->parting_seconds)
        engine->parting_seconds = clock_seconds() + PARTING_SECONDS;
    bool gives_up = engine->fault.kind || engine->closing || !remote_stats(engine->remote).is_up ||
                    (engine->parting_seconds && clock_seconds() > engine->parting_seconds);
    pthread_mutex_unlock(&engine->lock);
    ptrdiff_t allowed_bytes =
        (ptrdiff_t)(TURN_BYTES + new_count / PAGE_TOKENS * engine->scheduler.cache.group_count *
                                     engine->info.page_bytes);
    bool ok = true;
    Publication *publication, *next;
    TAILQ_FOREACH (publication, &engine->publications, link) {
        if (gives_up || publication->next == publication->count) continue;
        ok = publication_queue(engine, publication, &allowed_bytes);
        if (publication->next < publication->count) break;
    }
    uint64_t done_count = remote_stats(engine->remote).done_count;
    pthread_mutex_lock(&engine->lock);
    if (!ok) mover_note_fault(engine);
    for (publication = TAILQ_FIRST(&engine->publications); publication; publication = next) {
        next = TAILQ_NEXT(publication, link);
        if (!gives_up && (publication->next < publication->count || publication->mark > done_count))
            return;
        publication_end(engine, publication);
    }
}
