#include "server/slots/slots.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>

#include "base/common.h"
#include "base/machine.h"
#include "kernels/registry/registry.h"

enum { HOST_TIER_SHARE = 8 };
static const uint64_t MAX_DEFAULT_HOST_BYTES = UINT64_C(8) << 30;

// ---- Moving on ----

int slots_most_awake(const Slots *slots) {
    int limit = slots->catalog->settings.models_max;
    return limit ? limit : INT_MAX;
}

// Until a slot has been opened, only its device's name hints at its place.
static bool slot_may_be_in(const Slot *slot, int place) {
    return *slot->info.device ? engine_is_in(&slot->info, place)
                              : device_may_be_on(slot->options.device, place);
}

// Pinned models keep what they have, and the others share the rest. One that fits only without them
// still opens, since they may be sent to sleep.
static void slots_share_place(Slots *slots, int place) {
    uint64_t pinned_bytes = 0;
    int count = 0, pinned_count = 0;
    Slot *slot;
    TAILQ_FOREACH (slot, &slots->list, link) {
        if (!slot_may_be_in(slot, place)) continue;
        count += !slot->policy.is_retired;
        if (!slot->policy.is_pinned || !slot->model) continue;
        pinned_bytes += engine_awake_bytes(&slot->info, place);
        pinned_count++;
    }
    count = MIN(count, slots_most_awake(slots));
    TAILQ_FOREACH (slot, &slots->list, link) {
        bool is_counted = slot->policy.is_pinned && slot->model;
        slot->options.claims[place] =
            is_counted ? (Claims){0, count} : (Claims){pinned_bytes, count - pinned_count};
    }
}

void slots_share_places(Slots *slots) {
    for (int place = 0; place < PLACE_COUNT; place++) slots_share_place(slots, place);
    int count = 0;
    Slot *slot;
    TAILQ_FOREACH (slot, &slots->list, link) count += !slot->policy.is_retired;
    TAILQ_FOREACH (slot, &slots->list, link) {
        slot->options.wakes_often =
            !slot->policy.is_pinned &&
            (count > slots_most_awake(slots) || isfinite(slot->policy.idle_seconds));
    }
}

static void slots_on_idle_deadline(uv_timer_t *timer) {
    uv_async_send(&((Slots *)timer->data)->home.changed);
}

// A download or a load that nobody waits for does not keep the process.
static bool slot_has_stopped(const Slot *slot) {
    return slot->state.phase == SLOT_OPENING ||
           (slot->state.phase == SLOT_WAKING && !slot->state.user_count);
}

static void slots_on_change(uv_async_t *changed) {
    Slots *slots = changed->data;
    slots_share_places(slots);
    for (Slot *slot = TAILQ_FIRST(&slots->list), *next; slot; slot = next) {
        next = TAILQ_NEXT(slot, link);
        slot->policy.may_keep_weights =
            eviction_may_keep_weights(&slots->list, slot, slots->memory_bytes);
        slot_update(slot);
        if (slot->has_downloaded) slots_rescan(slots, &(Error){0}); // which a later scan would log
        slot->has_downloaded = false;
        if (!slot->policy.is_retired || slot->state.phase != SLOT_UNLOADED ||
            !TAILQ_EMPTY(&slot->state.waiters))
            continue;
        engine_stats_add_counts(&slots->past_stats, &slot->past_stats);
        TAILQ_REMOVE(&slots->list, slot, link);
        slot_free(slot);
    }
    eviction_update(&slots->list, slots_most_awake(slots), slot_tell);

    double idle_deadline_seconds = INFINITY;
    bool has_stopped = slots->is_stopping;
    const Slot *slot;
    TAILQ_FOREACH (slot, &slots->list, link) {
        idle_deadline_seconds =
            fmin(idle_deadline_seconds, slot_idle_deadline_seconds(&slot->state, &slot->policy));
        has_stopped &= slot_has_stopped(slot);
    }
    uv_timer_stop(&slots->idle_deadline);
    if (isfinite(idle_deadline_seconds)) {
        double wait_ms = fmax(idle_deadline_seconds - clock_seconds(), 0) * 1e3;
        uv_timer_start(&slots->idle_deadline, slots_on_idle_deadline, (uint64_t)wait_ms + 1, 0);
    }
    if (has_stopped) uv_unref((uv_handle_t *)changed);
}

