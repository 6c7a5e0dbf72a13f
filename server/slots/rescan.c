#include "server/slots/rescan.h"

#include <math.h>

#include "base/common.h"
#include "base/log.h"
#include "server/slots/slots.h"

static const double PAUSE_FACTOR = 3, MAX_WAIT_SECONDS = 2, STALE_SECONDS = 5;

// ---- What a scan has found ----

static uint64_t entry_manifest_stamp(const CatalogEntry *entry) {
    return entry->ollama ? entry->ollama->manifest_stamp : 0;
}

static bool entry_has_same_files(const CatalogEntry *entry, const CatalogEntry *old) {
    return !strcmp(entry->path ?: "", old->path ?: "") && entry->size_bytes == old->size_bytes &&
           entry->modified == old->modified && !strcmp(entry->digest ?: "", old->digest ?: "") &&
           entry_manifest_stamp(entry) == entry_manifest_stamp(old) &&
           catalog_entries_load_alike(entry, old);
}

static bool catalog_has_same_models(const Catalog *catalog, const Catalog *old) {
    bool is_same = catalog->entry_count == old->entry_count;
    for (size_t i = 0; is_same && i < catalog->entry_count; i++) {
        is_same = !strcmp(catalog->entries[i].name, old->entries[i].name) &&
                  entry_has_same_files(&catalog->entries[i], &old->entries[i]);
    }
    return is_same;
}

// A file that was still being copied has failed for a reason that may be gone.
static void slots_note_changes(Slots *slots, const Catalog *old) {
    const Catalog *catalog = slots->catalog;
    for (size_t i = 0; i < old->model_count; i++) {
        if (!catalog_entry_named(catalog, text_of(old->entries[i].name)))
            log_info("%s is gone", old->entries[i].name);
    }
    for (size_t i = 0; i < catalog->model_count; i++) {
        const CatalogEntry *entry = &catalog->entries[i];
        const CatalogEntry *known = catalog_entry_named(old, text_of(entry->name));
        if (!known) log_info("%s is new", entry->name);
        if (known && !entry_has_same_files(entry, known))
            slot_forget_failure(slots_slot_of(slots, entry));
    }
}

// Releases `found`.
static bool slots_take_scan(Slots *slots, Catalog *found, Error *error) {
    Catalog *old = catalog_retain(slots->catalog);
    bool is_news = !slots->is_finishing &&
                   (catalog_log_warnings(found, old) || !catalog_has_same_models(found, old));
    bool ok = !is_news || slots_use_catalog(slots, found, error);
    if (ok && is_news) slots_note_changes(slots, old);
    catalog_release(old);
    catalog_release(found);
    return ok;
}

bool slots_serve_pulled(Slots *slots, const char *name, Error *error) {
    Catalog *found = catalog_rescan(slots->catalog, name, error);
    return found && slots_take_scan(slots, found, error);
}

bool slots_rescan(Slots *slots, Error *error) {
    return slots_serve_pulled(slots, NULL, error);
}

// ---- Scans off the loop ----

static void rescan_on_timer(uv_timer_t *timer);

static void rescan_set_timer(Rescan *rescan) {
    const RescanWaiter *first = TAILQ_FIRST(&rescan->waiters);
    double due_seconds =
        fmin(first ? first->deadline_seconds : INFINITY,
             rescan->is_wanted && !rescan->base ? rescan->pause_end_seconds : INFINITY);
    uv_timer_stop(&rescan->timer);
    if (isfinite(due_seconds))
        uv_timer_start(&rescan->timer, rescan_on_timer,
                       (uint64_t)ceil(fmax(due_seconds - clock_seconds(), 0) * 1e3), 0);
}

static void *rescan_run(void *context) {
    Rescan *rescan = context;
    rescan->found = catalog_rescan(rescan->base, NULL, &rescan->error);
    uv_async_send(&rescan->done);
    return NULL;
}

