#include "engine/scheduler.h"

#include <assert.h>
#include <stdlib.h>

#include "base/common.h"

bool scheduler_create(Scheduler *scheduler, const Program *program, const Capacity *capacity,
                      int parallel, Error *error) {
    *scheduler =
        (Scheduler){.cache = {.groups = program->groups, .group_count = program->group_count},
                    .capacity = *capacity,
                    .parallel = parallel,
                    .fetch.items = calloc(DIVIDE_UP((size_t)capacity->context_size, PAGE_TOKENS) *
                                              program->group_count,
                                          sizeof(FetchedPage)),
                    .batch.runs = calloc((size_t)parallel, sizeof(Run)),
                    .batch.samples = calloc((size_t)capacity->output_count, sizeof(Sample)),
                    .planned = calloc((size_t)parallel, sizeof(Sequence *))};
    TAILQ_INIT(&scheduler->sequences);
    if (!scheduler->fetch.items || !scheduler->batch.runs || !scheduler->batch.samples ||
        !scheduler->planned) {
        return error_memory(error);
    }
    return pages_create(&scheduler->cache.pool, capacity->page_count, error);
}

void scheduler_destroy(Scheduler *scheduler) {
    pages_destroy(&scheduler->cache.pool);
    free(scheduler->fetch.items);
    free(scheduler->batch.runs);
    free(scheduler->batch.samples);
    free(scheduler->planned);
}

void scheduler_add(Scheduler *scheduler, Sequence *sequence) {
    TAILQ_INSERT_TAIL(&scheduler->sequences, sequence, link);
    if (!scheduler->first_waiting) scheduler->first_waiting = sequence;
    scheduler->waiting_count++;
}

void scheduler_remove(Scheduler *scheduler, Sequence *sequence) {
    sequence_release(sequence, &scheduler->cache);
    if (scheduler->first_waiting == sequence) scheduler->first_waiting = TAILQ_NEXT(sequence, link);
    TAILQ_REMOVE(&scheduler->sequences, sequence, link);
    *(sequence->running ? &scheduler->running_count : &scheduler->waiting_count) -= 1;
}

static void scheduler_preempt_youngest(Scheduler *scheduler) {
    Sequence *youngest = scheduler->first_waiting
                             ? TAILQ_PREV(scheduler->first_waiting, SequenceList, link)
                             : TAILQ_LAST(&scheduler->sequences, SequenceList);
    sequence_release(youngest, &scheduler->cache);
    youngest->running = youngest->fetched = false;
    youngest->preempted = true;
    scheduler->first_waiting = youngest;
    scheduler->running_count--;
    scheduler->waiting_count++;
    scheduler->preemption_count++;
}

void scheduler_vacate(Scheduler *scheduler) {
    while (scheduler->running_count) scheduler_preempt_youngest(scheduler);
    Sequence *sequence;
    TAILQ_FOREACH (sequence, &scheduler->sequences, link) sequence->fetched = false;
    scheduler->cache.pool.evicted_count = 0;
    pages_evict_all(&scheduler->cache.pool);
}

// Frees pages for an older sequence. False if it is better to wait for those of the fetch.
static bool scheduler_make_room(Scheduler *scheduler) {
    if (scheduler->fetch.count) return false;
    assert(scheduler->running_count > 1);
    scheduler_preempt_youngest(scheduler);
    return true;
}

static int pending_count(const Sequence *sequence) {
    return sequence->token_count - sequence->computed_count;
}

static void scheduler_add_run(Scheduler *scheduler, Sequence *sequence, int row_count) {
    Batch *batch = &scheduler->batch;
    int end = sequence->computed_count + row_count;
    Run *run = &batch->runs[batch->run_count];
    *run = (Run){.tokens = sequence->tokens,
                 .token_count = sequence->token_count,
                 .position = sequence->computed_count,
                 .row_count = row_count,
                 .output_count = MAX(0, end - sequence->wanted_position),
                 .causal = true,
                 .sampling = sequence->sampling,
                 .seed = sequence->seed};
    memcpy(run->pages, sequence->pages, sizeof run->pages);
    scheduler->planned[batch->run_count++] = sequence;
    batch->row_count += row_count;
    batch->output_count += run->output_count;
}