// ---- The catalog ----

static Slot *slots_find_or_add(Slots *slots, Catalog *catalog, const CatalogEntry *entry) {
    Slot *slot;
    TAILQ_FOREACH (slot, &slots->list, link) {
        if (catalog_entries_load_alike(slot->entry, entry)) return slot;
    }
    slot = slot_create(&slots->home, catalog, entry);
    if (!slot) return NULL;
    slot->options = settings_engine_options(&entry->settings);
    slot->options.store = slots->home.store;
    slot->options.remote = slots->home.remote;
    slot->options.memory_bytes = MAX(slots->memory_bytes, 1);
    slot->options.spare_bytes = slots->spare_bytes;
    slot->options.card_limit_bytes = slots->card_limit_bytes;
    slot->policy.is_retired = true; // until the whole catalog is taken
    TAILQ_INSERT_TAIL(&slots->list, slot, link);
    return slot;
}

static void slots_retire_all(Slots *slots) {
    Slot *slot;
    TAILQ_FOREACH (slot, &slots->list, link) {
        slot->policy.is_retired = slot->policy.must_finish = true;
        slot->was_pinned = slot->policy.is_pinned;
        slot->policy.is_pinned = false;
        slot->policy.idle_seconds = 0;
    }
}

// Of a model's names, the one that keeps it awake longest decides.
static void slot_take_entry(Slot *slot, const Settings *settings) {
    slot->policy.is_retired = slot->policy.must_finish = false;
    slot->policy.is_pinned |= settings->pinned;
    slot->policy.idle_seconds =
        fmax(slot->policy.idle_seconds,
             settings->sleep_idle_seconds > 0 ? (double)settings->sleep_idle_seconds : INFINITY);
}

bool slots_use_catalog(Slots *slots, Catalog *catalog, Error *error) {
    uv_async_send(&slots->home.changed);
    size_t entry_count = catalog->entry_count;
    Slot **entry_slots = calloc(entry_count + 1, sizeof(Slot *));
    bool ok = entry_slots;
    for (size_t i = 0; ok && i < entry_count; i++) {
        entry_slots[i] = slots_find_or_add(slots, catalog, &catalog->entries[i]);
        ok = entry_slots[i];
    }
    if (!ok) {
        free(entry_slots);
        return error_memory(error);
    }
    slots_retire_all(slots);
    free(slots->entry_slots);
    slots->entry_slots = entry_slots;
    catalog_release(slots->catalog);
    slots->catalog = catalog_retain(catalog);
    slots->home.turn_steps = catalog->settings.turn_steps;
    int count = 0, parallel = 0;
    for (size_t i = 0; i < entry_count; i++) {
        const Settings *settings = &catalog->entries[i].settings;
        count += entry_slots[i]->policy.is_retired;
        parallel = MAX(parallel, settings->parallel ? settings->parallel : ENGINE_DEFAULT_PARALLEL);
        slot_take_entry(entry_slots[i], settings);
    }
    slots->parallel = MAX(1, parallel * MIN(count, slots_most_awake(slots)));
    return true;
}

// ---- Opening and closing ----

// The host tier is no larger than a pool whose size was given: its user wants memory bounded.
static void slots_plan_memory(Slots *slots, const Settings *settings, StoreLimits *limits) {
    uint64_t free_bytes = machine_free_bytes("");
    *limits = (StoreLimits){settings->kv_host_bytes, settings->dry_run ? NULL : settings->kv_dir,
                            settings->kv_dir_bytes};
    if (settings->kv_host_bytes == SETTING_AUTOMATIC_SIZE) {
        limits->host_bytes = MIN(free_bytes / HOST_TIER_SHARE, MAX_DEFAULT_HOST_BYTES);
        if (settings->kv_memory_bytes)
            limits->host_bytes = MIN(limits->host_bytes, settings->kv_memory_bytes);
    }
    slots->memory_bytes = slots->card_limit_bytes = settings->models_memory_bytes;
    if (slots->memory_bytes) return;
    uint64_t usable_bytes = free_bytes - free_bytes / SLOTS_HEADROOM_SHARE;
    slots->spare_bytes = MIN(limits->host_bytes, usable_bytes);
    slots->memory_bytes = usable_bytes - slots->spare_bytes;
}

