// A slot: one model, under one or more names. slot_state.h decides what happens to it, and this
// carries that out: it runs the jobs, each on a thread of its own, and calls the engine and the
// waiters. Only the loop's thread may use any of this.
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>
#include <uv.h>

#include "config/catalog.h"
#include "server/hub/hub.h"
#include "server/slots/open_model.h"
#include "server/slots/slot_state.h"

// What all slots share.
typedef struct {
    uv_async_t changed; // asks for slot_update, from any thread
    Workers *workers;
    Store *store;
    Remote *remote; // or NULL
    int turn_steps;
} SlotHome;

typedef struct Slot {
    SlotHome *home;
    Catalog *catalog;          // retained, for `entry`
    const CatalogEntry *entry; // its first name, whose settings load it
    Catalog *older_catalog;    // from before a download, which `options` borrow from; or NULL
    TAILQ_ENTRY(Slot) link;

    // The owner sets these.
    EngineOptions options;
    SlotPolicy policy;
    // As a Request counts it: what /lora-adapters has set for the model's own names. Any thread may
    // read these two.
    atomic_int chosen_adapter;
    atomic_bool has_chosen_adapter;
    bool was_pinned;     // by the catalog before this one
    bool is_spoiled;     // its card has faulted, and has yet to be cleared
    bool has_downloaded; // which the owner's catalog does not know yet; the owner clears this

    SlotState state;
    OpenModel *model;          // NULL while unloaded
    EngineInfo info;           // of the model that it last opened, or zero
    uint64_t slept_step_count; // its steps before the last wake
    uint64_t abort_count;      // the times that it has ended all requests of its engine
    EngineStats past_stats;    // of the engines that it has closed
    Waiter retry;              // for slot_retry

    // While there is a job, its thread has the rest to itself.
    struct {
        pthread_t thread;
        bool has_thread;
        bool checks; // an opening keeps the model if its files are unchanged
        atomic_bool is_done, is_downloading;
        Meter meter;
        EngineOptions options;
        OpenModel *opened;
        Catalog *catalog; // to replace the slot's, or NULL
        Error error;
        double seconds;
    } job;
} Slot;

Slot *slot_create(SlotHome *home, Catalog *catalog, const CatalogEntry *entry);
// It must be unloaded.
void slot_free(Slot *slot);

// Reads the model of `entry`, on any thread. `fetched` is all zero unless the model is from the
// hub.
OpenModel *slot_open_model(const Slot *slot, const CatalogEntry *entry, const HubModel *fetched,
                           const EngineOptions *options, Error *error);

// `on_end` is called later, never from within this call.
void slot_add_waiter(Slot *slot, Waiter *waiter);
void slot_withdraw(Slot *slot, Waiter *waiter);
// A user has submitted a request to the engine. `keep_alive_seconds` may be NAN.
void slot_note_request(Slot *slot, double keep_alive_seconds);
// A user has taken the engine's news, which queues a stalled request again.
void slot_note_take(Slot *slot);
// A user is about to end its reply, after which the slot must not still seem to be waking.
void slot_note_answer(Slot *slot);
void slot_leave(Slot *slot);

// Ends a job that is done, and sends SLOT_UPDATED.
void slot_update(Slot *slot);
// Sends one of the owner's other events. `error` is NULL unless the event has one.
void slot_tell(Slot *slot, SlotEventKind kind, const Error *error);
// Tries to wake a slot that has failed, unless that was just now or somebody waits for it.
void slot_retry(Slot *slot);
// For one that is unloaded, and whose files have changed.
void slot_forget_failure(Slot *slot);

// Brings `fault` up to date: a client may hear of one before slot_update does.
void slot_note_fault(Slot *slot);

// The engine's, with the counts of all earlier ones.
EngineStats slot_stats(const Slot *slot);
// If `entry` is from before the slot downloaded a model of Ollama's, the one of that name in the
// slot's catalog, which has its parameters. Or else NULL.
const CatalogEntry *slot_downloaded_entry(const Slot *slot, const CatalogEntry *entry);
// llama-server's word for the state.
const char *slot_status(const Slot *slot);
bool slot_is_sleeping(const Slot *slot);
// Whether its model is for speech, also before it is opened.
bool slot_hears(const Slot *slot);
