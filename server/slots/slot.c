#include "server/slots/slot.h"

#include <stdlib.h>

#include "base/common.h"
#include "base/log.h"
#include "engine/text/chat_format.h"
#include "server/slots/plan.h"

static const double RETRY_SECONDS = 2;

Slot *slot_create(SlotHome *home, Catalog *catalog, const CatalogEntry *entry) {
    Slot *slot = malloc(sizeof *slot);
    if (!slot) return NULL;
    *slot = (Slot){home, catalog_retain(catalog), entry};
    slot_state_init(&slot->state);
    return slot;
}

void slot_free(Slot *slot) {
    catalog_release(slot->catalog);
    catalog_release(slot->older_catalog);
    free(slot);
}

OpenModel *slot_open_model(const Slot *slot, const CatalogEntry *entry, const HubModel *fetched,
                           const EngineOptions *options, Error *error) {
    const Settings *settings = &entry->settings;
    ModelPaths paths = {settings->model ?: fetched->path.data,
                        settings->projector ?: fetched->projector.data,
                        settings->drafter ?: fetched->drafter.data};
    OpenModel *model = open_model_create(paths, entry, slot->home->workers, options, error);
    if (model && paths.projector) log_info("%s: the projector is %s", entry->name, paths.projector);
    DraftKind kind = model ? engine_info(model->engine)->drafter : DRAFT_NONE;
    if (kind && kind != DRAFT_SELF && model->checkpoint->drafter)
        log_info("%s: the drafter is %s", entry->name, paths.drafter);
    return model;
}

// ---- Jobs ----

// A model from Ollama's registry comes with a template and parameters, which its entry could not
// have before the download. It is then opened by the entry of a new catalog.
static const CatalogEntry *job_find_entry(Slot *slot, const HubModel *fetched) {
    const CatalogEntry *entry = slot->entry;
    if (!fetched->is_ollama || !entry->settings.hf_repo) return entry;
    Catalog *catalog = catalog_rescan(slot->catalog, NULL, &(Error){0});
    const CatalogEntry *fresh = catalog ? catalog_entry_named(catalog, text_of(entry->name)) : NULL;
    if (!fresh || !fresh->ollama) {
        catalog_release(catalog);
        return entry;
    }
    slot->job.catalog = catalog;
    slot->job.options.context_size = fresh->settings.context_size;
    return fresh;
}

static void job_open(Slot *slot) {
    const Settings *settings = &slot->entry->settings;
    Error *error = &slot->job.error;
    if (slot->job.checks && open_model_check_unchanged(slot->model, error)) return;
    if (slot->job.checks) log_info("%s: %s", slot->entry->name, error->message);
    HubModel fetched = {0};
    slot->job.is_downloading = settings->hf_repo || settings->draft.hf_repo;
    bool ok = hub_fetch_model(settings, HUB_AS_NEEDED, &slot->job.meter, &fetched, error);
    slot->job.is_downloading = false;
    const CatalogEntry *entry = ok ? job_find_entry(slot, &fetched) : NULL;
    if (ok) slot->job.opened = slot_open_model(slot, entry, &fetched, &slot->job.options, error);
    if (slot->job.opened) error->kind = ERROR_NONE;
    hub_model_free(&fetched);
}

static void job_on_engine_news(void *home) {
    uv_async_send(&((SlotHome *)home)->changed);
}

static void *job_run(void *context) {
    Slot *slot = context;
    double start_seconds = clock_seconds();
    slot->job.error.kind = ERROR_NONE;
    if (slot->state.phase == SLOT_OPENING) job_open(slot);
    if (slot->state.phase == SLOT_WAKING)
        open_model_wake(slot->model, slot->state.level, &slot->job.error);
    if (slot->state.phase == SLOT_DRAINING) open_model_sleep(slot->model, slot->state.level);
    slot->job.seconds = clock_seconds() - start_seconds;
    slot->job.is_done = true;
    uv_async_send(&slot->home->changed);
    return NULL;
}

// Without a thread the job holds the loop up, but the slot gets on.
static void slot_start_job(Slot *slot) {
    if (slot->model && slot->state.phase == SLOT_WAKING) {
        slot->slept_step_count = slot_stats(slot).step_count;
        engine_start_turn(slot->model->engine, 0);
    }
    // A wake that has found other weights has also taken the files' new stamps.
    const SlotState *state = &slot->state;
    slot->job.checks =
        slot->model && (state->files != FILES_STALE || state->error.kind != ERROR_UNAVAILABLE);
    slot->job.options = slot->options;
    slot->job.options.on_fault = slot->job.options.on_turn_end = job_on_engine_news;
    slot->job.options.context = slot->home;
    slot->job.options.meter = &slot->job.meter;
    meter_set(&slot->job.meter, 0, 0);
    slot->job.has_thread = !pthread_create(&slot->job.thread, NULL, job_run, slot);
    if (!slot->job.has_thread) job_run(slot);
}

