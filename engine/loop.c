// The engine's thread. Under the lock it takes requests in and hands news out; all that takes time,
// from grammars' masks to the device's step, happens without it.
//
// Where it can, it submits a step before it waits for the one before, so that a device which works
// by itself has something to do while the host hands out tokens.
#include "base/wait.h"
#include "engine/state.h"

// Nothing tells the engine when the remote has written a page.
#define PUBLISHING_POLL_SECONDS 0.002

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
    }
    scheduler_commit_draft(&generation->engine->scheduler, sequence, run, kept_count);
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
    if (generation->request.wants_readout && run->output_count)
        generation_read_out(generation,
                            (int)(samples - generation->engine->scheduler.step->batch.samples),
                            seconds);
    for (int i = 0; i < run->output_count && !progress->finish; i++) {
        generation_accept(generation, end - run->output_count + i, &samples[i], seconds);
    }
}

static int run_draw_count(const Run *run) {
    return run->output_count ? 1 + run_draft_count(run) : 0;
}

static bool loop_steer(Engine *engine, Step *step, Error *error) {
    Batch *batch = &step->batch;
    size_t steer_bytes = (1 + (size_t)batch->output_count) * sizeof(Steer), most = 0;
    for (int i = 0; i < batch->run_count; i++)
        most +=
            run_draw_count(&batch->runs[i]) * step_generation(step, i)->steering.most_adjustments;
    buffer_truncate(&engine->steers, 0);
    Steer *steer = buffer_extend(&engine->steers, steer_bytes + most * sizeof(Adjustment));
    if (!steer) {
        buffer_free(&engine->steers);
        return error_memory(error);
    }
    Adjustment *room = (Adjustment *)(engine->steers.data + steer_bytes);
    for (int i = 0; i < batch->run_count; i++) {
        Run *run = &batch->runs[i];
        const Generation *generation = step_generation(step, i);
        const Steering *steering = &generation->steering;
        run->steers = steer;
        for (int k = 0; k < run_draw_count(run); k++, room += steer++->adjustment_count) {
            *steer = steering_adjust(steering, run->tokens, run->token_count + k, room,
                                     engine->token_places);
            steer->allowed =
                k && steering->matcher ? scout_mask(&generation->scout, k - 1) : steering->allowed;
        }
    }
    return true;
}

static void loop_note_pace(Pacer *pacer, const Step *step, double seconds) {
    if (!step->stream_count ||
        step->batch.row_count > step->stream_count + step->prompt_row_count) {
        pacer_note_other(pacer, step->stream_count);
    } else if (step->prompt_row_count) {
        pacer_note_prompt(pacer, step->prompt_row_count, seconds);
    } else {
        pacer_note_plain(pacer, seconds);
    }
}

static bool loop_collect(Engine *engine, Error *error) {
    Step *step = engine->scheduler.step;
    Device *device = engine->device;
    if (device->functions->wait && !device->functions->wait(device, &step->batch, error))
        return false;
    scheduler_commit(&engine->scheduler);
    double end_seconds = clock_seconds();
    engine->step_seconds = end_seconds - engine->submit_seconds;
    loop_note_pace(&engine->pacer, step, engine->step_seconds);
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

void loop_deliver(Engine *engine, Generation *generation, const Run *run, int first_output) {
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
    bool has_ended = generation->news.finish;
    sharing_publish(engine, generation);
    if (has_ended) {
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
    if (engine->turn_steps_left && !--engine->turn_steps_left) {
        engine->turn_is_over = true;
        if (engine->on_turn_end) engine->on_turn_end(engine->context);
    }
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

// Whether nothing wants the host between this step and the next.
static bool loop_may_look_ahead(const Engine *engine) {
    const Step *step = engine->scheduler.step;
    if (!engine->device->functions->wait || (engine->profile && engine->profile->times_ops) ||
        engine->arrived_count || engine->pausing || engine->abort_below || engine->closing ||
        engine->answered_round != engine->scheduler.answered_round)
        return false;
    for (int i = 0; i < step->batch.run_count; i++) {
        Generation *generation = step_generation(step, i);
        if (generation &&
            (generation->request.inspect_logits || generation->request.wants_readout ||
             guesses_count(generation) || steering_needs_next_token(&generation->steering)))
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

static void loop_take_requests(Engine *engine) {
    Generation *generation;
    // No more than are here now, so that a flood of arrivals cannot hold the next step off.
    for (size_t left = engine->arrived_count;
         left-- && (generation = TAILQ_FIRST(&engine->arrived));) {
        TAILQ_REMOVE(&engine->arrived, generation, link);
        generation->state = GENERATION_SCHEDULED;
        scheduler_add(&engine->scheduler, &generation->sequence);
        sharing_ask(engine, generation);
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

// One that ends may bring a sibling into the list.
static void loop_abort_requests(Engine *engine, uint64_t below) {
    Sequence *spared = NULL, *next;
    while ((next = spared ? TAILQ_NEXT(spared, link) : TAILQ_FIRST(&engine->scheduler.sequences))) {
        Generation *generation = (Generation *)next;
        if (generation->number >= below) {
            spared = next;
            continue;
        }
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
    sharing_work(engine);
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
        if (engine->fetch_state != FETCH_NONE || engine->publication_count) return false;
        loop_fall_asleep(engine);
        return true;
    }
    bool has_masks = guesses_prepare(engine);
    scheduler->prompt_rows = pacer_rows(&engine->pacer);
    scheduler->answered_round = engine->answered_round;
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

// What may have been signalled while the lock was free.
static bool loop_has_news(const Engine *engine) {
    return engine->arrived_count || engine->abort_below || engine->closing ||
           !TAILQ_EMPTY(&engine->cancelled) || engine->fetch_state == FETCH_MOVED ||
           (engine->phase == ENGINE_AWAKE &&
            engine->answered_round != engine->scheduler.answered_round);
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
        if (loop_work(engine) || loop_has_news(engine)) continue;
        if (engine->publication_count) {
            clock_wait(&engine->wake, &engine->lock, PUBLISHING_POLL_SECONDS);
        } else {
            pthread_cond_wait(&engine->wake, &engine->lock);
        }
    }
    sharing_work(engine);
    pthread_mutex_unlock(&engine->lock);
    return NULL;
}
