// What the engine's files share: engine.c loads a model, generation.c follows one request, and
// loop.c runs the steps.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "engine/engine.h"
#include "engine/model/model.h"
#include "engine/scheduler.h"
#include "engine/steering.h"
#include "engine/text/detokenizer.h"

typedef TAILQ_HEAD(GenerationList, Generation) GenerationList;

struct Engine {
    // Fixed once the engine is open.
    EngineInfo info;
    Vocabulary vocabulary;
    Model model;
    PageName root;
    bool no_prefix_cache;
    atomic_uint_fast64_t request_count;

    // The engine's thread alone uses these.
    Device *device;
    Scheduler scheduler;
    float *logits;         // one row, for inspect_logits
    int32_t *token_places; // for steering_apply

    pthread_t thread;
    bool thread_started;
    pthread_mutex_t
        lock; // for all that follows, and the same part of each Generation; free in a step
    pthread_cond_t wake;
    GenerationList arrived, cancelled;
    size_t arrived_count; // which `stats` leaves out
    Profile *profile;
    EngineStats stats;
    bool closing;
};

struct Generation {
    Sequence sequence; // first, so that the scheduler's pointer is the generation's
    Engine *engine;
    Request request; // without what it pointed to
    Buffer stop_tokens, spelled_tokens;
    double submit_seconds;
    Steering steering;
    Detokenizer detokenizer;
    Progress progress;

    // Under the engine's lock.
    enum { GENERATION_ARRIVED, GENERATION_SCHEDULED, GENERATION_FINISHED } state;
    bool released;
    Progress news;                // moved from `progress` after each step, and on to the caller
    TAILQ_ENTRY(Generation) link; // in `arrived` or `cancelled`
};

void *loop_thread(void *engine);

// On the engine's thread: before the first step, and with the sample for each wanted position.
// Either may set `progress.finish`.
void generation_start(Generation *generation);
void generation_accept(Generation *generation, int position, const Sample *sample, double seconds);
void generation_free(Generation *generation);

// Appends the buffers of `from`, empties them, and copies the rest.
void progress_move(Progress *to, Progress *from);
