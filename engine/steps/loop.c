#include "engine/steps/loop.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>

#include "engine/hearing/listener.h"
#include "engine/kv/publisher.h"
#include "engine/pictures/feeder.h"
#include "engine/steps/drafts.h"
#include "engine/steps/pacer.h"
#include "engine/steps/precomputer.h"
#include "engine/steps/runner.h"

// Nothing tells the loop when the remote or the disk has written a page.
#define WRITING_POLL_SECONDS 0.002
// After so long without a step, the pool's pages are written to the disk.
#define IDLE_SECONDS 1.0
// With so many rows for each weight that it reads, a CPU keeps most of its speed.
enum { EFFICIENT_ROWS = 48 };

struct Loop {
    const ServedModel *served;
    Inbox *inbox;
    LoopCommands commands; // as of the start of this round
    Delivery delivery;     // the next
    Scheduler scheduler;
    Runner runner;
    Pacer pacer;
    Drafts drafts;
    Tiers tiers;
    Publisher publisher;
    Feeder feeder;
    Listener listener;
    Precomputer precomputer;
    SequenceList parked; // until their pictures can be named
    size_t parked_count;
    bool has_encoded; // since the last step
    float *logits;    // one row, for inspect_logits
    pthread_t thread;
    bool has_thread;
};

// ---- Faults ----

static void loop_note_fault(Loop *loop, const Error *error) {
    inbox_note_fault(loop->inbox, error);
    inbox_fault(loop->inbox, &loop->commands.fault);
}

static void loop_check_copy(Loop *loop, bool ok) {
    if (ok) return;
    Error error;
    error_set(&error, ERROR_DEVICE, "%s failed while a KV page was copied",
              loop->served->info->device);
    loop_note_fault(loop, &error);
}

static void loop_save_evicted(Loop *loop, bool may_wait) {
    if (loop->commands.fault.kind) return;
    loop_check_copy(loop, tiers_save_evicted(&loop->tiers, &loop->scheduler.cache.pool, may_wait));
}

// ---- Handing out ----

static bool loop_shares(const Loop *loop, const Generation *generation) {
    return !generation->request.wants_readout && !generation->request.skips_cache &&
           remote_stats(loop->tiers.remote).is_up;
}

// Pages are published when the prompt is computed, and again when the answer is.
static void loop_publish(Loop *loop, Generation *generation) {
    Sequence *sequence = &generation->sequence;
    FinishReason finish = generation->progress.finish;
    bool has_read_prompt = !sequence->published_count &&
                           (size_t)sequence->computed_count >= generation->request.prompt_size;
    if (finish == FINISH_ERROR || (!finish && !has_read_prompt) || !loop_shares(loop, generation))
        return;
    generation->awaits_publication =
        publisher_add(&loop->publisher, sequence,
                      finish && generation->request.waits_for_store ? generation : NULL);
}

static void loop_unschedule(Loop *loop, Generation *generation) {
    if (generation->is_scheduled) scheduler_remove(&loop->scheduler, &generation->sequence);
    if (generation->is_parked) TAILQ_REMOVE(&loop->parked, &generation->sequence, link);
    loop->parked_count -= generation->is_parked;
    generation->is_scheduled = generation->is_parked = false;
}

// Has its progress go out with the next delivery. One that has finished leaves the scheduler, and
// so does one whose caller has fallen behind.
static void loop_report(Loop *loop, Generation *generation) {
    size_t limit_bytes = generation->request.unread_limit_bytes;
    if (generation->is_scheduled) loop_publish(loop, generation);
    if (generation->progress.finish || (limit_bytes && generation->unread_bytes > limit_bytes)) {
        loop_unschedule(loop, generation);
        generation->wants_notice = true;
    }
    generation_measure(generation);
    if (!generation->is_outgoing)
        STAILQ_INSERT_TAIL(&loop->delivery.generations, generation, passed);
    generation->is_outgoing = true;
}

static void loop_end_publication(void *loop, void *waiter) {
    Generation *generation = waiter;
    generation->awaits_publication = false;
    loop_report(loop, generation);
}