// ---- Actions ----

static void slot_close(Slot *slot) {
    EngineStats stats = slot_stats(slot);
    slot->past_stats = (EngineStats){0};
    engine_stats_add_counts(&slot->past_stats, &stats);
    open_model_free(slot->model);
    slot->model = NULL;
}

static void slot_log_plan(const Slot *slot) {
    Buffer plan = {0};
    plan_write(slot->entry->name, &slot->info, &plan);
    for (Text rest = buffer_text(&plan); rest.size;) {
        Text line = text_take_until(&rest, '\n');
        log_info("%.*s", TEXT_ARGS(line));
    }
    buffer_free(&plan);
    if (slot->info.readout.kind || slot_hears(slot)) return;
    if (slot->model->chat) {
        chat_format_log(slot->model->chat, slot->entry->name);
    } else {
        log_warning("only completions are served, not chat: %s", slot->model->chat_error.message);
    }
}

static void slot_adopt(Slot *slot) {
    slot->model = slot->job.opened;
    slot->job.opened = NULL;
    slot->info = *engine_info(slot->model->engine);
    slot_log_plan(slot);
}

static void slot_act(Slot *slot, const SlotActions *actions) {
    if (actions->closes) slot_close(slot);
    if (actions->adopts) slot_adopt(slot);
    Engine *engine = slot->model ? slot->model->engine : NULL;
    if (actions->abort) engine_abort(engine, actions->abort);
    slot->abort_count += actions->abort != NULL;
    if (actions->pause) engine_pause(engine, actions->pause == PAUSE_ALL);
    if (actions->starts_turn) engine_start_turn(engine, slot->home->turn_steps);
    if (actions->starts_job) slot_start_job(slot);
    if (actions->drops_weights) {
        log_warning("host memory has no room for the %.1f MiB of weights of %s",
                    mebibytes(slot->info.weight_bytes), slot->entry->name);
    }
    for (Waiter *waiter = actions->ended, *next; waiter; waiter = next) {
        next = waiter->next_ended;
        waiter->on_end(waiter->context, waiter->error);
    }
    if (actions->updates) uv_async_send(&slot->home->changed);
}

// ---- Events ----

static void slot_send(Slot *slot, SlotEvent event) {
    event.now_seconds = clock_seconds();
    event.policy = slot->policy;
    if (slot->model) {
        EngineStats stats = engine_stats(slot->model->engine);
        event.load = (SlotLoad){stats.held_count,
                                stats.running_count + stats.waiting_count - stats.held_count,
                                engine_turn_is_over(slot->model->engine)};
    }
    SlotActions actions = slot_transition(&slot->state, &event);
    if (actions.closes && event.kind == SLOT_UPDATED && !slot->policy.skips_saving)
        log_info("%s is unloaded", slot->entry->name);
    slot_act(slot, &actions);
}

void slot_add_waiter(Slot *slot, Waiter *waiter) {
    slot_send(slot, (SlotEvent){SLOT_WAITER_ADDED, waiter});
}

void slot_withdraw(Slot *slot, Waiter *waiter) {
    slot_send(slot, (SlotEvent){SLOT_WITHDRAWN, waiter});
}

void slot_note_request(Slot *slot, double keep_alive_seconds) {
    slot_send(slot, (SlotEvent){SLOT_SUBMITTED, .keep_alive_seconds = keep_alive_seconds});
}

void slot_note_take(Slot *slot) {
    if (slot->state.phase != SLOT_AWAKE) uv_async_send(&slot->home->changed);
}

void slot_leave(Slot *slot) {
    slot_send(slot, (SlotEvent){SLOT_LEFT});
}

// Logs why a model cannot be loaded, and words it for the requests, whose fault it is not.
static Error slot_report(const Slot *slot, Error error) {
    if (error.kind != ERROR_UNAVAILABLE && error.kind != ERROR_DEVICE) error.kind = ERROR_SYSTEM;
    if (!slot->catalog->is_lone || slot->entry->is_pulled || slot->state.wake_count) {
        error_prefix(&error, "cannot load %s", slot->entry->name);
        log_error("%s", error.message);
    }
    return error;
}

