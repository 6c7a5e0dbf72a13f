// All slots of the server, one for each distinct model of the catalog, with the memory and the KV
// store that they share. For the loop's thread.
#pragma once

#include "server/slots/eviction.h"
#include "server/slots/rescan.h"

// Of free memory, this share is left for tokenizers, requests and the rest of the machine.
enum { SLOTS_HEADROOM_SHARE = 16 };

typedef struct Slots {
    SlotHome home;
    Rescan rescan;
    uv_timer_t idle_deadline;
    Catalog *catalog;                   // retained
    Slot **entry_slots;                 // for each of its entries
    SlotList list;                      // which also has the retired ones that are still in use
    uint64_t memory_bytes, spare_bytes; // of the host's: for models; and for pages
    uint64_t card_limit_bytes;          // for the models on each card, or 0
    int parallel;                       // the most requests that run at once, in all
    int64_t created;                    // Unix time
    EngineStats past_stats;             // of the slots that are gone
    bool saves_pages, is_stopping;
    bool is_finishing; // the server drains or stops, so rescans change nothing
} Slots;

// Call slots_stop, run the loop dry, and call slots_close, also if this fails.
bool slots_open(Slots *slots, uv_loop_t *loop, Catalog *catalog, Error *error);
// A model whose settings are the same stays as it is; others finish their requests and close. After
// a failure nothing has changed.
bool slots_use_catalog(Slots *slots, Catalog *catalog, Error *error);
// Takes in the models that were added or removed, before it returns.
bool slots_rescan(Slots *slots, Error *error);
// The same, after a pull of `name`. It is served whatever the server was started with.
bool slots_serve_pulled(Slots *slots, const char *name, Error *error);

// Tells each slot what the others claim of each place, for when it next opens.
void slots_share_places(Slots *slots);
int slots_most_awake(const Slots *slots);

// Wakes the models that hold requests from before a sleep.
void slots_finish_requests(Slots *slots);
// Closes every slot once its users have left, saving its pages if they outlast the process.
void slots_stop(Slots *slots);
// Waits for the disk; closing the loop's handles is left to the caller. False if a download or a
// load runs on, which cannot be interrupted.
bool slots_close(Slots *slots);

// The fault of any model's device that has not been put right, or NULL.
const Error *slots_find_fault(Slots *slots);
// Whether every model has failed to load. They are then tried again now and then, since a gateway
// that has been told so sends no request that would. Never for a server of whatever is downloaded.
bool slots_retry_if_all_failed(Slots *slots);
// Of all slots together.
EngineStats slots_stats(const Slots *slots);

// The most requests, and the most choices of theirs, that may run or wait.
static inline size_t slots_queue_limit(const Slots *slots) {
    return (size_t)slots->parallel + (size_t)slots->catalog->settings.max_queue;
}

static inline Slot *slots_slot_of(const Slots *slots, const CatalogEntry *entry) {
    return slots->entry_slots[entry - slots->catalog->entries];
}