static void loop_deliver(Loop *loop) {
    Scheduler *scheduler = &loop->scheduler;
    EngineStats *stats = &loop->delivery.stats;
    stats->running_count = (size_t)scheduler->running_count;
    stats->waiting_count = (size_t)scheduler->waiting_count + loop->parked_count;
    stats->forecast_count = loop->precomputer.forecasts.count;
    stats->used_page_count = (size_t)scheduler->cache.pool.used_count;
    stats->shared_page_count = (size_t)scheduler->cache.pool.shared_count;
    stats->cached_page_count = (size_t)scheduler->cache.pool.cached_count;
    stats->preemption_count = scheduler->preemption_count;
    stats->encoded_view_count = loop->feeder.view_count;
    stats->encoded_sound_count = loop->listener.encoded_count;
    scheduler->preemption_count = loop->feeder.view_count = loop->listener.encoded_count = 0;
    loop->delivery.turn_step_count += loop->feeder.turn_step_count;
    loop->feeder.turn_step_count = 0;
    inbox_deliver(loop->inbox, &loop->delivery);
}

// For those that have failed outside a step. One that ends may bring a sibling into the list.
static void loop_report_failed(Loop *loop, uint64_t abort_below) {
    Sequence *spared = NULL, *next;
    while ((next = spared ? TAILQ_NEXT(spared, link) : TAILQ_FIRST(&loop->scheduler.sequences))) {
        Generation *generation = (Generation *)next;
        if (generation->number < abort_below)
            generation_fail(generation, &loop->commands.abort_error);
        if (generation->progress.finish) {
            loop_report(loop, generation);
        } else {
            spared = next;
        }
    }
}

// ---- Steps ----

static bool loop_submit(Loop *loop, Step *step, Error *error) {
    if (loop->commands.fault.kind) {
        *error = loop->commands.fault;
        return false;
    }
    if ((step == loop->scheduler.ahead || drafts_guess(&loop->drafts, &loop->scheduler, error)) &&
        runner_submit(&loop->runner, step, loop->commands.profile, error))
        return true;
    loop_note_fault(loop, error);
    return false;
}

// A run's last output gives no Sample if no token was wanted. Nor does the first of a sound, whose
// logits count all the same.
static void loop_show_logits(Loop *loop, Generation *generation, const Run *run, int first_output) {
    const Progress *progress = &generation->progress;
    Device *device = loop->runner.device;
    size_t sample_count =
        BUFFER_COUNT(&progress->prompt_samples, Sample) + BUFFER_COUNT(&progress->samples, Sample);
    for (int i = 0; i < (run->memory_count ? run->output_count : (int)sample_count); i++) {
        device->functions->read(device, loop->served->model->main->logits, first_output + i,
                                loop->logits);
        inbox_show_logits(generation, loop->logits);
    }
}

// Reports what the step has made, or else ends its requests with `error`.
static void loop_end_step(Loop *loop, const Error *error) {
    const Step *step = loop->scheduler.step;
    const Batch *batch = &step->batch;
    EngineStats *stats = &loop->delivery.stats;
    stats->step_count++;
    stats->run_count += (uint64_t)batch->run_count;
    stats->computed_token_count += (uint64_t)batch->row_count;
    loop->publisher.row_count += (uint64_t)batch->row_count;
    if (!step->catches_up) feeder_count_step(&loop->feeder);
    for (int i = 0, first_output = 0; i < batch->run_count;
         first_output += batch->runs[i++].output_count) {
        Generation *generation = step_generation(step, i);
        if (!generation) continue;
        stats->drafted_token_count += (uint64_t)run_draft_count(&batch->runs[i]);
        stats->draft_count += run_draft_count(&batch->runs[i]) > 0;
        stats->kept_draft_count += (uint64_t)generation->kept_draft_count;
        generation->kept_draft_count = 0;
        generation->wants_notice |=
            batch->runs[i].output_count || generation->request.report_prompt;
        if (error) {
            generation_fail(generation, error);
        } else if (generation->request.inspect_logits) {
            loop_show_logits(loop, generation, &batch->runs[i], first_output);
        }
        loop_report(loop, generation);
    }
    scheduler_advance(&loop->scheduler);
}

