// One engine's use of the tiers below its pool: the store, and the remote that replicas share.
//
// Pages come back on a thread of the tiers' own, the mover, beside the steps. It also asks the
// remote about new prompts, for all arrivals at once. A page that a step is about to overwrite is
// copied out just before it. The engine's thread makes all calls, apart from those that say
// otherwise.
//
// The functions that copy pages return false if the device has faulted.
#pragma once

#include <pthread.h>

#include "base/buffer.h"
#include "engine/kv/remote.h"
#include "engine/kv/sequence.h"
#include "engine/kv/store.h"

// Set the first five, and zero the rest.
typedef struct {
    Store *store;   // or NULL, and then nothing leaves the pool
    Remote *remote; // or NULL
    size_t page_bytes;
    void (*on_news)(void *context); // called on the mover, when tiers_poll has news
    void *context;

    // Any thread sets these while the engine sleeps.
    Device *device;
    PageName root;

    void *transit; // one page, for the mover
    pthread_t mover;
    bool has_mover;
    pthread_mutex_t lock; // for what follows
    pthread_cond_t wanted;
    Fetch *fetch; // that the mover has been lent
    bool has_fetched, has_faulted, closing;
    Buffer questions; // keys, for the next round of asking the remote
    uint64_t asked_round, answered_round;
} Tiers;

// On any thread. Has `cache` look into the tiers. Stop them even if this fails.
bool tiers_start(Tiers *tiers, Cache *cache, Error *error);
void tiers_stop(Tiers *tiers);

// Gives the store the pages that the pool lists as evicted.
bool tiers_save_evicted(Tiers *tiers, const PagePool *pool, bool may_wait);
// Whether the pool has cached pages that tiers_write_behind has yet to see.
bool tiers_has_unsaved(const Tiers *tiers, PagePool *pool);
// Queues a few of those for the disk, as far as the store has room.
bool tiers_write_behind(Tiers *tiers, PagePool *pool);

// Has the remote asked about a sequence's prompt, and sets its `due_round`. With `is_sibling`, an
// earlier sequence has asked for it.
void tiers_ask(Tiers *tiers, const Cache *cache, Sequence *sequence, bool is_sibling);
// Whether the remote is known to have a page.
bool tiers_remote_has(const Tiers *tiers, const PageName *name, int group);
// Queues a page of the pool for the remote.
bool tiers_publish(const Tiers *tiers, const PageRecord *record);

// Lends a fetch to the mover, unless it is empty or lent already.
void tiers_start_fetch(Tiers *tiers, Fetch *fetch);
// Finishes the fetch if the mover is done with it, and tells the last round that was answered.
bool tiers_poll(Tiers *tiers, Cache *cache, uint64_t *answered_round);
