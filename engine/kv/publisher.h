// Hands sequences' pages to the store that replicas share: a few between two steps, as its queue
// has room. For the engine's thread.
#pragma once

#include "engine/kv/tiers.h"

typedef struct Publication Publication;

typedef struct {
    const Tiers *tiers;
    const Cache *cache;
    TAILQ_HEAD(, Publication) publications;
    int count;
    uint64_t row_count;     // computed since its last turn; the loop adds to it
    double parting_seconds; // when a sleep gives up on the publications, or 0
} Publisher;

void publisher_init(Publisher *publisher, const Tiers *tiers, const Cache *cache);

// Adds the full pages that a sequence has computed since the last call for it. `waiter` may be
// NULL. False if there is nothing to wait for.
bool publisher_add(Publisher *publisher, Sequence *sequence, void *waiter);
void publisher_forget(Publisher *publisher, const void *waiter);

typedef enum {
    PUBLISH_ALL,
    PUBLISH_PARTING, // a sleep waits, so it gives up some seconds after the last step
    PUBLISH_NOTHING,
} PublishMode;

// Gets on with the publications, and calls `on_end` for the waiter of each that is over. False if
// the device has faulted.
bool publisher_work(Publisher *publisher, PublishMode mode,
                    void (*on_end)(void *context, void *waiter), void *context);
