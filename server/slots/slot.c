#include "server/slots/slot.h"

#include <math.h>
#include <stdlib.h>

#include "base/common.h"
#include "base/log.h"
#include "server/hub/hub.h"
#include "server/slots/plan.h"

Slot *slot_create(SlotHome *home, Catalog *catalog, const CatalogEntry *entry) {
    Slot *slot = malloc(sizeof *slot);
    if (!slot) return NULL;
    *slot = (Slot){home, catalog_retain(catalog), entry,
                   .wishes = TAILQ_HEAD_INITIALIZER(slot->wishes), .keep_alive_seconds = NAN};
    return slot;
}

void slot_free(Slot *slot) {
    catalog_release(slot->catalog);
    free(slot);
}

// ---- Jobs ----

static void job_open(Slot *slot) {
    const Settings *settings = &slot->entry->settings;
    Error *error = &slot->job.error;
    if (slot->model && checkpoint_check_unchanged(slot->model->checkpoint, error)) return;
    if (slot->model) log_info("%s: %s", slot->entry->name, error->message);
    Buffer fetched = {0};
    slot->job.is_downloading = !settings->model;
    bool ok =
        settings->model || hub_fetch(settings->hf_repo, false, &slot->job.meter, &fetched, error);
    slot->job.is_downloading = false;
    if (ok) {
        slot->job.opened =
            open_model_create(settings->model ? settings->model : fetched.data, settings,
                              slot->home->workers, &slot->job.options, error);
    }
    if (slot->job.opened) error->kind = ERROR_NONE;
    buffer_free(&fetched);
}

static void job_on_fault(void *home) {
    uv_async_send(&((SlotHome *)home)->changed);
}

static void *job_run(void *context) {
    Slot *slot = context;
    double start_seconds = clock_seconds();
    slot->job.error.kind = ERROR_NONE;
    if (slot->state == SLOT_OPENING) job_open(slot);
    if (slot->state == SLOT_WAKING) open_model_wake(slot->model, slot->level, &slot->job.error);
    if (slot->state == SLOT_DRAINING) open_model_sleep(slot->model, slot->level);
    slot->job.seconds = clock_seconds() - start_seconds;
    slot->job.is_done = true;
    uv_async_send(&slot->home->changed);
    return NULL;
}

// Without a thread the job holds the loop up, but the slot gets on.
static void slot_start_job(Slot *slot, SlotState state) {
    slot->state = state;
    slot->job.options = slot->options;
    slot->job.options.on_fault = job_on_fault;
    slot->job.options.context = slot->home;
    slot->job.options.meter = &slot->job.meter;
    meter_set(&slot->job.meter, 0, 0);
    slot->job.has_thread = !pthread_create(&slot->job.thread, NULL, job_run, slot);
    if (!slot->job.has_thread) job_run(slot);
}

void slot_wake(Slot *slot) {
    slot->wanted_seconds = 0;
    EngineStats stats = slot_stats(slot);
    slot->slept_step_count = stats.step_count;
    if (!stats.waiting_count) slot->keep_alive_seconds = NAN; // that request is over
    slot_start_job(slot, SLOT_WAKING);
}

void slot_sleep(Slot *slot, SleepLevel level) {
    if (level == SLEEP_KEEP_WEIGHTS && !slot->may_keep_weights) {
        log_warning("host memory has no room for the %.1f MiB of weights of %s",
                    mebibytes(slot->info.weight_bytes), slot->entry->name);
        level = SLEEP_FREE_WEIGHTS;
    }
    slot->level = level;
    slot->was_asleep = slot->state == SLOT_ASLEEP;
    slot_start_job(slot, SLOT_DRAINING);
}

// ---- Wishes ----

static const Error PUT_TO_SLEEP = {ERROR_UNAVAILABLE, "the model was put to sleep"};

// Of the wishes before `end`, or of all if that is NULL.
static bool slot_was_wished(const Slot *slot, Goal goal, const Wish *end) {
    for (const Wish *wish = TAILQ_FIRST(&slot->wishes); wish != end;
         wish = TAILQ_NEXT(wish, link)) {
        if (wish->goal == goal) return true;
    }
    return false;
}

static bool slot_is_sought(const Slot *slot) {
    return slot_was_wished(slot, GOAL_OPEN, NULL) || slot_was_wished(slot, GOAL_AWAKE, NULL);
}