static void scheduler_plan_streams(Scheduler *scheduler) {
    Sequence *sequence;
    TAILQ_FOREACH (sequence, &scheduler->sequences, link) {
        if (!sequence->running || scheduler->batch.row_count == scheduler->capacity.row_count)
            return;
        if (pending_count(sequence) != 1) continue;
        while (sequence->running && !sequence_reserve(sequence, &scheduler->cache, 1)) {
            if (!scheduler_make_room(scheduler)) return;
        }
        if (sequence->running) scheduler_add_run(scheduler, sequence, 1);
    }
}

// A sequence starts only if its tokens fit with a page to spare for each that runs: one that had to
// give way at once would have done its work for nothing.
static bool scheduler_admit(Scheduler *scheduler, Sequence *sequence) {
    Cache *cache = &scheduler->cache;
    if (scheduler->running_count == scheduler->parallel || scheduler->fetch.count) return false;
    int cached_count = sequence_resume(sequence, cache);
    int missing_count = DIVIDE_UP(sequence->token_count, PAGE_TOKENS) - sequence->page_count;
    bool fits = (missing_count + scheduler->running_count) * cache->group_count <=
                pages_available(&cache->pool);
    if (!fits || (!sequence->fetched && sequence_plan_fetch(sequence, cache, &scheduler->fetch))) {
        sequence->fetched = fits; // pages that it has to wait with may be evicted again
        sequence_release(sequence, cache);
        return false;
    }
    if (!sequence->preempted) sequence->cached_count = cached_count;
    sequence->running = true;
    scheduler->first_waiting = TAILQ_NEXT(sequence, link);
    scheduler->running_count++;
    scheduler->waiting_count--;
    return true;
}

// Whether this step already computes the page that `sequence` needs next. It then waits, and shares
// it.
static bool scheduler_has_twin(const Scheduler *scheduler, const Sequence *sequence) {
    int page = sequence->computed_count / PAGE_TOKENS, end = (page + 1) * PAGE_TOKENS;
    for (int i = 0; end <= sequence->wanted_position && i < scheduler->batch.run_count; i++) {
        const Run *run = &scheduler->batch.runs[i];
        if (run->position < end && end <= run->position + run->row_count &&
            !memcmp(&scheduler->planned[i]->names[1 + page], &sequence->names[1 + page],
                    sizeof(PageName))) {
            return true;
        }
    }
    return false;
}

static void scheduler_plan_prompts(Scheduler *scheduler, int row_limit) {
    const Batch *batch = &scheduler->batch;
    Sequence *sequence;
    TAILQ_FOREACH (sequence, &scheduler->sequences, link) {
        if (batch->row_count == row_limit) return;
        if (!sequence->running) {
            if (!scheduler_admit(scheduler, sequence)) return;
        } else if (pending_count(sequence) == 1) {
            continue;
        } else { // another sequence may have computed the same tokens meanwhile
            int cached_count = sequence_resume(sequence, &scheduler->cache);
            if (!sequence->preempted) sequence->cached_count += cached_count;
        }
        if (scheduler_has_twin(scheduler, sequence)) continue;
        int outputs_left = scheduler->capacity.output_count - batch->output_count;
        int row_count = MIN(pending_count(sequence), row_limit - batch->row_count);
        row_count =
            MIN(row_count, sequence->wanted_position - sequence->computed_count + outputs_left);
        int reserved_count = sequence_reserve(sequence, &scheduler->cache, row_count);
        if (reserved_count) scheduler_add_run(scheduler, sequence, reserved_count);
        if (reserved_count < row_count) return;
    }
}

void scheduler_plan(Scheduler *scheduler) {
    Batch *batch = &scheduler->batch;
    batch->run_count = batch->row_count = batch->output_count = 0;
    scheduler->cache.pool.evicted_count = 0;
    while (!TAILQ_EMPTY(&scheduler->sequences)) {
        scheduler_plan_streams(scheduler);
        int stream_count = batch->row_count, row_limit = scheduler->capacity.row_count;
        if (stream_count) {
            row_limit =
                MIN(row_limit, stream_count + MAX(stream_count, PROMPT_ROWS_BESIDE_STREAMS));
        }
        scheduler_plan_prompts(scheduler, row_limit);
        // With no rows, unfinished prompts hold all the pages.
        if (batch->row_count || !scheduler_make_room(scheduler)) return;
    }
}

void scheduler_commit(Scheduler *scheduler) {
    for (int i = 0; i < scheduler->batch.run_count; i++) {
        const Run *run = &scheduler->batch.runs[i];
        sequence_commit(scheduler->planned[i], &scheduler->cache, run->row_count);
        scheduler->planned[i]->wanted_position += run->output_count;
    }
}