bool slots_open(Slots *slots, uv_loop_t *loop, Catalog *catalog, Error *error) {
    const Settings *settings = &catalog->settings;
    *slots = (Slots){.catalog = catalog_retain(catalog),
                     .list = TAILQ_HEAD_INITIALIZER(slots->list),
                     .created = time(NULL),
                     .saves_pages = settings->kv_dir || settings->kv_store};
    int status = uv_async_init(loop, &slots->home.changed, slots_on_change);
    if (status)
        return error_set(error, ERROR_SYSTEM, "cannot start the slots: %s", uv_strerror(status));
    uv_timer_init(loop, &slots->idle_deadline);
    slots->home.changed.data = slots->idle_deadline.data = slots;
    if (!rescan_open(slots, loop, error)) return false;
    StoreLimits limits;
    slots_plan_memory(slots, settings, &limits);
    slots->home.workers = workers_create(settings_thread_count(settings), error);
    if (slots->home.workers) slots->home.store = store_open(&limits, error);
    if (!slots->home.store) return false;
    RemoteOptions remote = {settings->kv_store, settings->kv_store_ca_file,
                            settings->kv_store_seconds};
    if (remote.url && !settings->dry_run && !(slots->home.remote = remote_open(&remote, error)))
        return false;
    return slots_use_catalog(slots, catalog, error);
}

void slots_finish_requests(Slots *slots) {
    slots->is_finishing = true;
    Slot *slot;
    TAILQ_FOREACH (slot, &slots->list, link) slot->policy.must_finish = true;
    uv_async_send(&slots->home.changed);
}

void slots_stop(Slots *slots) {
    if (!slots->home.changed.data) return;
    slots->is_stopping = slots->is_finishing = true;
    slots_retire_all(slots);
    Slot *slot;
    TAILQ_FOREACH (slot, &slots->list, link) {
        slot->policy.skips_saving = !slots->saves_pages;
        slot->policy.must_finish = false; // its requests are being cancelled
        slot_tell(slot, SLOT_DISMISSED, &(Error){ERROR_UNAVAILABLE, "the server is stopping"});
    }
    uv_async_send(&slots->home.changed);
}

bool slots_close(Slots *slots) {
    rescan_close(slots);
    if (!TAILQ_EMPTY(&slots->list)) { // an engine that is still loading has no pages for the stores
        store_finish(slots->home.store);
        remote_finish(slots->home.remote);
        Slot *slot;
        TAILQ_FOREACH (slot, &slots->list, link) {
            if (slot->job.has_thread) pthread_detach(slot->job.thread);
        }
        return false;
    }
    store_close(slots->home.store);
    remote_close(slots->home.remote);
    workers_destroy(slots->home.workers);
    free(slots->entry_slots);
    catalog_release(slots->catalog);
    return true;
}

const Error *slots_find_fault(Slots *slots) {
    Slot *slot;
    TAILQ_FOREACH (slot, &slots->list, link) {
        slot_note_fault(slot);
        if (slot->state.fault.kind && !slot->policy.is_retired) return &slot->state.fault;
    }
    return NULL;
}

bool slots_retry_if_all_failed(Slots *slots) {
    size_t count = slots->catalog->settings.serves_downloads ? 0 : slots->catalog->entry_count;
    for (size_t i = 0; i < count; i++) {
        if (!slots->entry_slots[i]->state.failed_seconds) return false;
    }
    for (size_t i = 0; i < count; i++) slot_retry(slots->entry_slots[i]);
    return count > 0;
}

EngineStats slots_stats(const Slots *slots) {
    EngineStats sum = slots->past_stats;
    const Slot *slot;
    TAILQ_FOREACH (slot, &slots->list, link) {
        EngineStats stats = slot_stats(slot);
        engine_stats_add_counts(&sum, &stats);
        sum.running_count += stats.running_count;
        sum.waiting_count += stats.waiting_count;
        sum.held_count += stats.held_count;
        sum.stalled_count += stats.stalled_count;
        sum.forecast_count += stats.forecast_count;
        sum.used_page_count += stats.used_page_count;
        sum.cached_page_count += stats.cached_page_count;
    }
    return sum;
}