void slot_wish(Slot *slot, Wish *wish) {
    bool is_order = wish->goal == GOAL_ASLEEP || wish->goal == GOAL_UNLOADED;
    if (is_order && wish->mode == MODE_WAIT && slot->state != SLOT_AWAKE &&
        (slot_stats(slot).held_count || slot_was_wished(slot, GOAL_OPEN, NULL)))
        wish->due_wake_count = slot->wake_count + 1;
    if (wish->mode == MODE_ABORT && slot->model) engine_abort(slot->model->engine, &PUT_TO_SLEEP);
    if (wish->mode == MODE_KEEP && slot->model) engine_pause(slot->model->engine, true);
    TAILQ_INSERT_TAIL(&slot->wishes, wish, link);
    uv_async_send(&slot->home->changed);
}

void slot_withdraw(Slot *slot, Wish *wish) {
    TAILQ_REMOVE(&slot->wishes, wish, link);
    uv_async_send(&slot->home->changed);
}

void slot_note_request(Slot *slot, double keep_alive_seconds) {
    slot->keep_alive_seconds = keep_alive_seconds;
    uv_async_send(&slot->home->changed);
}

void slot_leave(Slot *slot) {
    slot->user_count--;
    slot->used_seconds = clock_seconds();
    uv_async_send(&slot->home->changed);
}

// An order waits for the wake that earlier requests need, unless they have gone.
static bool slot_is_due(const Slot *slot, const Wish *order) {
    if (slot->wake_count >= order->due_wake_count) return true;
    return !slot_was_wished(slot, GOAL_OPEN, order) && !slot_stats(slot).held_count &&
           (!slot->user_count || slot_has_begun_requests(slot));
}

// A request is tokenized for the files that were opened, so they are looked at before it is let in.
static bool slot_is_open(const Slot *slot) {
    if (!slot->model || slot->state == SLOT_OPENING || slot->is_stale) return false;
    return slot->state != SLOT_ASLEEP || slot->level == SLEEP_KEEP_WEIGHTS || slot->is_checked ||
           slot->user_count;
}

static bool slot_grants(const Slot *slot, const Wish *wish) {
    switch (wish->goal) {
    case GOAL_OPEN: return slot_is_open(slot) && !slot_was_wished(slot, GOAL_UNLOADED, wish);
    case GOAL_AWAKE: return slot->state == SLOT_AWAKE;
    case GOAL_ASLEEP:
        return slot_is_due(slot, wish) &&
               (slot->state == SLOT_UNLOADED ||
                (slot->state == SLOT_OPENING && !slot_is_sought(slot)) ||
                (slot->state == SLOT_ASLEEP && slot->level >= wish->level));
    case GOAL_UNLOADED: return slot_is_due(slot, wish) && slot->state == SLOT_UNLOADED;
    }
    return false;
}

static void slot_end_wish(Slot *slot, Wish *wish, const Error *error) {
    TAILQ_REMOVE(&slot->wishes, wish, link);
    wish->on_end(wish->context, error);
}

static bool wish_is_aborted(const Wish *wish) {
    const Wish *later = wish;
    while (later && later->mode != MODE_ABORT) later = TAILQ_NEXT(later, link);
    return later != NULL;
}

static void slot_grant_wishes(Slot *slot) {
    bool may_abort = wish_is_aborted(TAILQ_FIRST(&slot->wishes));
    for (Wish *wish = TAILQ_FIRST(&slot->wishes), *next; wish; wish = next) {
        next = TAILQ_NEXT(wish, link);
        if (may_abort && wish->goal == GOAL_OPEN && wish_is_aborted(wish)) {
            slot_end_wish(slot, wish, &PUT_TO_SLEEP);
        } else if (slot_grants(slot, wish)) {
            slot->user_count += wish->goal == GOAL_OPEN;
            if (wish->goal == GOAL_UNLOADED) slot->fault.kind = ERROR_NONE;
            slot_end_wish(slot, wish, NULL);
        }
    }
}

void slot_fail(Slot *slot, const Error *cause) {
    slot->error = *cause;
    slot->wanted_seconds = 0;
    // The fault is not the request's.
    if (cause->kind != ERROR_UNAVAILABLE && cause->kind != ERROR_DEVICE)
        slot->error.kind = ERROR_SYSTEM;
    if (!slot->catalog->is_lone || slot->wake_count) {
        error_prefix(&slot->error, "cannot load %s", slot->entry->name);
        log_error("%s", slot->error.message);
    }
    if (slot->model) engine_abort(slot->model->engine, &slot->error);
    for (Wish *wish = TAILQ_FIRST(&slot->wishes), *next; wish; wish = next) {
        next = TAILQ_NEXT(wish, link);
        wish->due_wake_count = 0;
        if (wish->goal == GOAL_AWAKE || (wish->goal == GOAL_OPEN && !slot->model))
            slot_end_wish(slot, wish, &slot->error);
    }
}

