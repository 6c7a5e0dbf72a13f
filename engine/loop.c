// The engine's thread. Under the lock it takes requests in and hands news out; all that takes time,
// from grammars' masks to the device's step, happens without it.
//
// Where it can, it submits a step before it waits for the one before, so that a device which works
// by itself has something to do while the host hands out tokens.
#include "base/common.h"
#include "engine/state.h"

// Between two steps, masks may take as long as the last step did, and at least this long.
#define LEAST_MASK_SECONDS 0.0005

// NULL if it has ended since the step was planned.
static Generation *step_generation(const Step *step, int run) {
    return (Generation *)step->sequences[run];
}

// ---- Without the lock ----

// A row of a draft counts if the sampler has picked that very token, and nothing else was added.
static void loop_accept_draft(Generation *generation, const Run *run, const Sample *samples,
                              double seconds) {
    Sequence *sequence = &generation->sequence;
    int kept_count = 0;
    for (int position = run->position;; position++, kept_count++) {
        bool is_last = kept_count == run_draft_count(run);
        int32_t drafted = is_last ? -1 : sequence->tokens[position + 1]; // which is now overwritten
        generation_accept(generation, position, &samples[kept_count], seconds);
        if (generation->progress.finish || samples[kept_count].token != drafted ||
            sequence->token_count != position + 2)
            break;
        scheduler_keep_drafted(&generation->engine->scheduler, sequence);
    }
    drafter_judge(&generation->drafter, kept_count > 0);
    generation->kept_draft_count = kept_count;
}

static void loop_accept(Generation *generation, const Run *run, const Sample *samples,
                        double seconds) {
    Progress *progress = &generation->progress;
    int end = run->position + run->row_count;
    progress->cached_count = (size_t)generation->sequence.cached_count;
    progress->computed_count =
        MAX(progress->computed_count, MIN((size_t)end, generation->request.prompt_size));
    if (run_draft_count(run)) {
        loop_accept_draft(generation, run, samples, seconds);
        return;
    }
    for (int i = 0; i < run->output_count && !progress->finish; i++) {
        generation_accept(generation, end - run->output_count + i, &samples[i], seconds);
    }
}

static bool loop_steer(Engine *engine, Step *step, Error *error) {
    Batch *batch = &step->batch;
    size_t most = 1;
    for (int i = 0; i < batch->run_count; i++)
        most += step_generation(step, i)->steering.most_adjustments;
    buffer_truncate(&engine->adjustments, 0);
    Adjustment *room = buffer_extend(&engine->adjustments, most * sizeof *room);
    if (!room) {
        buffer_free(&engine->adjustments);
        return error_memory(error);
    }
    for (int i = 0; i < batch->run_count; room += batch->runs[i++].adjustment_count) {
        if (!batch->runs[i].output_count) continue;
        steering_apply(&step_generation(step, i)->steering, &batch->runs[i], room,
                       engine->token_places);
    }
    return true;
}

static bool loop_collect(Engine *engine, Error *error) {
    Step *step = engine->scheduler.step;
    Device *device = engine->device;
    if (device->functions->wait && !device->functions->wait(device, &step->batch, error))
        return false;
    scheduler_commit(&engine->scheduler);
    double end_seconds = clock_seconds();
    engine->step_seconds = end_seconds - engine->submit_seconds;
    const Sample *samples = step->batch.samples;
    for (int i = 0; i < step->batch.run_count; samples += step->batch.runs[i++].output_count) {
        Generation *generation = step_generation(step, i);
        if (generation) loop_accept(generation, &step->batch.runs[i], samples, end_seconds);
    }
    return true;
}

// ---- Under the lock ----

static void histogram_add(Histogram *histogram, double seconds) {
    int bucket = 0;
    while (bucket < HISTOGRAM_BUCKETS - 1 && seconds > HISTOGRAM_FIRST_SECONDS * (1 << bucket))
        bucket++;
    histogram->counts[bucket]++;
    histogram->sum_seconds += seconds;
}

