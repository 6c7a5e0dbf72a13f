#include "engine/generation/inbox.h"

#include "base/wait.h"

void inbox_init(Inbox *inbox, const EngineOptions *options) {
    *inbox = (Inbox){.on_fault = options->on_fault,
                     .on_turn_end = options->on_turn_end,
                     .context = options->context,
                     .lock = PTHREAD_MUTEX_INITIALIZER,
                     .changed = PTHREAD_COND_INITIALIZER,
                     .fell_asleep = PTHREAD_COND_INITIALIZER};
    for (size_t i = 0; i < COUNT_OF(inbox->lists); i++) TAILQ_INIT(&inbox->lists[i]);
    TAILQ_INIT(&inbox->cancelled);
    forecasts_init(&inbox->forecasts);
}

// ---- Under the lock ----

static void signal_change(Inbox *inbox) {
    inbox->has_changed = true;
    pthread_cond_signal(&inbox->changed);
}

// A generation that has finished is in no list.
static void set_state(Generation *generation, GenerationState state) {
    Inbox *inbox = generation->inbox;
    if (generation->state != GENERATION_FINISHED) {
        TAILQ_REMOVE(&inbox->lists[generation->state], generation, link);
        inbox->counts[generation->state]--;
    }
    generation->state = state;
    generation->is_running = false;
    if (state == GENERATION_FINISHED) return;
    TAILQ_INSERT_TAIL(&inbox->lists[state], generation, link);
    inbox->counts[state]++;
}

static void enqueue(Generation *generation) {
    Inbox *inbox = generation->inbox;
    double start_seconds = generation->request.work_start_seconds;
    bool is_let_in = inbox->commands.phase == ENGINE_AWAKE ||
                     (start_seconds && start_seconds < inbox->kept_seconds);
    set_state(generation, is_let_in ? GENERATION_ARRIVED : GENERATION_HELD);
    if (is_let_in) signal_change(inbox);
}

static void let_all_in(Inbox *inbox, GenerationState state) {
    while (inbox->counts[state]) set_state(TAILQ_FIRST(&inbox->lists[state]), GENERATION_ARRIVED);
    signal_change(inbox);
}

static void end_requests(Inbox *inbox, const Error *error) {
    inbox->commands.abort_below = inbox->submitted_count;
    inbox->commands.abort_error = *error;
    let_all_in(inbox, GENERATION_HELD);
    let_all_in(inbox, GENERATION_STALLED);
}

// ---- Requests ----

void inbox_submit(Inbox *inbox, Generation *generation) {
    generation->inbox = inbox;
    generation->state = GENERATION_FINISHED;
    pthread_mutex_lock(&inbox->lock);
    generation->number = inbox->submitted_count++;
    enqueue(generation);
    pthread_mutex_unlock(&inbox->lock);
}

void inbox_take_news(Generation *generation, Progress *progress) {
    pthread_mutex_lock(&generation->inbox->lock);
    progress_move(progress, &generation->news);
    generation->unread_bytes = 0;
    if (generation->state == GENERATION_STALLED) enqueue(generation);
    pthread_mutex_unlock(&generation->inbox->lock);
}

void inbox_release(Generation *generation) {
    Inbox *inbox = generation->inbox;
    pthread_mutex_lock(&inbox->lock);
    // The loop keeps a sound's pages until now.
    bool is_in_use = generation->state == GENERATION_TAKEN || generation->request.sound.spectrogram;
    generation->released = true;
    set_state(generation, GENERATION_FINISHED);
    if (is_in_use) {
        TAILQ_INSERT_TAIL(&inbox->cancelled, generation, link);
        signal_change(inbox);
    }
    pthread_mutex_unlock(&inbox->lock);
    if (!is_in_use) generation_free(generation);
}

void inbox_submit_forecast(Inbox *inbox, Forecast *forecast) {
    pthread_mutex_lock(&inbox->lock);
    forecasts_add(&inbox->forecasts, forecast);
    signal_change(inbox);
    pthread_mutex_unlock(&inbox->lock);
}

// ---- Commands ----

void inbox_wake(Inbox *inbox) {
    pthread_mutex_lock(&inbox->lock);
    inbox->commands.phase = ENGINE_AWAKE;
    inbox->commands.pausing = false;
    inbox->kept_seconds = 0;
    inbox->commands.fault.kind = ERROR_NONE;
    let_all_in(inbox, GENERATION_HELD);
    pthread_mutex_unlock(&inbox->lock);
}

bool inbox_sleep(Inbox *inbox) {
    pthread_mutex_lock(&inbox->lock);
    bool was_awake = inbox->commands.phase != ENGINE_ASLEEP;
    if (was_awake) inbox->commands.phase = ENGINE_DRAINING;
    signal_change(inbox);
    while (inbox->commands.phase != ENGINE_ASLEEP)
        pthread_cond_wait(&inbox->fell_asleep, &inbox->lock);
    pthread_mutex_unlock(&inbox->lock);
    return was_awake;
}