// Whether nothing wants the host between this step and the next.
static bool loop_may_look_ahead(Loop *loop) {
    const LoopCommands *commands = &loop->commands;
    const Step *step = loop->scheduler.step;
    if (!loop->runner.device->functions->wait ||
        (commands->profile && commands->profile->times_ops) || commands->pausing ||
        commands->fault.kind || inbox_has_changed(loop->inbox))
        return false;
    for (int i = 0; i < step->batch.run_count; i++) {
        Generation *generation = step_generation(step, i);
        if (generation &&
            (generation->request.inspect_logits || generation->request.wants_readout ||
             generation_draws_on_host(generation) ||
             steering_needs_next_token(&generation->steering)))
            return false;
    }
    return drafts_allow_look_ahead(&loop->drafts, &loop->scheduler);
}

// A step that cannot be submitted now is planned again in its turn.
static void loop_look_ahead(Loop *loop) {
    Scheduler *scheduler = &loop->scheduler;
    if (!loop_may_look_ahead(loop) || !scheduler_plan_ahead(scheduler)) return;
    loop_save_evicted(loop, false);
    Error error;
    if (loop_submit(loop, scheduler->ahead, &error)) {
        loop->delivery.stats.ahead_step_count++;
    } else {
        scheduler_drop_ahead(scheduler);
    }
}

static void loop_note_pace(Pacer *pacer, const Step *step, double seconds) {
    if (!step->stream_count) {
        pacer_note_lone(pacer, step->prompt_row_count, seconds);
    } else if (step->batch.row_count > step->stream_count + step->prompt_row_count) {
        pacer_note_other(pacer);
    } else if (step->prompt_row_count) {
        pacer_note_prompt(pacer, step->prompt_row_count, seconds);
    } else {
        pacer_note_plain(pacer, seconds);
    }
}

// For the step that is under way. It may leave the next one under way.
static void loop_finish_step(Loop *loop) {
    loop_look_ahead(loop);
    Error error;
    if (loop->commands.fault.kind) {
        loop_end_step(loop, &loop->commands.fault);
    } else if (runner_collect(&loop->runner, &loop->drafts.step_seconds, &error) &&
               drafts_follow(&loop->drafts, &loop->scheduler, &error)) {
        runner_commit(&loop->runner);
        loop_note_pace(&loop->pacer, loop->scheduler.step,
                       clock_seconds() - loop->runner.submit_seconds);
        loop_end_step(loop, NULL);
    } else {
        loop_note_fault(loop, &error);
        loop_end_step(loop, &error);
    }
}

// Each expert sees only a part of a step's rows, and each card one chunk at a time. Short steps
// serve nobody if there is only one place.
static int loop_lone_rows(const Loop *loop) {
    const EngineInfo *info = loop->served->info;
    const Mixture *mixture = &loop->served->model->config.mixture;
    int most = loop->scheduler.capacity.row_count;
    if (info->is_encoder || info->parallel == 1) return most;
    int least = EFFICIENT_ROWS * MAX(1, info->placement.chunk_count) *
                (mixture->count ? mixture->count / mixture->chosen_count : 1);
    return pacer_lone_rows(&loop->pacer, least, most);
}

// ---- Pictures and sounds ----

// True if a sequence has got further, or has failed.
static bool loop_serve_pictures(Loop *loop) {
    bool has_news = feeder_serve(&loop->feeder, &loop->scheduler.sequences);
    if (has_news) loop_report_failed(loop, 0);
    return has_news;
}

static int loop_stream_count(const Loop *loop) {
    int count = 0;
    FOR_RUNNING (sequence, &loop->scheduler.sequences) {
        count += sequence_pending_count(sequence) == 1 && !memory_is_awaited(&sequence->memory);
    }
    return count;
}

// Gives the encoder the time that prompts would get. While any can use that too, they take turns.
static void loop_encode(Loop *loop) {
    Feeder *feeder = &loop->feeder;
    bool yields = loop->has_encoded && scheduler_reads_prompt(&loop->scheduler);
    Generation *unheard = listener_next(&loop->scheduler.sequences);
    loop->has_encoded =
        !yields && !loop->commands.fault.kind && (unheard || feeder_has_views(feeder));
    if (!loop->has_encoded) return;
    int stream_count = loop_stream_count(loop);
    double seconds = unheard ? pacer_sound_seconds(&loop->pacer, stream_count)
                             : pacer_tower_seconds(&loop->pacer, stream_count > 0);
    Error error;
    if (unheard) { // its pieces do not count towards a turn, since a sleep may lose them
        if (!listener_encode(&loop->listener, unheard, &loop->scheduler.cache.pool, seconds,
                             &error))
            loop_note_fault(loop, &error);
        if (unheard->progress.finish) loop_report(loop, unheard);
        return;
    }
    if (!feeder_encode(feeder, seconds, &error)) loop_note_fault(loop, &error);
    feeder_count_step(feeder);
    loop_serve_pictures(loop);
}