void slot_dismiss_wishes(Slot *slot, const Error *error) {
    for (Wish *wish; (wish = TAILQ_FIRST(&slot->wishes));) slot_end_wish(slot, wish, error);
}

// ---- Moving on ----

static void slot_close(Slot *slot) {
    EngineStats stats = slot_stats(slot);
    slot->past_stats = (EngineStats){0};
    engine_stats_add_counts(&slot->past_stats, &stats);
    open_model_free(slot->model);
    slot->model = NULL;
    slot->state = SLOT_UNLOADED;
    slot->is_stale = false;
}

static void slot_log_plan(const Slot *slot) {
    Buffer plan = {0};
    plan_write(slot->entry->name, &slot->info, &plan);
    for (Text rest = buffer_text(&plan); rest.size;) {
        Text line = text_take_until(&rest, '\n');
        log_info("%.*s", TEXT_ARGS(line));
    }
    buffer_free(&plan);
    if (!slot->model->chat && !slot->info.readout.kind)
        log_warning("only completions are served, not chat: %s", slot->model->chat_error.message);
}

static void slot_on_opened(Slot *slot) {
    if (slot->job.opened || slot->job.error.kind) slot_close(slot);
    if (slot->job.error.kind) return;
    if (slot->job.opened) {
        slot->model = slot->job.opened;
        slot->job.opened = NULL;
        slot->error.kind = ERROR_NONE;
        slot->info = *engine_info(slot->model->engine);
        slot_log_plan(slot);
    }
    slot->state = SLOT_ASLEEP;
    slot->level = SLEEP_FREE_WEIGHTS;
    slot->is_checked = true;
    slot->is_stale = false;
}

static void slot_on_woken(Slot *slot) {
    if (slot->job.error.kind) slot->level = engine_sleep_level(slot->model->engine);
    slot->state = slot->job.error.kind ? SLOT_ASLEEP : SLOT_AWAKE;
    slot->is_stale = slot->job.error.kind && slot->level == SLEEP_FREE_WEIGHTS;
    slot->is_checked = false;
    if (slot->job.error.kind) return;
    slot->error.kind = slot->fault.kind = ERROR_NONE;
    slot->was_sent_to_sleep = false;
    slot->used_seconds = clock_seconds();
    slot->wake_count++;
    log_info("%s woke in %.2f s", slot->entry->name, slot->job.seconds);
}

static void slot_end_job(Slot *slot) {
    if (slot->job.has_thread) pthread_join(slot->job.thread, NULL);
    slot->job.is_done = false;
    if (slot->state == SLOT_OPENING) {
        slot_on_opened(slot);
    } else if (slot->state == SLOT_WAKING) {
        slot_on_woken(slot);
    } else {
        slot->state = SLOT_ASLEEP;
        slot->level = engine_sleep_level(slot->model->engine);
        log_info("%s sleeps at level %d", slot->entry->name, slot->level);
    }
    if (slot->job.error.kind) slot_fail(slot, &slot->job.error);
}

// The engine steps only once the wake has succeeded, and its thread has just to tidy up.
void slot_note_answer(Slot *slot) {
    if (slot->state == SLOT_WAKING && slot_stats(slot).step_count > slot->slept_step_count)
        slot_end_job(slot);
}

void slot_note_fault(Slot *slot) {
    if (slot->fault.kind || !slot->model || !engine_fault(slot->model->engine, &slot->fault))
        return;
    slot->is_spoiled = true;
    slot->was_sent_to_sleep = true;               // so that the order to wake all brings it back
    if (slot->error.kind == ERROR_DEVICE) return; // a failed wake has told of it
    slot->error = slot->fault;
    log_error("the device of %s has faulted: %s", slot->entry->name, slot->fault.message);
}

static void slot_note_demand(Slot *slot) {
    EngineStats stats = slot_stats(slot);
    bool is_wanted =
        stats.held_count || slot_was_wished(slot, GOAL_AWAKE, NULL) ||
        (slot->must_finish && slot->state == SLOT_ASLEEP && !slot->is_stale && stats.waiting_count);
    if (!is_wanted || slot->state == SLOT_WAKING || slot->state == SLOT_AWAKE) {
        slot->wanted_seconds = 0;
    } else if (!slot->wanted_seconds) {
        slot->wanted_seconds = clock_seconds();
    }
}

double slot_bedtime_seconds(const Slot *slot) {
    bool has_weights = slot->state == SLOT_AWAKE ||
                       (slot->state == SLOT_ASLEEP && slot->level == SLEEP_KEEP_WEIGHTS);
    if (!has_weights || slot->user_count || slot->wanted_seconds || slot->is_pinned)
        return INFINITY;
    return slot->used_seconds +
           (isnan(slot->keep_alive_seconds) ? slot->idle_seconds : slot->keep_alive_seconds);
}

