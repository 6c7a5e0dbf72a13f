#include "engine/kv/publisher.h"

#include <stdlib.h>

#include "base/common.h"

enum {
    TURN_BYTES = 8 << 20, // copied between two steps, beyond as much as the last one has made
    PARTING_SECONDS = 5,  // how long a sleep waits for the publications
    MOST_PUBLICATIONS = 1024,
};

struct Publication {
    TAILQ_ENTRY(Publication) link;
    void *waiter;
    size_t next, count; // places: for each name, its groups and then the pages of a state
    uint64_t mark;      // once all are queued, it is done when the remote has done so many
    PageName names[];
};

void publisher_init(Publisher *publisher, const Tiers *tiers, const Cache *cache) {
    *publisher = (Publisher){tiers, cache, TAILQ_HEAD_INITIALIZER(publisher->publications)};
}

static size_t places_per_name(const Cache *cache) {
    return (size_t)cache->group_count + (size_t)cache->state_page_count;
}

bool publisher_add(Publisher *publisher, Sequence *sequence, void *waiter) {
    int first = sequence->published_count, count = sequence->computed_count / PAGE_TOKENS - first;
    if (count <= 0) return false;
    sequence->published_count += count;
    Publication *publication = publisher->count < MOST_PUBLICATIONS
                                   ? malloc(sizeof *publication + count * sizeof(PageName))
                                   : NULL;
    if (!publication) return false;
    *publication =
        (Publication){.waiter = waiter, .count = count * places_per_name(publisher->cache)};
    memcpy(publication->names, &sequence->names[1 + first], count * sizeof(PageName));
    TAILQ_INSERT_TAIL(&publisher->publications, publication, link);
    publisher->count++;
    return waiter != NULL;
}

void publisher_forget(Publisher *publisher, const void *waiter) {
    Publication *publication;
    TAILQ_FOREACH (publication, &publisher->publications, link) {
        if (publication->waiter == waiter) publication->waiter = NULL;
    }
}

// A page that has left the pool meanwhile is passed over.
static bool publisher_queue(const Publisher *publisher, Publication *publication,
                            ptrdiff_t *allowed_bytes) {
    const Cache *cache = publisher->cache;
    const Tiers *tiers = publisher->tiers;
    int place_count = (int)places_per_name(cache);
    for (; publication->next < publication->count; publication->next++) {
        const PageName *name = &publication->names[publication->next / place_count];
        int place = (int)(publication->next % place_count);
        int group =
            place < cache->group_count ? place : FIRST_STATE_GROUP + place_count - 1 - place;
        int32_t page = pages_find(&cache->pool, name, group);
        if (page == NO_PAGE || tiers_remote_has(tiers, name, group)) continue;
        if (*allowed_bytes <= 0 || !remote_has_room(tiers->remote)) return true;
        *allowed_bytes -= (ptrdiff_t)tiers->page_bytes;
        if (!tiers_publish(tiers, &(PageRecord){*name, group, page})) return false;
    }
    publication->mark = remote_stats(tiers->remote).queued_count;
    return true;
}

static bool publisher_queue_some(const Publisher *publisher, uint64_t row_count) {
    ptrdiff_t allowed_bytes =
        (ptrdiff_t)(TURN_BYTES + row_count / PAGE_TOKENS * publisher->cache->group_count *
                                     publisher->tiers->page_bytes);
    Publication *publication;
    TAILQ_FOREACH (publication, &publisher->publications, link) {
        if (publication->next == publication->count) continue;
        if (!publisher_queue(publisher, publication, &allowed_bytes)) return false;
        if (publication->next < publication->count) break;
    }
    return true;
}

bool publisher_work(Publisher *publisher, PublishMode mode,
                    void (*on_end)(void *context, void *waiter), void *context) {
    uint64_t row_count = publisher->row_count;
    publisher->row_count = 0;
    if (row_count || mode != PUBLISH_PARTING || !publisher->count) publisher->parting_seconds = 0;
    if (!publisher->count) return true;
    if (mode == PUBLISH_PARTING && !publisher->parting_seconds)
        publisher->parting_seconds = clock_seconds() + PARTING_SECONDS;
    Remote *remote = publisher->tiers->remote;
    bool gives_up = mode == PUBLISH_NOTHING || !remote_stats(remote).is_up ||
                    (publisher->parting_seconds && clock_seconds() > publisher->parting_seconds);
    bool ok = gives_up || publisher_queue_some(publisher, row_count);
    uint64_t done_count = remote_stats(remote).done_count;
    for (Publication *publication = TAILQ_FIRST(&publisher->publications), *next; publication;
         publication = next) {
        if (!gives_up && (publication->next < publication->count || publication->mark > done_count))
            break;
        next = TAILQ_NEXT(publication, link);
        TAILQ_REMOVE(&publisher->publications, publication, link);
        publisher->count--;
        if (publication->waiter) on_end(context, publication->waiter);
        free(publication);
    }
    return ok;
}
