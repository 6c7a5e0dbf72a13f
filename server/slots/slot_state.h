// The life of a slot, as one function: a state and an event give the next state and some actions.
//
//   UNLOADED --> OPENING --> ASLEEP --> WAKING --> AWAKE
//       ^           |  ^      | ^ ^        |         |
//       |   fails   |  +------+ | +--------+         v
//       +-----------+   check   |    fails        DRAINING
//       +------- unload --------+<-------------------+
//
// OPENING, WAKING and DRAINING each last as long as a job. Whoever wants a slot to reach a goal
// adds a Waiter. Nothing here reads a clock, calls an engine, logs or allocates: slot.c does that,
// and a seeded simulation stands in for it.
#pragma once

#include <sys/queue.h>

#include "engine/engine.h"

typedef enum {
    SLOT_UNLOADED,
    SLOT_OPENING, // downloads and reads the headers, or checks that the files are as they were
    SLOT_ASLEEP,  // takes requests, which wait in the engine
    SLOT_WAKING,
    SLOT_AWAKE,
    SLOT_DRAINING, // running requests finish or pause, and the pages move to the store
} SlotPhase;

typedef enum {
    GOAL_OPEN,
    GOAL_AWAKE,
    GOAL_ASLEEP,
    GOAL_UNLOADED,
    // Of a user that submits requests as it goes, so that the engine's load does not tell of it. It
    // is never granted: the user withdraws it when it is done, or an abort ends it.
    GOAL_FINISHED,
} Goal;
// What a sleep does with running requests: lets them finish, ends them, or resumes them at the
// wake.
typedef enum { MODE_WAIT, MODE_ABORT, MODE_KEEP } SleepMode;

// Waits for a slot to reach a goal, and belongs to whoever made it. A granted GOAL_OPEN makes them
// a user, until they leave.
typedef struct Waiter {
    Goal goal;
    SleepLevel level; // with GOAL_ASLEEP, like the next
    SleepMode mode;
    void (*on_end)(void *context, const Error *error); // NULL if it was granted
    void *context;

    // The slot's own.
    TAILQ_ENTRY(Waiter) link;
    uint64_t due_wake_count;
    struct Waiter *next_ended;
    const Error *error; // that it has ended with
} Waiter;

// What a slot's owner asks of it.
typedef struct {
    bool is_pinned;
    double idle_seconds;   // it sleeps after so long without users
    bool is_retired;       // it closes once it has no users
    bool skips_saving;     // and its pages are of no further use
    bool may_keep_weights; // host memory has room for a sleep at level 1
    bool must_finish;      // requests that a sleep has kept wake it
} SlotPolicy;

// What its engine has.
typedef struct {
    size_t held_count;  // requests that came during a sleep, and need a wake
    size_t begun_count; // the others that run or wait
    bool turn_is_over;
} SlotLoad;

typedef enum {
    FILES_UNCHECKED,
    FILES_CHECKED, // found unchanged, and it has had users ever since
    FILES_STALE,   // found changed
} SlotFiles;

typedef enum {
    TURN_OPEN,   // no other model waits for its room
    TURN_ENDING, // one does, so this drain pauses its requests when the turn is over
    TURN_OWED,   // it has, and they need another
} SlotTurn;

// Times are by the events' clock, and 0 is never.
typedef struct {
    SlotPhase phase;
    bool has_model;
    SleepLevel level; // that it sleeps at, or is on its way to or from
    bool was_asleep;  // while DRAINING: it only goes to a deeper level
    SlotFiles files;
    SlotTurn turn;
    SlotLoad load; // at the last event
    TAILQ_HEAD(, Waiter) waiters;
    int user_count;
    uint64_t wake_count;
    bool was_sent_to_sleep;    // by a waiter or a fault, and has not woken since
    Error error;               // why it last failed to open or wake; ERROR_NONE after a success
    Error fault;               // of its device, until it wakes again or is told to unload
    double keep_alive_seconds; // the last request's, in place of `idle_seconds`; or NAN
    double used_seconds;
    double wanted_seconds; // since when it has needed a wake, which eviction.h decides on
    double failed_seconds; // when it last failed, unless it has woken or been unloaded since
} SlotState;

typedef enum {
    // From its users.
    SLOT_WAITER_ADDED, // `waiter`, which no earlier event than SLOT_UPDATED ends
    SLOT_WITHDRAWN,    // `waiter`
    SLOT_SUBMITTED,    // a request to the engine, with its `keep_alive_seconds`
    SLOT_LEFT,
    // From its model.
    SLOT_JOB_ENDED, // with an `error` or not, `is_new` if it opened the files anew, and the `level`
    SLOT_FAULTED,   // `error`
    // From its owner.
    SLOT_UPDATED,   // grants what can be granted, and starts what is due, but for a wake
    SLOT_ADMITTED,  // there is room for the wake that it wants
    SLOT_REFUSED,   // there will be none: `error`
    SLOT_EVICTED,   // another needs its room
    SLOT_CLEARED,   // the same, because its card has faulted
    SLOT_DISMISSED, // all waiters end with `error`
} SlotEventKind;

typedef struct {
    SlotEventKind kind;
    Waiter *waiter;
    const Error *error;
    double keep_alive_seconds;
    bool is_new;
    SleepLevel level;

    // Every event has these.
    double now_seconds;
    SlotPolicy policy;
    SlotLoad load;
} SlotEvent;

typedef enum { PAUSE_NONE, PAUSE_BEGUN, PAUSE_ALL } SlotPause;

// To be done in this order.
typedef struct {
    bool closes, adopts; // frees the model; takes the one that the job has opened
    const Error *abort;  // ends the engine's requests with this
    SlotPause pause;
    bool starts_turn;
    bool starts_job;    // that of the new phase
    bool drops_weights; // a sleep at level 1 goes to level 2, for want of memory
    Waiter *ended;      // the first of those whose `on_end` is due
    bool updates;       // SLOT_UPDATED is to follow, later
} SlotActions;

// An unloaded slot. It must not move afterwards.
void slot_state_init(SlotState *state);
// Changes nothing but `state` and its waiters.
SlotActions slot_transition(SlotState *state, const SlotEvent *event);

// When the idle timer will put it to sleep, or INFINITY.
double slot_idle_deadline_seconds(const SlotState *state, const SlotPolicy *policy);

static inline bool slot_keeps_weights(const SlotState *state) {
    return state->phase == SLOT_ASLEEP && state->level == SLEEP_KEEP_WEIGHTS;
}
