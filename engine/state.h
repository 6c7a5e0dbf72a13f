// What the engine's files share: engine.c loads a model, generation.c follows one request, and
// loop.c runs the steps.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "engine/engine.h"
#include "engine/model/model.h"
#include "engine/scheduler.h"
#include "engine/text/detokenizer.h"

typedef TAILQ_HEAD(GenerationList, Generation) GenerationList;

struct Engine {
    // Fixed once the engine is open.
    EngineInfo info;
    const Tokenizer *tokenizer;
    Model model;
    PageName root;
    bool no_prefix_cache;
    atomic_uint_fast64_t request_count;

    // The engine's thread alone uses these.
    Device *device;
    Scheduler scheduler;
    float *logits; // one row, for inspect_logits

    pthread_t thread;
    bool thread_started;
    pthread_mutex_t
        lock; // for all that follows, and the same part of each Generation; free in a step
    pthread_cond_t wake;
    GenerationList arrived, cancelled;
    Profile *profile;
    EngineStats stats;
    bool closing;
};

struct Generation {
    Sequence sequence; // first, so that the scheduler's pointer is the generation's
    Engine *engine;
    Request request; // without what it pointed to
    Detokenizer detokenizer;

    // Under the engine's lock.
    enum { GENERATION_ARRIVED, GENERATION_SCHEDULED, GENERATION_FINISHED } state;
    bool released;
    Progress progress;
    TAILQ_ENTRY(Generation) link; // in `arrived` or `cancelled`
};

void *loop_thread(void *engine);

// Takes the sample for the sequence's position `position`, and may set `progress.finish`.
void generation_accept(Generation *generation, int position, const Sample *sample, double seconds);
void generation_free(Generation *generation);
