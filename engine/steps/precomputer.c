#include "engine/steps/precomputer.h"

#include <math.h>
#include <stdatomic.h>

#include "base/common.h"

// A client that sends its requests back to back never finds a forecast in its way.
#define PAUSE_SECONDS 0.1
// A step aims to take less than this, and has at least a page.
#define STEP_SECONDS 0.05

// Of all engines: how many have requests, and when one last had any.
static atomic_int busy_count;
static _Atomic double busy_seconds;

void precomputer_init(Precomputer *precomputer) {
    *precomputer = (Precomputer){.step_pages = 1};
    forecasts_init(&precomputer->forecasts);
}

void precomputer_destroy(Precomputer *precomputer) {
    precomputer_set_busy(precomputer, false);
    forecasts_clear(&precomputer->forecasts);
}

// ---- What to compute, and when ----

void precomputer_take(Precomputer *precomputer, ForecastList *arrived, const Scheduler *scheduler) {
    for (Forecast *forecast; (forecast = TAILQ_FIRST(&arrived->items));) {
        const Sequence *later = TAILQ_FIRST(&scheduler->sequences);
        while (later && !forecast_is_overtaken(forecast, later)) later = TAILQ_NEXT(later, link);
        forecasts_add(&precomputer->forecasts, forecasts_take(arrived, forecast));
        if (later) forecasts_drop(&precomputer->forecasts, forecast);
    }
}

void precomputer_note_request(Precomputer *precomputer, const Sequence *sequence) {
    ForecastList *list = &precomputer->forecasts;
    for (Forecast *forecast = TAILQ_FIRST(&list->items), *next; forecast; forecast = next) {
        next = TAILQ_NEXT(forecast, link);
        if (forecast_is_overtaken(forecast, sequence)) forecasts_drop(list, forecast);
    }
}

void precomputer_set_busy(Precomputer *precomputer, bool is_busy) {
    if (is_busy == precomputer->is_busy) return;
    precomputer->is_busy = is_busy;
    busy_seconds = clock_seconds();
    busy_count += is_busy ? 1 : -1;
}

double precomputer_wait_seconds(const Precomputer *precomputer) {
    if (!precomputer->forecasts.count) return INFINITY;
    return busy_count ? PAUSE_SECONDS : MAX(0, busy_seconds + PAUSE_SECONDS - clock_seconds());
}

// ---- Steps ----

// For how many of `page_count` pages of tokens the pool has room, beside a new recurrent state.
static int forecast_make_room(const Forecast *forecast, Cache *cache, int page_count) {
    int room = pages_free_count(&cache->pool) - cache->state_page_count;
    if (room < page_count * cache->group_count)
        room += cache_demote(cache, forecast->superseded, forecast->superseded_count);
    return room < 0             ? 0
           : cache->group_count ? MIN(page_count, room / cache->group_count)
                                : page_count;
}

bool precomputer_plan(Precomputer *precomputer, Scheduler *scheduler) {
    Forecast *forecast = TAILQ_FIRST(&precomputer->forecasts.items);
    Sequence *sequence = &forecast->sequence;
    Cache *cache = &scheduler->cache;
    sequence_resume(sequence, cache);
    // What a lower tier has is left for the request itself to fetch.
    int row_count =
        sequence_has_stored_hit(sequence, cache) ? 0 : sequence_featured_count(sequence);
    int page_count =
        MIN(MIN(row_count, scheduler->capacity.row_count) / PAGE_TOKENS, precomputer->step_pages);
    page_count = page_count ? forecast_make_room(forecast, cache, page_count) : 0;
    if (!page_count) {
        sequence_release(sequence, cache);
        forecasts_drop(&precomputer->forecasts, forecast);
        return false;
    }
    sequence->states.marks[MARK_FORK] = 0; // a snapshot there is not worth its room
    scheduler_plan_alone(scheduler, sequence, page_count * PAGE_TOKENS);
    return true;
}

void precomputer_finish(Precomputer *precomputer, Scheduler *scheduler, bool ok, double seconds) {
    Forecast *forecast = TAILQ_FIRST(&precomputer->forecasts.items);
    int page_count = scheduler->step->batch.row_count / PAGE_TOKENS;
    if (ok) scheduler_commit(scheduler);
    scheduler_advance(scheduler);
    sequence_release(&forecast->sequence, &scheduler->cache);
    if (!ok) forecasts_drop(&precomputer->forecasts, forecast);
    if (seconds > STEP_SECONDS) {
        precomputer->step_pages = MAX(1, page_count / 2);
    } else if (seconds < STEP_SECONDS / 2) {
        precomputer->step_pages = MAX(precomputer->step_pages, 2 * page_count);
    }
}
