// The engine's thread: plan, run, hand out the samples. It holds the lock except while the device
// runs.
#include "base/common.h"
#include "engine/state.h"

static void loop_take_news(Engine *engine) {
    Generation *generation;
    while ((generation = TAILQ_FIRST(&engine->cancelled))) {
        TAILQ_REMOVE(&engine->cancelled, generation, link);
        scheduler_remove(&engine->scheduler, &generation->sequence);
        generation_free(generation);
    }
    while ((generation = TAILQ_FIRST(&engine->arrived))) {
        TAILQ_REMOVE(&engine->arrived, generation, link);
        generation->state = GENERATION_SCHEDULED;
        scheduler_add(&engine->scheduler, &generation->sequence);
    }
}

static void loop_update_stats(Engine *engine) {
    const Scheduler *scheduler = &engine->scheduler;
    EngineStats *stats = &engine->stats;
    stats->running_count = (size_t)scheduler->running_count;
    stats->waiting_count = (size_t)scheduler->waiting_count;
    stats->used_page_count = (size_t)scheduler->cache.pool.used_count;
    stats->cached_page_count = (size_t)scheduler->cache.pool.cached_count;
    stats->preemption_count = scheduler->preemption_count;
}

typedef struct {
    double start_seconds, end_seconds;
    bool failed;
    Error error;
} Step;

static void loop_deliver(Engine *engine, const Step *step, Generation *generation, const Run *run,
                         int first_output) {
    const Request *request = &generation->request;
    Progress *progress = &generation->progress;
    if (!progress->start_seconds) progress->start_seconds = step->start_seconds;
    progress->cached_count = (size_t)generation->sequence.cached_count;
    if (step->failed) {
        progress->finish = FINISH_ERROR;
        progress->error = step->error;
    }
    int first_position = run->position + run->row_count - run->output_count;
    for (int i = 0; i < run->output_count && !progress->finish; i++) {
        if (request->inspect_logits) {
            engine->device->functions->read(engine->device, engine->model.logits, first_output + i,
                                            engine->logits);
            request->inspect_logits(request->context, engine->logits);
        }
        generation_accept(generation, first_position + i,
                          &engine->scheduler.batch.samples[first_output + i], step->end_seconds);
    }
    if (progress->finish) {
        scheduler_remove(&engine->scheduler, &generation->sequence);
        generation->state = GENERATION_FINISHED;
    }
    if (request->notify && (run->output_count || progress->finish))
        request->notify(request->context);
}

static void loop_step(Engine *engine) {
    Scheduler *scheduler = &engine->scheduler;
    Batch *batch = &scheduler->batch;
    Profile *profile = engine->profile;
    Step step = {.start_seconds = clock_seconds()};

    pthread_mutex_unlock(&engine->lock);
    step.failed = !engine->device->functions->run(engine->device, batch, profile, &step.error);
    if (!step.failed) scheduler_commit(scheduler);
    step.end_seconds = clock_seconds();
    pthread_mutex_lock(&engine->lock);

    engine->stats.step_count++;
    engine->stats.computed_token_count += (uint64_t)batch->row_count;
    for (int i = 0, first_output = 0; i < batch->run_count;
         first_output += batch->runs[i++].output_count) {
        Generation *generation = (Generation *)scheduler->planned[i];
        if (!generation->released)
            loop_deliver(engine, &step, generation, &batch->runs[i], first_output);
    }
}

void *loop_thread(void *argument) {
    Engine *engine = argument;
    pthread_setname_np(pthread_self(), "pagoda-engine");
    pthread_mutex_lock(&engine->lock);
    for (;;) {
        loop_take_news(engine);
        scheduler_plan(&engine->scheduler);
        loop_update_stats(engine);
        if (engine->closing) break;
        if (engine->scheduler.batch.row_count) {
            loop_step(engine);
        } else {
            pthread_cond_wait(&engine->wake, &engine->lock);
        }
    }
    pthread_mutex_unlock(&engine->lock);
    return NULL;
}