void inbox_pause(Inbox *inbox, bool with_held) {
    pthread_mutex_lock(&inbox->lock);
    inbox->commands.pausing = true;
    if (with_held) inbox->kept_seconds = clock_seconds();
    if (with_held) let_all_in(inbox, GENERATION_HELD);
    signal_change(inbox);
    pthread_mutex_unlock(&inbox->lock);
}

void inbox_abort(Inbox *inbox, const Error *error) {
    pthread_mutex_lock(&inbox->lock);
    end_requests(inbox, error);
    pthread_mutex_unlock(&inbox->lock);
}

void inbox_close(Inbox *inbox) {
    pthread_mutex_lock(&inbox->lock);
    inbox->commands.closing = true;
    signal_change(inbox);
    pthread_mutex_unlock(&inbox->lock);
}

void inbox_set_profile(Inbox *inbox, Profile *profile) {
    pthread_mutex_lock(&inbox->lock);
    inbox->commands.profile = profile;
    signal_change(inbox);
    pthread_mutex_unlock(&inbox->lock);
}

void inbox_start_turn(Inbox *inbox, int step_count) {
    pthread_mutex_lock(&inbox->lock);
    inbox->turn_steps_left = step_count;
    inbox->turn_is_over = false;
    pthread_mutex_unlock(&inbox->lock);
}

void inbox_note_fault(Inbox *inbox, const Error *error) {
    LoopCommands *commands = &inbox->commands;
    pthread_mutex_lock(&inbox->lock);
    if (error->kind == ERROR_DEVICE && !commands->fault.kind) {
        commands->fault = *error;
        end_requests(inbox, error);
        if (commands->phase == ENGINE_AWAKE) commands->phase = ENGINE_DRAINING;
        commands->pausing = true;
        if (inbox->on_fault) inbox->on_fault(inbox->context);
    }
    pthread_mutex_unlock(&inbox->lock);
}

void inbox_nudge(Inbox *inbox) {
    pthread_mutex_lock(&inbox->lock);
    signal_change(inbox);
    pthread_mutex_unlock(&inbox->lock);
}

// ---- Looking ----

bool inbox_turn_is_over(Inbox *inbox) {
    pthread_mutex_lock(&inbox->lock);
    bool is_over = inbox->turn_is_over;
    pthread_mutex_unlock(&inbox->lock);
    return is_over;
}

bool inbox_fault(Inbox *inbox, Error *fault) {
    pthread_mutex_lock(&inbox->lock);
    bool has_faulted = inbox->commands.fault.kind != ERROR_NONE;
    if (has_faulted) *fault = inbox->commands.fault;
    pthread_mutex_unlock(&inbox->lock);
    return has_faulted;
}

EngineStats inbox_stats(Inbox *inbox) {
    pthread_mutex_lock(&inbox->lock);
    EngineStats stats = inbox->stats;
    stats.held_count = inbox->counts[GENERATION_HELD];
    stats.forecast_count += inbox->forecasts.count;
    stats.stalled_count = inbox->counts[GENERATION_STALLED];
    stats.waiting_count += inbox->counts[GENERATION_ARRIVED] + stats.held_count;
    pthread_mutex_unlock(&inbox->lock);
    return stats;
}

static RequestSummary summarize(const Generation *generation) {
    const Progress *news = &generation->news;
    return (RequestSummary){generation->number,         generation->is_running,
                            generation->submit_seconds, generation->request.prompt_size,
                            news->cached_count,         news->computed_count,
                            news->generated_count,      generation->sequence.caller_id};
}

size_t inbox_list_requests(Inbox *inbox, RequestSummary *requests, size_t most) {
    static const GenerationState STATES[] = {GENERATION_TAKEN, GENERATION_TAKEN, GENERATION_ARRIVED,
                                             GENERATION_HELD, GENERATION_STALLED};
    size_t count = 0;
    pthread_mutex_lock(&inbox->lock);
    for (size_t pass = 0; pass < COUNT_OF(STATES); pass++) { // the first is for the running
        const Generation *generation = TAILQ_FIRST(&inbox->lists[STATES[pass]]);
        for (; generation && count < most; generation = TAILQ_NEXT(generation, link)) {
            if (generation->is_running == !pass) requests[count++] = summarize(generation);
        }
    }
    pthread_mutex_unlock(&inbox->lock);
    return count;
}

// ---- For the loop ----