// Without a thread there is no scan, and its waiters go on with the catalog as it is.
static void rescan_start(Slots *slots) {
    Rescan *rescan = &slots->rescan;
    rescan->is_wanted = false;
    rescan->started_count++;
    rescan->start_seconds = clock_seconds();
    rescan->base = slots->catalog;
    if (!slots->is_finishing && !pthread_create(&rescan->thread, NULL, rescan_run, rescan)) {
        catalog_retain(rescan->base);
    } else {
        rescan->base = NULL;
        rescan->ended_count = rescan->started_count;
    }
}

static void rescan_on_timer(uv_timer_t *timer) {
    Slots *slots = timer->data;
    Rescan *rescan = &slots->rescan;
    double now_seconds = clock_seconds();
    if (rescan->is_wanted && !rescan->base && now_seconds >= rescan->pause_end_seconds)
        rescan_start(slots);
    for (RescanWaiter *waiter;
         (waiter = TAILQ_FIRST(&rescan->waiters)) &&
         (waiter->scan_number <= rescan->ended_count || waiter->deadline_seconds <= now_seconds);) {
        TAILQ_REMOVE(&rescan->waiters, waiter, link);
        waiter->on_end(waiter->context);
    }
    rescan_set_timer(rescan);
}

static void rescan_on_done(uv_async_t *done) {
    Slots *slots = done->data;
    Rescan *rescan = &slots->rescan;
    pthread_join(rescan->thread, NULL);
    double now_seconds = clock_seconds();
    rescan->pause_end_seconds = now_seconds + PAUSE_FACTOR * (now_seconds - rescan->start_seconds);
    if (rescan->base == slots->catalog) {
        Error *error = &rescan->error;
        if (rescan->found && slots_take_scan(slots, rescan->found, error)) *error = (Error){0};
        if (error->kind && strcmp(error->message, rescan->logged.message) != 0)
            log_warning("the list of models stays as it is: %s", error->message);
        rescan->logged = *error;
        rescan->ended_count = rescan->started_count;
    } else { // a reload or a pull came between
        catalog_release(rescan->found);
        rescan->is_wanted = true;
    }
    catalog_release(rescan->base);
    rescan->base = NULL;
    rescan_on_timer(&rescan->timer);
}

// The listener keeps the loop running for as long as anybody can wait.
bool rescan_open(Slots *slots, uv_loop_t *loop, Error *error) {
    Rescan *rescan = &slots->rescan;
    TAILQ_INIT(&rescan->waiters);
    rescan->start_seconds = clock_seconds();
    int status = uv_async_init(loop, &rescan->done, rescan_on_done);
    if (status)
        return error_set(error, ERROR_SYSTEM, "cannot start the slots: %s", uv_strerror(status));
    uv_timer_init(loop, &rescan->timer);
    rescan->done.data = rescan->timer.data = slots;
    uv_unref((uv_handle_t *)&rescan->done);
    uv_unref((uv_handle_t *)&rescan->timer);
    return true;
}

void rescan_close(Slots *slots) {
    Rescan *rescan = &slots->rescan;
    if (!rescan->base) return;
    pthread_join(rescan->thread, NULL);
    catalog_release(rescan->found);
    catalog_release(rescan->base);
    rescan->base = NULL;
}

void rescan_add_waiter(Slots *slots, RescanWaiter *waiter) {
    Rescan *rescan = &slots->rescan;
    waiter->scan_number = rescan->started_count + 1;
    waiter->deadline_seconds = clock_seconds() + MAX_WAIT_SECONDS;
    TAILQ_INSERT_TAIL(&rescan->waiters, waiter, link);
    rescan->is_wanted = true;
    rescan_set_timer(rescan);
}

void rescan_withdraw(Slots *slots, RescanWaiter *waiter) {
    TAILQ_REMOVE(&slots->rescan.waiters, waiter, link);
}

void rescan_if_stale(Slots *slots) {
    Rescan *rescan = &slots->rescan;
    if (!slots->catalog->finds_models || clock_seconds() < rescan->start_seconds + STALE_SECONDS)
        return;
    rescan->is_wanted = true;
    rescan_set_timer(rescan);
}