static bool loop_may_listen(const Loop *loop) {
    return !loop->commands.fault.kind && listener_next(&loop->scheduler.sequences);
}

// Plans a step and runs it. False if there was nothing to do.
static bool loop_step(Loop *loop) {
    Scheduler *scheduler = &loop->scheduler;
    loop_serve_pictures(loop);
    loop_encode(loop);
    bool has_masks = drafts_find_masks(&loop->drafts, scheduler);
    if (has_masks) loop_report_failed(loop, 0);
    drafts_offer(&loop->drafts, scheduler);
    scheduler->prompt_rows = loop->has_encoded ? 0 : pacer_rows(&loop->pacer);
    scheduler->lone_prompt_rows = loop_lone_rows(loop);
    listener_make_room(&loop->listener, &scheduler->cache, scheduler->waiting_count);
    scheduler_plan(scheduler);
    loop_deliver(loop);
    loop_save_evicted(loop, false);
    tiers_start_fetch(&loop->tiers, &scheduler->fetch);
    if (!scheduler->step->batch.row_count)
        return loop_serve_pictures(loop) || has_masks || loop->has_encoded ||
               scheduler_has_paused(scheduler) || loop_may_listen(loop);
    Error error;
    if (loop_submit(loop, scheduler->step, &error)) {
        loop_finish_step(loop);
    } else {
        loop_end_step(loop, &error);
    }
    return true;
}

// ---- Forecasts ----

static bool loop_has_requests(const Loop *loop) {
    return !TAILQ_EMPTY(&loop->scheduler.sequences) || loop->parked_count;
}

// Runs a step of a forecast, or drops one. False if it is not their time.
static bool loop_precompute(Loop *loop) {
    Scheduler *scheduler = &loop->scheduler;
    if (loop_has_requests(loop) || scheduler->fetch.count ||
        precomputer_wait_seconds(&loop->precomputer) > 0)
        return false;
    if (!precomputer_plan(&loop->precomputer, scheduler)) return true;
    loop_save_evicted(loop, false);
    Batch *batch = &scheduler->step->batch;
    double start_seconds = clock_seconds();
    Error error = {0};
    bool ok = !loop->commands.fault.kind && device_run(loop->runner.device, batch, NULL, &error) &&
              draft_runner_follow(&loop->drafts.runner, true, &error);
    if (!ok) loop_note_fault(loop, &error);
    loop->delivery.stats.precomputed_token_count += ok ? (uint64_t)batch->row_count : 0;
    precomputer_finish(&loop->precomputer, scheduler, ok, clock_seconds() - start_seconds);
    return true;
}

// ---- Rounds ----

static void loop_schedule(Loop *loop, Generation *generation) {
    Sequence *sequence = &generation->sequence;
    bool is_new = !generation->has_started;
    if (is_new) generation_start(generation);
    if (is_new) listener_claim(&loop->listener, generation);
    if (is_new) precomputer_note_request(&loop->precomputer, sequence);
    Progress *progress = &generation->progress;
    generation->is_scheduled =
        !progress->finish && scheduler_add(&loop->scheduler, sequence, &progress->error);
    if (!generation->is_scheduled) {
        progress->finish = FINISH_ERROR;
        loop_report(loop, generation);
    } else if (is_new && loop->commands.phase != ENGINE_ASLEEP && loop_shares(loop, generation)) {
        tiers_ask(&loop->tiers, &loop->scheduler.cache, sequence, generation->request.choice > 0);
    }
}

static void loop_take(Loop *loop, Generation *generation) {
    generation->is_parked = generation->request.picture_count && !generation->has_started;
    if (!generation->is_parked) {
        loop_schedule(loop, generation);
        return;
    }
    TAILQ_INSERT_TAIL(&loop->parked, &generation->sequence, link);
    loop->parked_count++;
}