// Counts what `progress` has beyond the `news` that were last handed out.
static void loop_count(EngineStats *stats, const Generation *generation) {
    const Progress *now = &generation->progress, *before = &generation->news;
    stats->prompt_token_count += now->computed_count - before->computed_count;
    stats->cached_token_count += now->cached_count - before->cached_count;
    stats->generated_token_count += now->generated_count - before->generated_count;
    if (now->generated_count == before->generated_count) return;
    if (before->generated_count) {
        histogram_add(&stats->token_gap, now->last_token_seconds - before->last_token_seconds);
    } else {
        histogram_add(&stats->first_token, now->first_token_seconds - generation->submit_seconds);
    }
    // The tokens of a draft come at once.
    stats->token_gap.counts[0] += now->generated_count - before->generated_count - 1;
}

static void loop_deliver(Engine *engine, Generation *generation, const Run *run, int first_output) {
    const Request *request = &generation->request;
    const Progress *progress = &generation->progress;
    // A run's last output gives no Sample if no token was wanted.
    size_t sample_count =
        BUFFER_COUNT(&progress->prompt_samples, Sample) + BUFFER_COUNT(&progress->samples, Sample);
    for (int i = 0; request->inspect_logits && i < (int)sample_count; i++) {
        engine->device->functions->read(engine->device, engine->model.logits, first_output + i,
                                        engine->logits);
        request->inspect_logits(request->context, engine->logits);
    }
    loop_count(&engine->stats, generation);
    progress_move(&generation->news, &generation->progress);
    if (generation->news.finish) {
        scheduler_remove(&engine->scheduler, &generation->sequence);
        generation->state = GENERATION_FINISHED;
    }
    bool has_news = run->output_count || generation->news.finish || request->report_prompt;
    if (request->notify && has_news) request->notify(request->context);
}

static bool loop_submit(Engine *engine, Step *step, Error *error) {
    if (engine->fault.kind) return error_set(error, ERROR_DEVICE, "%s", engine->fault.message);
    Profile *profile = engine->profile;
    pthread_mutex_unlock(&engine->lock);
    engine->submit_seconds = clock_seconds();
    for (int i = 0; i < step->batch.run_count; i++) {
        Progress *progress = &step_generation(step, i)->progress;
        if (!progress->start_seconds) progress->start_seconds = engine->submit_seconds;
    }
    bool ok = loop_steer(engine, step, error) &&
              engine->device->functions->submit(engine->device, &step->batch, profile, error);
    pthread_mutex_lock(&engine->lock);
    if (!ok) engine_note_fault(engine, error);
    return ok;
}

// Hands out what the step has made, or else ends its requests with `error`.
static void loop_end_step(Engine *engine, const Error *error) {
    const Step *step = engine->scheduler.step;
    const Batch *batch = &step->batch;
    engine->stats.step_count++;
    engine->stats.computed_token_count += (uint64_t)batch->row_count;
    for (int i = 0, first_output = 0; i < batch->run_count;
         first_output += batch->runs[i++].output_count) {
        Generation *generation = step_generation(step, i);
        if (!generation || generation->released) continue;
        engine->stats.drafted_token_count += (uint64_t)run_draft_count(&batch->runs[i]);
        engine->stats.kept_draft_count += (uint64_t)generation->kept_draft_count;
        generation->kept_draft_count = 0;
        if (error) {
            generation->progress.finish = FINISH_ERROR;
            generation->progress.error = *error;
        }
        loop_deliver(engine, generation, &batch->runs[i], first_output);
    }
    scheduler_advance(&engine->scheduler);
}

// How many tokens it would draft. What steers by the tokens so far cannot steer a draft's rows.
static int loop_draft_count(const Engine *engine, Generation *generation) {
    const Sequence *sequence = &generation->sequence;
    if (!engine->speculates || engine->scheduler.running_count >= DRAFT_STEP_ROWS ||
        steering_needs_next_token(&generation->steering) || !generation->progress.generated_count)
        return 0;
    int count = drafter_follow(&generation->drafter, sequence->tokens, sequence->token_count);
    return MAX(0, MIN(MIN(count, DRAFT_STEP_ROWS - 1),
                      sequence->token_capacity - sequence->token_count - 1));
}

static void loop_offer_drafts(Engine *engine) {
    Sequence *sequence;
    TAILQ_FOREACH (sequence, &engine->scheduler.sequences, link) {
        if (!sequence->running) return;
        Generation *generation = (Generation *)sequence;
        sequence->draft_count = loop_draft_count(engine, generation);
        drafter_write(&generation->drafter, sequence->tokens, sequence->draft_count);
    }
}