void slot_tell(Slot *slot, SlotEventKind kind, const Error *error) {
    Error reported;
    if (kind == SLOT_REFUSED) {
        reported = slot_report(slot, *error);
        error = &reported;
    }
    slot_send(slot, (SlotEvent){kind, .error = error});
}

// Once at most, since the new entry names a file.
static void slot_take_catalog(Slot *slot) {
    slot->entry = catalog_entry_named(slot->job.catalog, text_of(slot->entry->name));
    slot->older_catalog = slot->catalog;
    slot->catalog = slot->job.catalog;
    slot->job.catalog = NULL;
    slot->options.context_size = slot->job.options.context_size;
    slot->has_downloaded = true;
}

static void slot_end_job(Slot *slot) {
    if (slot->job.has_thread) pthread_join(slot->job.thread, NULL);
    slot->job.has_thread = false;
    slot->job.is_done = false;
    if (slot->job.catalog) slot_take_catalog(slot);
    SlotEvent event = {SLOT_JOB_ENDED, .is_new = slot->job.opened != NULL};
    if (slot->model) event.level = engine_sleep_level(slot->model->engine);
    Error error;
    if (slot->job.error.kind) {
        error = slot_report(slot, slot->job.error);
        event.error = &error;
    } else if (slot->state.phase == SLOT_WAKING) {
        log_info("%s woke in %.2f s", slot->entry->name, slot->job.seconds);
    } else if (slot->state.phase == SLOT_DRAINING) {
        log_info("%s sleeps at level %d", slot->entry->name, event.level);
    }
    slot_send(slot, event);
}

// The engine steps only once the wake has succeeded, and its thread has just to tidy up.
void slot_note_answer(Slot *slot) {
    if (slot->state.phase == SLOT_WAKING && slot_stats(slot).step_count > slot->slept_step_count)
        slot_end_job(slot);
}

void slot_note_fault(Slot *slot) {
    Error fault;
    if (slot->state.fault.kind || !slot->model || !engine_fault(slot->model->engine, &fault))
        return;
    slot->is_spoiled = true;
    if (slot->state.error.kind != ERROR_DEVICE) // or a failed wake has told of it
        log_error("the device of %s has faulted: %s", slot->entry->name, fault.message);
    slot_tell(slot, SLOT_FAULTED, &fault);
}

void slot_update(Slot *slot) {
    if (slot->job.is_done) slot_end_job(slot);
    slot_note_fault(slot);
    slot_tell(slot, SLOT_UPDATED, NULL);
}

static void slot_on_retried(void *context, const Error *error) {
    (void)context, (void)error; // which the slot has logged
}

void slot_retry(Slot *slot) {
    if (!TAILQ_EMPTY(&slot->state.waiters) ||
        clock_seconds() < slot->state.failed_seconds + RETRY_SECONDS)
        return;
    slot->retry = (Waiter){GOAL_AWAKE, .on_end = slot_on_retried};
    slot_add_waiter(slot, &slot->retry);
}

void slot_forget_failure(Slot *slot) {
    if (slot->state.phase != SLOT_UNLOADED || slot->state.fault.kind) return;
    slot->state.error.kind = ERROR_NONE;
    slot->state.failed_seconds = 0;
}

// ---- Looking ----

EngineStats slot_stats(const Slot *slot) {
    EngineStats stats = slot->model ? engine_stats(slot->model->engine) : (EngineStats){0};
    engine_stats_add_counts(&stats, &slot->past_stats);
    return stats;
}

const CatalogEntry *slot_downloaded_entry(const Slot *slot, const CatalogEntry *entry) {
    if (entry->ollama || !entry->settings.hf_repo || !slot->entry->ollama) return NULL;
    return catalog_entry_named(slot->catalog, text_of(entry->name));
}

const char *slot_status(const Slot *slot) {
    static const char *const words[] = {
        [SLOT_UNLOADED] = "unloaded", [SLOT_OPENING] = "loading",   [SLOT_ASLEEP] = "sleeping",
        [SLOT_WAKING] = "loading",    [SLOT_DRAINING] = "sleeping",
    };
    if (!slot_is_sleeping(slot)) return "loaded";
    return slot->job.is_downloading ? "downloading" : words[slot->state.phase];
}

bool slot_is_sleeping(const Slot *slot) {
    return slot->state.phase == SLOT_DRAINING ? slot->state.was_asleep
                                              : slot->state.phase != SLOT_AWAKE;
}

bool slot_hears(const Slot *slot) {
    return slot->model ? engine_speech(slot->model->engine) != NULL : slot->entry->hears;
}
