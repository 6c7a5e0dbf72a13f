// A slot: one model, under one or more names, and the state that it is in.
//
//   UNLOADED --> OPENING --> ASLEEP --> WAKING --> AWAKE
//       ^           |  ^      | ^ ^        |         |
//       |   fails   |  +------+ | +--------+         v
//       +-----------+   check   |    fails        DRAINING
//       +------- unload --------+<-------------------+
//
// OPENING, WAKING and DRAINING each run on a thread of their own. Those who want something of a
// slot make a wish, and slot_update alone moves it on. Only the loop's thread may use any of this.
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>
#include <uv.h>

#include "config/catalog.h"
#include "server/slots/open_model.h"

typedef enum {
    SLOT_UNLOADED,
    SLOT_OPENING, // downloads and reads the headers, or checks that the files are as they were
    SLOT_ASLEEP,  // takes requests, which wait in the engine
    SLOT_WAKING,
    SLOT_AWAKE,
    SLOT_DRAINING, // running requests finish, and the pages move to the store
} SlotState;

typedef enum { GOAL_OPEN, GOAL_AWAKE, GOAL_ASLEEP, GOAL_UNLOADED } Goal;
// What a sleep does with running requests: lets them finish, ends them, or resumes them at the
// wake.
typedef enum { MODE_WAIT, MODE_ABORT, MODE_KEEP } SleepMode;

// It belongs to whoever made it. A granted GOAL_OPEN makes them a user, until slot_leave.
typedef struct Wish {
    Goal goal;
    SleepLevel level; // with GOAL_ASLEEP, like the next
    SleepMode mode;
    void (*on_end)(void *context, const Error *error); // NULL if it was granted
    void *context;
    uint64_t due_wake_count; // the slot's own
    TAILQ_ENTRY(Wish) link;
} Wish;

// What all slots share.
typedef struct {
    uv_async_t changed; // asks for slot_update, from any thread
    Workers *workers;
    Store *store;
    Remote *remote; // or NULL
} SlotHome;

typedef struct Slot {
    SlotHome *home;
    Catalog *catalog;          // retained, for `entry`
    const CatalogEntry *entry; // its first name, whose settings load it
    TAILQ_ENTRY(Slot) link;

    // The owner sets these.
    EngineOptions options;
    bool is_pinned, was_pinned; // by this catalog, and by the one before
    double idle_seconds;        // it sleeps after so long without users
    bool is_retired;            // it closes once it has no users
    bool skips_saving;          // and its pages are of no further use
    bool may_keep_weights;      // host memory has room for a sleep at level 1
    bool must_finish;           // requests that a sleep has kept wake it

    SlotState state;
    OpenModel *model; // NULL while unloaded
    EngineInfo info;  // of the model that it last opened, or zero
    SleepLevel level; // that it sleeps at, or is on its way to or from
    bool was_asleep;  // while DRAINING: it only goes to a deeper level
    Error error;      // why it last failed to open or wake; of kind ERROR_NONE after a success
    Error fault;      // of its device, until it wakes again or is told to unload
    bool is_spoiled;  // its card has faulted, and has yet to be cleared
    TAILQ_HEAD(, Wish) wishes;
    int user_count;
    bool was_sent_to_sleep;    // by a wish or a fault, and has not woken since
    bool is_checked;           // its files were found unchanged, and it has had users ever since
    bool is_stale;             // they were found changed
    double keep_alive_seconds; // the last request's, in place of `idle_seconds`; or NAN
    double used_seconds, wanted_seconds; // by clock_seconds; the second is 0 unless it is to wake
    uint64_t wake_count;
    uint64_t slept_step_count; // its steps before the last wake
    EngineStats past_stats;    // of the engines that it has closed

    // While there is a job, its thread has the rest to itself.
    struct {
        pthread_t thread;
        bool has_thread;
        atomic_bool is_done, is_downloading;
        Meter meter;
        EngineOptions options;
        OpenModel *opened;
        Error error;
        double seconds;
    } job;
} Slot;

Slot *slot_create(SlotHome *home, Catalog *catalog, const CatalogEntry *entry);
// It must be unloaded.
void slot_free(Slot *slot);

// `on_end` is called later, never from within this call.
void slot_wish(Slot *slot, Wish *wish);
void slot_withdraw(Slot *slot, Wish *wish);
void slot_dismiss_wishes(Slot *slot, const Error *error);
// A user has submitted a request to the engine. `keep_alive_seconds` may be NAN.
void slot_note_request(Slot *slot, double keep_alive_seconds);
// A user is about to end its reply, after which the slot must not still seem to be waking.
void slot_note_answer(Slot *slot);
void slot_leave(Slot *slot);

// Ends a job that is done, grants what can be granted, and starts what is due, but for a wake:
// that needs room, which is the owner's to find. `wanted_seconds` tells it.
void slot_update(Slot *slot);
void slot_wake(Slot *slot);
// Gives up on opening or waking it, and tells all who waited for that.
void slot_fail(Slot *slot, const Error *cause);
void slot_sleep(Slot *slot, SleepLevel level);

// Brings `fault` up to date: a client may hear of one before slot_update does.
void slot_note_fault(Slot *slot);

// When the idle timer will put it to sleep, or INFINITY.
double slot_bedtime_seconds(const Slot *slot);
// The engine's, with the counts of all earlier ones.
EngineStats slot_stats(const Slot *slot);
// Whether the engine has any but those that it holds back for the next wake.
bool slot_has_begun_requests(const Slot *slot);
// llama-server's word for the state.
const char *slot_status(const Slot *slot);
bool slot_is_sleeping(const Slot *slot);