// Whether nothing wants the host between this step and the next.
static bool loop_may_look_ahead(const Engine *engine) {
    const Step *step = engine->scheduler.step;
    if (!engine->device->functions->wait || (engine->profile && engine->profile->times_ops) ||
        engine->arrived_count || engine->pausing || engine->abort_below || engine->closing)
        return false;
    for (int i = 0; i < step->batch.run_count; i++) {
        Generation *generation = step_generation(step, i);
        if (generation &&
            (generation->request.inspect_logits || loop_draft_count(engine, generation) ||
             steering_needs_next_token(&generation->steering)))
            return false;
    }
    return true;
}

// A step that cannot be submitted now is planned again in its turn.
static void loop_look_ahead(Engine *engine) {
    Scheduler *scheduler = &engine->scheduler;
    if (!loop_may_look_ahead(engine) || !scheduler_plan_ahead(scheduler)) return;
    mover_save_evicted(engine, false);
    Error error;
    if (loop_submit(engine, scheduler->ahead, &error)) {
        engine->stats.ahead_step_count++;
    } else {
        scheduler_drop_ahead(scheduler);
    }
}

// For the step that is under way. It may leave the next one under way.
static void loop_finish_step(Engine *engine) {
    loop_look_ahead(engine);
    if (engine->fault.kind) {
        loop_end_step(engine, &engine->fault);
        return;
    }
    Error error;
    pthread_mutex_unlock(&engine->lock);
    bool ok = loop_collect(engine, &error);
    pthread_mutex_lock(&engine->lock);
    if (!ok) engine_note_fault(engine, &error);
    loop_end_step(engine, ok ? NULL : &error);
}

static void loop_step(Engine *engine) {
    Error error;
    if (loop_submit(engine, engine->scheduler.step, &error)) {
        loop_finish_step(engine);
    } else {
        loop_end_step(engine, &error);
    }
}

// Returns how long it took.
static double loop_find_mask(Engine *engine, Generation *generation) {
    pthread_mutex_unlock(&engine->lock);
    double start_seconds = clock_seconds();
    bool ok = steering_find_mask(&generation->steering, &generation->progress.error);
    double seconds = clock_seconds() - start_seconds;
    pthread_mutex_lock(&engine->lock);
    generation->family->mask_seconds += seconds;
    generation->sequence.is_paused = !ok;
    if (!ok) generation->progress.finish = FINISH_ERROR;
    if (!ok && !generation->released) loop_deliver(engine, generation, &(Run){0}, 0);
    return seconds;
}

// Each running sequence earns its family an equal part of the time for masks. A family that is a
// whole step's time in debt gets no mask, and its sequences sit steps out; so do all that come
// after twice that time. True if it worked on any.
static bool loop_find_masks(Engine *engine) {
    const Scheduler *scheduler = &engine->scheduler;
    double allowed_seconds = MAX(engine->step_seconds, LEAST_MASK_SECONDS), spent_seconds = 0;
    bool has_worked = false;
    for (Sequence *sequence = TAILQ_FIRST(&scheduler->sequences), *next; sequence;
         sequence = next) {
        next = TAILQ_NEXT(sequence, link);
        Generation *generation = (Generation *)sequence;
        double *debt_seconds = &generation->family->mask_seconds;
        if (sequence->running)
            *debt_seconds = MAX(0, *debt_seconds - allowed_seconds / scheduler->running_count);
        sequence->is_paused = steering_lacks_mask(&generation->steering);
        if (!sequence->is_paused || *debt_seconds >= allowed_seconds ||
            spent_seconds >= 2 * allowed_seconds)
            continue;
        spent_seconds += loop_find_mask(engine, generation);
        has_worked = true;
    }
    return has_worked;
}