// The deepest sleep that is due.
static SleepLevel slot_due_level(Slot *slot, bool is_closing) {
    SleepLevel level = SLEEP_NONE;
    const Wish *wish;
    TAILQ_FOREACH (wish, &slot->wishes, link) {
        if (wish->goal == GOAL_ASLEEP && slot_is_due(slot, wish)) level = MAX(level, wish->level);
    }
    slot->was_sent_to_sleep |= level && slot->state == SLOT_AWAKE;
    return is_closing || clock_seconds() >= slot_bedtime_seconds(slot) ? SLEEP_FREE_WEIGHTS : level;
}

static bool slot_is_to_unload(const Slot *slot) {
    const Wish *wish;
    TAILQ_FOREACH (wish, &slot->wishes, link) {
        if (wish->goal == GOAL_UNLOADED && slot_is_due(slot, wish)) return true;
    }
    return false;
}

static void slot_start_what_is_due(Slot *slot) {
    bool is_sought = slot_is_sought(slot);
    bool is_abandoned = slot->is_retired && !slot->user_count && !is_sought;
    bool is_closing = is_abandoned || slot_is_to_unload(slot);
    SleepLevel level = slot_due_level(slot, is_closing);
    if (is_abandoned && slot->skips_saving) {
        slot_close(slot);
    } else if (slot->model && level > (slot->state == SLOT_AWAKE ? SLEEP_NONE : slot->level)) {
        slot_sleep(slot, level);
    } else if (slot->model && is_closing && !slot->user_count) {
        slot_close(slot);
        slot->was_sent_to_sleep = false;
        log_info("%s is unloaded", slot->entry->name);
        uv_async_send(&slot->home->changed);
    } else if (slot->model && is_closing) { // requests that a sleep has kept would never leave
        if (slot_has_begun_requests(slot))
            engine_abort(slot->model->engine,
                         &(Error){ERROR_UNAVAILABLE, "the model was unloaded"});
    } else if (is_sought && !slot_is_open(slot) && !slot->user_count) {
        slot_start_job(slot, SLOT_OPENING);
    }
}

// A request may have got in between an abort and the start of the drain.
static void slot_hurry_if_wished(const Slot *slot) {
    const Wish *wish;
    TAILQ_FOREACH (wish, &slot->wishes, link) {
        if (wish->goal != GOAL_ASLEEP) continue;
        if (wish->mode == MODE_KEEP) engine_pause(slot->model->engine, false);
        if (wish->mode == MODE_ABORT && slot_has_begun_requests(slot))
            engine_abort(slot->model->engine, &PUT_TO_SLEEP);
    }
}

void slot_update(Slot *slot) {
    if (slot->job.is_done) slot_end_job(slot);
    slot_note_fault(slot);
    if (slot->fault.kind && slot->state == SLOT_AWAKE) slot_sleep(slot, SLEEP_FREE_WEIGHTS);
    slot_note_demand(slot);
    slot_grant_wishes(slot);
    if (!slot->user_count && !slot->wanted_seconds) slot->is_checked = false;
    if (slot->state == SLOT_UNLOADED || slot->state == SLOT_ASLEEP || slot->state == SLOT_AWAKE)
        slot_start_what_is_due(slot);
    if (slot->state == SLOT_DRAINING) slot_hurry_if_wished(slot);
}

// ---- Looking ----

EngineStats slot_stats(const Slot *slot) {
    EngineStats stats = slot->model ? engine_stats(slot->model->engine) : (EngineStats){0};
    engine_stats_add_counts(&stats, &slot->past_stats);
    return stats;
}

bool slot_has_begun_requests(const Slot *slot) {
    EngineStats stats = slot_stats(slot);
    return stats.running_count + stats.waiting_count > stats.held_count;
}

const char *slot_status(const Slot *slot) {
    static const char *const words[] = {
        [SLOT_UNLOADED] = "unloaded", [SLOT_OPENING] = "loading",   [SLOT_ASLEEP] = "sleeping",
        [SLOT_WAKING] = "loading",    [SLOT_DRAINING] = "sleeping",
    };
    if (!slot_is_sleeping(slot)) return "loaded";
    return slot->job.is_downloading ? "downloading" : words[slot->state];
}

bool slot_is_sleeping(const Slot *slot) {
    return slot->state == SLOT_DRAINING ? slot->was_asleep : slot->state != SLOT_AWAKE;
}
