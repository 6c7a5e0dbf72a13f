// What the engine's files share: engine.c loads a model and puts it to sleep, generation.c follows
// one request, loop.c runs the steps, guesses.c prepares their drafts and masks, mover.c moves
// pages, and sharing.c shares them with other replicas.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "engine/engine.h"
#include "engine/family.h"
#include "engine/model/model.h"
#include "engine/pacer.h"
#include "engine/scheduler.h"
#include "engine/speculation/drafter.h"
#include "engine/speculation/scout.h"
#include "engine/steering.h"
#include "engine/text/detokenizer.h"

typedef TAILQ_HEAD(GenerationList, Generation) GenerationList;
typedef struct Publication Publication;

struct Engine {
    // Fixed once the engine is open.
    EngineInfo info;
    Vocabulary vocabulary;
    Model model;
    const Checkpoint *checkpoint;
    Workers *workers;
    Store *store;   // or NULL
    Remote *remote; // or NULL
    Meter *meter;   // or NULL
    bool no_prefix_cache, speculates;
    void (*on_fault)(void *context);
    void (*on_turn_end)(void *context);
    void *context;
    atomic_uint_fast64_t request_count;

    // These change only while the engine sleeps. Without weights there is no device.
    Device *device;
    PageName root;

    void *transit; // one page, for the mover's thread
    // The engine's thread alone uses these, but lends the scheduler's fetch to the mover.
    Scheduler scheduler;
    float *logits;         // one row, for inspect_logits
    int32_t *token_places; // for steering_adjust
    Buffer steers;         // of all runs of a step, and then their adjustments
    Pacer pacer;
    TAILQ_HEAD(, Publication) publications;
    int publication_count;
    uint64_t shared_token_count; // how many had been computed at their last turn
    double parting_seconds;      // when a sleep gives up on them, or 0
    double submit_seconds;       // when the last step was submitted
    double step_seconds; // how long it took the device, unless another was submitted meanwhile

    pthread_t threads[2];
    size_t thread_count;
    // For all that follows, and the same part of each Generation. It is free during a step.
    pthread_mutex_t lock;
    pthread_cond_t wake, fetch_wanted, fell_asleep;
    enum { ENGINE_ASLEEP, ENGINE_AWAKE, ENGINE_DRAINING } phase;
    enum { FETCH_NONE, FETCH_MOVING, FETCH_MOVED } fetch_state;
    Buffer questions; // keys, for the next round of asking the remote
    uint64_t asked_round, answered_round;
    bool pausing;
    int turn_steps_left;
    bool turn_is_over;
    uint64_t submitted_count;
    uint64_t abort_below; // generations with lower numbers are to end with `abort_error`
    Error abort_error;
    Error fault; // of the device, which then gets no more work; it stays until a wake succeeds
    GenerationList held, arrived, cancelled;
    size_t arrived_count; // which `stats` leaves out
    Profile *profile;
    EngineStats stats;
    bool closing;
};

struct Generation {
    Sequence sequence; // first, so that the scheduler's pointer is the generation's
    Engine *engine;
    Family *family;
    Request request; // without what it pointed to
    double submit_seconds;
    Steering steering;
    Drafter drafter;      // if the engine speculates
    Scout scout;          // and if there is a grammar too
    int kept_draft_count; // of the step that is being handed out
    Detokenizer detokenizer;
    Progress progress;

    // Under the engine's lock.
    enum { GENERATION_HELD, GENERATION_ARRIVED, GENERATION_SCHEDULED, GENERATION_FINISHED } state;
    uint64_t number;
    bool released;
    Publication *publication;     // that its end waits for, or NULL
    Progress news;                // moved from `progress` after each step, and on to the caller
    TAILQ_ENTRY(Generation) link; // in `held`, `arrived` or `cancelled`
};

// Under the lock: if `error` is the device's first fault, ends all requests and starts a sleep.
void engine_note_fault(Engine *engine, const Error *error);

void *loop_thread(void *engine);
void *mover_thread(void *engine);

// For the engine's thread, under the lock.
// Hands out a generation's progress, with the logits of `run` from the step's `first_output` on.
void loop_deliver(Engine *engine, Generation *generation, const Run *run, int first_output);
// Gives sequences their masks and drafts for the next plan, and pauses those that lack a mask. The
// lock is free meanwhile. True if it worked on any mask.
bool guesses_prepare(Engine *engine);
// How many tokens it would draft from its context.
int guesses_count(Generation *generation);

// Gives the store the pages that the pool lists as evicted, unless the device has faulted. For the
// engine's thread, under the lock, which is free meanwhile.
void mover_save_evicted(Engine *engine, bool may_wait);
// For a store's `fill`, whose context is one of these.
typedef struct {
    Device *device;
    int32_t page;
} PageSource;
bool mover_copy_out(void *source, void *bytes);
// Under the lock, after a copy has failed.
void mover_note_fault(Engine *engine);
// The cache's `is_stored` and `keep_stored`.
void mover_keep_stored(void *engine, const PageName *name, int group);
bool mover_is_stored(void *engine, const PageName *name, int group);

// Whether the remote is known to have a page.
bool sharing_has(const Engine *engine, const PageName *name, int group);
// On the mover's thread: fills what the nearer tiers have not. False if the device has faulted.
bool sharing_fetch(const Engine *engine, Fetch *fetch);
// The others are called under the lock, and the first three on the engine's thread.
// For a generation that has arrived.
void sharing_ask(Engine *engine, Generation *generation);
// For one that has news. It may hold its end back.
void sharing_publish(Engine *engine, Generation *generation);
// Gets on with the publications. The lock is free meanwhile, as in the next.
void sharing_work(Engine *engine);
// On the mover's thread, when there are questions.
void sharing_answer(Engine *engine);
// For one that is released.
void sharing_forget(Generation *generation);

// On the engine's thread: before the first step, and with the sample for each wanted position.
// Either may set `progress.finish`.
void generation_start(Generation *generation);
void generation_accept(Generation *generation, int position, const Sample *sample, double seconds);
// In its place, for a request that wants a readout. No step may be under way.
void generation_read_out(Generation *generation, int output, double seconds);
void generation_free(Generation *generation);

// Appends the buffers of `from`, empties them, and copies the rest.
void progress_move(Progress *to, Progress *from);