// Schedules the parked ones once the tower has been read. Ends them if it cannot be, or on an
// abort.
static void loop_tend_parked(Loop *loop) {
    const LoopCommands *commands = &loop->commands;
    Error error = {0};
    bool may_load = commands->phase == ENGINE_AWAKE ||
                    (commands->phase == ENGINE_DRAINING && !commands->pausing);
    const PageName *root =
        loop->parked_count && may_load ? feeder_find_root(&loop->feeder, &error) : NULL;
    for (Sequence *sequence = TAILQ_FIRST(&loop->parked), *next; sequence; sequence = next) {
        next = TAILQ_NEXT(sequence, link);
        Generation *generation = (Generation *)sequence;
        bool is_aborted = generation->number < commands->abort_below;
        if (is_aborted || error.kind) {
            generation_fail(generation, is_aborted ? &commands->abort_error : &error);
            loop_report(loop, generation);
        } else if (root) {
            loop_unschedule(loop, generation);
            generation_name_pictures(generation, root);
            loop_schedule(loop, generation);
        }
    }
}

static void loop_take_commands(Loop *loop) {
    GenerationQueue arrived = STAILQ_HEAD_INITIALIZER(arrived);
    GenerationQueue cancelled = STAILQ_HEAD_INITIALIZER(cancelled);
    ForecastList forecasts;
    forecasts_init(&forecasts);
    inbox_take_commands(loop->inbox, &loop->commands, &arrived, &cancelled, &forecasts);
    precomputer_take(&loop->precomputer, &forecasts, &loop->scheduler);
    if (loop->commands.phase != ENGINE_AWAKE) forecasts_clear(&loop->precomputer.forecasts);
    Generation *generation;
    STAILQ_FOREACH (generation, &cancelled, passed) {
        loop_unschedule(loop, generation);
        if (generation->awaits_publication) publisher_forget(&loop->publisher, generation);
    }
    while ((generation = STAILQ_FIRST(&arrived))) {
        STAILQ_REMOVE_HEAD(&arrived, passed);
        loop_take(loop, generation);
    }
    while ((generation = STAILQ_FIRST(&cancelled))) { // now that another try at its sound is known
        STAILQ_REMOVE_HEAD(&cancelled, passed);
        listener_release(&loop->listener, generation, &loop->scheduler.cache);
        generation_free(generation);
    }
    loop_tend_parked(loop);
    if (loop->commands.abort_below) loop_report_failed(loop, loop->commands.abort_below);
}

static void loop_tend_tiers(Loop *loop) {
    const LoopCommands *commands = &loop->commands;
    Scheduler *scheduler = &loop->scheduler;
    uint64_t round;
    loop_check_copy(loop, tiers_poll(&loop->tiers, &scheduler->cache, &round));
    scheduler_note_round(scheduler, round);
    PublishMode mode = commands->fault.kind || commands->closing ? PUBLISH_NOTHING
                       : commands->phase == ENGINE_DRAINING      ? PUBLISH_PARTING
                                                                 : PUBLISH_ALL;
    loop_check_copy(loop, publisher_work(&loop->publisher, mode, loop_end_publication, loop));
}

// Runs a step, or falls asleep. False if it has to wait.
static bool loop_work(Loop *loop) {
    Scheduler *scheduler = &loop->scheduler;
    const LoopCommands *commands = &loop->commands;
    if (commands->phase == ENGINE_ASLEEP) return false;
    if (scheduler->step->batch.row_count) {
        loop_finish_step(loop);
        return true;
    }
    if (commands->phase == ENGINE_AWAKE) return loop_step(loop) || loop_precompute(loop);
    if (!commands->pausing && loop_has_requests(loop)) return loop_step(loop);
    if (!feeder_vacate(&loop->feeder) || scheduler->fetch.count || loop->publisher.count)
        return false;
    scheduler_vacate(scheduler);
    listener_rest(&loop->listener);
    loop_save_evicted(loop, true);
    loop->delivery.is_asleep = true;
    return true;
}