static void loop_take_requests(Engine *engine) {
    Generation *generation;
    // No more than are here now, so that a flood of arrivals cannot hold the next step off.
    for (size_t left = engine->arrived_count;
         left-- && (generation = TAILQ_FIRST(&engine->arrived));) {
        TAILQ_REMOVE(&engine->arrived, generation, link);
        generation->state = GENERATION_SCHEDULED;
        scheduler_add(&engine->scheduler, &generation->sequence);
        pthread_mutex_unlock(&engine->lock);
        generation_start(generation);
        pthread_mutex_lock(&engine->lock);
        engine->arrived_count--;
        engine->stats.waiting_count++;
        if (generation->progress.finish && !generation->released)
            loop_deliver(engine, generation, &(Run){0}, 0);
    }
    while ((generation = TAILQ_FIRST(&engine->cancelled))) {
        TAILQ_REMOVE(&engine->cancelled, generation, link);
        scheduler_remove(&engine->scheduler, &generation->sequence);
        generation_free(generation);
    }
}

static void loop_update_stats(Engine *engine) {
    const Scheduler *scheduler = &engine->scheduler;
    EngineStats *stats = &engine->stats;
    stats->running_count = (size_t)scheduler->running_count;
    stats->waiting_count = (size_t)scheduler->waiting_count;
    stats->used_page_count = (size_t)scheduler->cache.pool.used_count;
    stats->shared_page_count = (size_t)scheduler->cache.pool.shared_count;
    stats->cached_page_count = (size_t)scheduler->cache.pool.cached_count;
    stats->preemption_count = scheduler->preemption_count;
}

static void loop_abort_requests(Engine *engine, uint64_t below) {
    Sequence *next = TAILQ_FIRST(&engine->scheduler.sequences);
    while (next) {
        Generation *generation = (Generation *)next;
        next = TAILQ_NEXT(next, link);
        if (generation->number >= below) continue;
        generation->progress.finish = FINISH_ERROR;
        generation->progress.error = engine->abort_error;
        loop_deliver(engine, generation, &(Run){0}, 0);
    }
    if (engine->abort_below == below) engine->abort_below = 0;
}

static void loop_fall_asleep(Engine *engine) {
    scheduler_vacate(&engine->scheduler);
    mover_save_evicted(engine, true);
    loop_update_stats(engine);
    engine->phase = ENGINE_ASLEEP;
    pthread_cond_signal(&engine->fell_asleep);
}

// Does the next piece of work, during which the lock may be free. False if there is none.
static bool loop_work(Engine *engine) {
    Scheduler *scheduler = &engine->scheduler;
    if (engine->phase == ENGINE_ASLEEP) return false;
    if (scheduler->step->batch.row_count) {
        loop_finish_step(engine);
        return true;
    }
    if (engine->fetch_state == FETCH_MOVED) {
        fetch_finish(&scheduler->fetch, &scheduler->cache);
        engine->fetch_state = FETCH_NONE;
    }
    bool is_idle = TAILQ_EMPTY(&scheduler->sequences) && !engine->arrived_count;
    if (engine->phase == ENGINE_DRAINING && (is_idle || engine->pausing)) {
        if (engine->fetch_state != FETCH_NONE) return false;
        loop_fall_asleep(engine);
        return true;
    }
    bool has_masks = loop_find_masks(engine);
    loop_offer_drafts(engine);
    scheduler_plan(scheduler);
    loop_update_stats(engine);
    bool has_evicted = scheduler->cache.pool.evicted_count > 0;
    bool has_rows = scheduler->step->batch.row_count > 0;
    mover_save_evicted(engine, false);
    if (scheduler->fetch.count && engine->fetch_state == FETCH_NONE) {
        engine->fetch_state = FETCH_MOVING;
        pthread_cond_signal(&engine->fetch_wanted);
    }
    if (has_rows) loop_step(engine);
    return has_masks || has_evicted || has_rows || scheduler_has_paused(scheduler);
}

void *loop_thread(void *argument) {
    Engine *engine = argument;
    pthread_setname_np(pthread_self(), "pagoda-engine");
    pthread_mutex_lock(&engine->lock);
    for (;;) {
        uint64_t abort_below = engine->abort_below; // these have all arrived by now
        loop_take_requests(engine);
        if (abort_below) loop_abort_requests(engine, abort_below);
        loop_update_stats(engine);
        if (engine->closing) break;
        if (!loop_work(engine) && !engine->arrived_count && !engine->abort_below)
            pthread_cond_wait(&engine->wake, &engine->lock);
    }
    pthread_mutex_unlock(&engine->lock);
    return NULL;
}