void inbox_take_commands(Inbox *inbox, LoopCommands *commands, GenerationQueue *arrived,
                         GenerationQueue *cancelled, ForecastList *forecasts) {
    pthread_mutex_lock(&inbox->lock);
    *commands = inbox->commands;
    inbox->commands.abort_below = 0;
    inbox->has_changed = false;
    Generation *generation;
    while ((generation = TAILQ_FIRST(&inbox->lists[GENERATION_ARRIVED]))) {
        set_state(generation, GENERATION_TAKEN);
        STAILQ_INSERT_TAIL(arrived, generation, passed);
        inbox->stats.waiting_count++;
    }
    TAILQ_FOREACH (generation, &inbox->cancelled, link)
        STAILQ_INSERT_TAIL(cancelled, generation, passed);
    TAILQ_INIT(&inbox->cancelled);
    inbox->stats.forecast_count += inbox->forecasts.count;
    for (Forecast *forecast; (forecast = TAILQ_FIRST(&inbox->forecasts.items));)
        forecasts_add(forecasts, forecasts_take(&inbox->forecasts, forecast));
    pthread_mutex_unlock(&inbox->lock);
}

bool inbox_has_changed(Inbox *inbox) {
    pthread_mutex_lock(&inbox->lock);
    bool has_changed = inbox->has_changed;
    pthread_mutex_unlock(&inbox->lock);
    return has_changed;
}

void inbox_wait(Inbox *inbox, double seconds) {
    pthread_mutex_lock(&inbox->lock);
    if (!inbox->has_changed && seconds) {
        clock_wait(&inbox->changed, &inbox->lock, seconds);
    } else if (!inbox->has_changed) {
        pthread_cond_wait(&inbox->changed, &inbox->lock);
    }
    pthread_mutex_unlock(&inbox->lock);
}

// Counts what `progress` has beyond the `news` that were last handed out.
static void count_progress(EngineStats *stats, const Generation *generation) {
    const Progress *now = &generation->progress, *before = &generation->news;
    stats->prompt_token_count += now->computed_count - before->computed_count;
    stats->cached_token_count += now->cached_count - before->cached_count;
    stats->generated_token_count += now->generated_count - before->generated_count;
    stats->longest_count = MAX(stats->longest_count, now->computed_count + now->generated_count);
    if (now->first_token_seconds && !before->first_token_seconds)
        stats->prompt_seconds += now->first_token_seconds - now->start_seconds;
    if (now->generated_count == before->generated_count) return;
    if (before->generated_count) {
        histogram_add(&stats->token_gap, now->last_token_seconds - before->last_token_seconds);
    } else {
        histogram_add(&stats->first_token, now->first_token_seconds - generation->submit_seconds);
    }
    // The tokens of a draft come at once.
    stats->token_gap.counts[0] += now->generated_count - before->generated_count - 1;
}

static void deliver_progress(Inbox *inbox, Generation *generation) {
    count_progress(&inbox->stats, generation);
    Progress *news = &generation->news;
    progress_move(news, &generation->progress);
    generation->unread_bytes = progress_bytes(news);
    if (generation->awaits_publication) {
        news->finish = FINISH_NONE;
    } else if (!generation->is_scheduled) {
        bool is_aborted = generation->number < inbox->commands.abort_below;
        set_state(generation, news->finish ? GENERATION_FINISHED
                              : is_aborted ? GENERATION_ARRIVED
                                           : GENERATION_STALLED);
    }
    const Request *request = &generation->request;
    if (request->notify && (generation->wants_notice || news->finish))
        request->notify(request->context);
}

void inbox_deliver(Inbox *inbox, Delivery *delivery) {
    pthread_mutex_lock(&inbox->lock);
    engine_stats_add_counts(&delivery->stats, &inbox->stats);
    inbox->stats = delivery->stats;
    Generation *generation;
    STAILQ_FOREACH (generation, &delivery->generations, passed) {
        if (!generation->released) deliver_progress(inbox, generation);
        generation->is_outgoing = generation->wants_notice = false;
    }
    TAILQ_FOREACH (generation, &inbox->lists[GENERATION_TAKEN], link)
        generation->is_running = generation->sequence.running;
    if (inbox->turn_steps_left > 0 && (inbox->turn_steps_left -= delivery->turn_step_count) <= 0) {
        inbox->turn_is_over = true;
        if (inbox->on_turn_end) inbox->on_turn_end(inbox->context);
    }
    if (delivery->is_asleep) {
        inbox->commands.phase = ENGINE_ASLEEP;
        pthread_cond_signal(&inbox->fell_asleep);
    }
    pthread_mutex_unlock(&inbox->lock);
    *delivery = (Delivery){STAILQ_HEAD_INITIALIZER(delivery->generations)};
}

void inbox_show_logits(Generation *generation, const float *logits) {
    pthread_mutex_lock(&generation->inbox->lock);
    if (!generation->released)
        generation->request.inspect_logits(generation->request.context, logits);
    pthread_mutex_unlock(&generation->inbox->lock);
}