// Waits for commands. Meanwhile it writes the pool's pages to the disk, so that a crash loses few.
static void loop_rest(Loop *loop) {
    PagePool *pool = &loop->scheduler.cache.pool;
    bool has_unsaved = loop->commands.phase == ENGINE_AWAKE && !loop->commands.fault.kind &&
                       tiers_has_unsaved(&loop->tiers, pool);
    double left_seconds = loop->runner.submit_seconds + IDLE_SECONDS - clock_seconds();
    if (has_unsaved && left_seconds <= 0)
        loop_check_copy(loop, tiers_write_behind(&loop->tiers, pool));
    double seconds = loop->publisher.count ? 0 : has_unsaved ? left_seconds : INFINITY;
    seconds = fmin(seconds, precomputer_wait_seconds(&loop->precomputer));
    inbox_wait(loop->inbox, isinf(seconds) ? 0 : MAX(seconds, WRITING_POLL_SECONDS));
}

static void *loop_thread(void *argument) {
    Loop *loop = argument;
    pthread_setname_np(pthread_self(), "pagoda-engine");
    for (;;) {
        loop_take_commands(loop);
        loop_tend_tiers(loop);
        if (loop->commands.closing) return NULL;
        precomputer_set_busy(&loop->precomputer,
                             loop->commands.phase != ENGINE_ASLEEP && loop_has_requests(loop));
        bool has_worked = loop_work(loop);
        loop_deliver(loop);
        if (!has_worked) loop_rest(loop);
    }
}

// ---- Starting and stopping ----

static void nudge_inbox(void *inbox) {
    inbox_nudge(inbox);
}

static bool loop_create(Loop *loop, const Capacity *capacity, Error *error) {
    const Model *model = loop->served->model;
    Scheduler *scheduler = &loop->scheduler;
    publisher_init(&loop->publisher, &loop->tiers, &scheduler->cache);
    listener_init(&loop->listener, model, &scheduler->capacity);
    loop->logits = calloc((size_t)model->main->vocabulary_size, sizeof(float));
    if (!loop->logits) return error_memory(error);
    if (!scheduler_create(scheduler, &model->main->program, capacity, loop->served->info->parallel,
                          error) ||
        !runner_create(&loop->runner, scheduler, loop->served, error) ||
        !draft_runner_create(&loop->drafts.runner, loop->served, scheduler, error) ||
        !tiers_start(&loop->tiers, &scheduler->cache, error) || !feeder_start(&loop->feeder, error))
        return false;
    // A learned drafter may pay in a crowd too, where rows are cheap.
    if (loop->served->info->drafter) scheduler->draft_rows = capacity->output_count;
    errno = pthread_create(&loop->thread, NULL, loop_thread, loop);
    loop->has_thread = !errno;
    return loop->has_thread || error_errno(error, "cannot start the engine's threads");
}

Loop *loop_start(ServedModel *served, const Capacity *capacity, Inbox *inbox, Encoder *encoder,
                 Store *store, Remote *remote, Error *error) {
    Loop *loop = malloc(sizeof *loop);
    if (!loop) {
        error_memory(error);
        return NULL;
    }
    *loop = (Loop){served, inbox, .delivery = {STAILQ_HEAD_INITIALIZER(loop->delivery.generations)},
                   .tiers = {store, remote, served->info->page_bytes, nudge_inbox, inbox},
                   .feeder = {encoder, {store, remote}, &served->decode_count, nudge_inbox, inbox}};
    TAILQ_INIT(&loop->parked);
    precomputer_init(&loop->precomputer);
    served->cache = &loop->scheduler.cache;
    if (loop_create(loop, capacity, error)) return loop;
    loop_stop(loop);
    return NULL;
}

void loop_stop(Loop *loop) {
    if (!loop) return;
    inbox_close(loop->inbox);
    if (loop->has_thread) pthread_join(loop->thread, NULL);
    precomputer_destroy(&loop->precomputer);
    feeder_stop(&loop->feeder);
    listener_rest(&loop->listener);
    tiers_stop(&loop->tiers);
    runner_destroy(&loop->runner);
    draft_runner_destroy(&loop->drafts.runner);
    scheduler_destroy(&loop->scheduler);
    free(loop->logits);
    free(loop);
}

void loop_attach(Loop *loop, Device *device, PageName root) {
    loop->runner.device = loop->drafts.runner.device = loop->tiers.device = device;
    loop->listener.pieces.device = device;
    loop->tiers.root = root;
}
