#include "engine/scheduler.h"

#include <assert.h>
#include <stdlib.h>

#include "base/common.h"

// ---- Steps ----

static bool step_create(Step *step, const Capacity *capacity, int parallel) {
    *step = (Step){.batch.runs = calloc((size_t)parallel, sizeof(Run)),
                   .batch.samples = calloc((size_t)capacity->output_count, sizeof(Sample)),
                   .sequences = calloc((size_t)parallel, sizeof(Sequence *))};
    return step->batch.runs && step->batch.samples && step->sequences;
}

static void step_destroy(Step *step) {
    free(step->batch.runs);
    free(step->batch.samples);
    free(step->sequences);
}

static void step_clear(Step *step) {
    step->batch.run_count = step->batch.row_count = step->batch.output_count = 0;
    step->stream_count = step->prompt_row_count = 0;
}

// `run` has its rows and outputs, and gets the rest from the sequence.
static void step_add_run(Step *step, Sequence *sequence, Run run) {
    Batch *batch = &step->batch;
    run.tokens = sequence->tokens;
    run.token_count = sequence->token_count;
    run.causal = !sequence->is_whole;
    run.is_long = sequence->is_long;
    run.adapter = sequence->adapter;
    run.second_part = sequence->second_part;
    run.sampling = sequence->sampling;
    run.seed = sequence->seed;
    memcpy(run.pages, sequence->pages, sizeof run.pages);
    states_fill_run(&sequence->states, run.position, &run.state_before, &run.state_after);
    step->sequences[batch->run_count] = sequence;
    batch->runs[batch->run_count++] = run;
    batch->row_count += run.row_count;
    batch->output_count += run.output_count;
}

static void step_forget(Step *step, const Sequence *sequence) {
    for (int i = 0; i < step->batch.run_count; i++) {
        if (step->sequences[i] == sequence) step->sequences[i] = NULL;
    }
}

// ---- Sequences ----

// The most pages of a group that a sequence holds at once: its window, a step and a row ahead,
// which need not start with a page.
static int group_most_pages(const CacheGroup *group, int row_count) {
    return group->window ? DIVIDE_UP(group->window + row_count + 1, PAGE_TOKENS) + 1
                         : INT32_MAX / 2;
}

// What a running sequence needs at its next page boundary.
static int scheduler_spare_count(const Scheduler *scheduler) {
    return scheduler->cache.group_count + scheduler->cache.state_page_count;
}

// For a sequence that waits to get to its last token. At a boundary it has two states.
static int scheduler_pages_for(const Scheduler *scheduler, const Sequence *sequence) {
    int page_count = DIVIDE_UP(sequence->token_count, PAGE_TOKENS) - sequence->page_count;
    int sum = (2 - sequence->states.count) * sequence->states.page_count;
    for (int i = 0; i < scheduler->cache.group_count; i++)
        sum += MIN(page_count,
                   group_most_pages(&scheduler->cache.groups[i], scheduler->capacity.row_count));
    return sum;
}

uint64_t scheduler_least_pages(const Program *program, const Capacity *capacity, int context_size) {
    uint64_t sum = 2 * (uint64_t)capacity->state_page_count;
    // Twice a window: a sequence holds the one that it has resumed from while another is fetched.
    for (int i = 0; i < program->group_count; i++)
        sum += MIN(DIVIDE_UP(context_size, PAGE_TOKENS),
                   2 * group_most_pages(&program->groups[i], capacity->row_count));
    return sum;
}

bool scheduler_create(Scheduler *scheduler, const Program *program, const Capacity *capacity,
                      int parallel, Error *error) {
    *scheduler =
        (Scheduler){.cache = {.groups = program->groups,
                              .group_count = program->group_count,
                              .state_page_count = capacity->state_page_count,
                              .short_context = program->short_context},
                    .capacity = *capacity,
                    .parallel = MIN(parallel, capacity->row_count),
                    .fetch.items = calloc(DIVIDE_UP((size_t)capacity->context_size, PAGE_TOKENS) *
                                                  program->group_count +
                                              capacity->state_page_count,
                                          sizeof(FetchedPage)),
                    .step = &scheduler->steps[0],
                    .ahead = &scheduler->steps[1]};
    TAILQ_INIT(&scheduler->sequences);
    if (!scheduler->fetch.items || !step_create(scheduler->step, capacity, parallel) ||
        !step_create(scheduler->ahead, capacity, parallel)) {
        return error_memory(error);
    }
    return pages_create(&scheduler->cache.pool, capacity->page_count, error);
}

void scheduler_destroy(Scheduler *scheduler) {
    pages_destroy(&scheduler->cache.pool);
    free(scheduler->fetch.items);
    step_destroy(&scheduler->steps[0]);
    step_destroy(&scheduler->steps[1]);
}

static void scheduler_enqueue(Scheduler *scheduler, Sequence *sequence) {
    TAILQ_INSERT_TAIL(&scheduler->sequences, sequence, link);
    if (!scheduler->first_waiting) scheduler->first_waiting = sequence;
}

void scheduler_add(Scheduler *scheduler, Sequence *sequence) {
    Siblings *siblings = sequence->takes_turns ? sequence->siblings : NULL;
    scheduler->waiting_count++;
    scheduler->is_settled = false;
    sequence->is_in_line = siblings && siblings->leader;
    if (sequence->is_in_line) {
        TAILQ_INSERT_TAIL(&siblings->line, sequence, link);
        return;
    }
    if (siblings) {
        siblings->leader = sequence;
        TAILQ_INIT(&siblings->line);
    }
    scheduler_enqueue(scheduler, sequence);
}

// For a sequence that starts or leaves.
static void scheduler_pass_turn(Scheduler *scheduler, const Sequence *sequence) {
    Siblings *siblings = sequence->siblings;
    if (!siblings || siblings->leader != sequence) return;
    Sequence *next = siblings->leader = TAILQ_FIRST(&siblings->line);
    if (!next) return;
    TAILQ_REMOVE(&siblings->line, next, link);
    next->is_in_line = false;
    scheduler_enqueue(scheduler, next);
}

static int family_running_count(const Sequence *sequence) {
    return sequence->siblings ? sequence->siblings->running_count : sequence->running;
}

// Leaves its place in the list to the caller.
static void scheduler_set_running(Scheduler *scheduler, Sequence *sequence, bool running) {
    int change = running - sequence->running;
    sequence->running = running;
    scheduler->running_count += change;
    scheduler->waiting_count -= change;
    scheduler->is_settled = false;
    if (sequence->siblings) sequence->siblings->running_count += change;
}

static void scheduler_put_first_waiting(Scheduler *scheduler, Sequence *sequence) {
    if (sequence == scheduler->first_waiting) return;
    TAILQ_REMOVE(&scheduler->sequences, sequence, link);
    if (scheduler->first_waiting) {
        TAILQ_INSERT_BEFORE(scheduler->first_waiting, sequence, link);
    } else {
        TAILQ_INSERT_TAIL(&scheduler->sequences, sequence, link);
    }
    scheduler->first_waiting = sequence;
}

void scheduler_remove(Scheduler *scheduler, Sequence *sequence) {
    step_forget(scheduler->step, sequence);
    step_forget(scheduler->ahead, sequence);
    if (sequence->running) sequence_keep_turn(sequence, &scheduler->cache);
    sequence_release(sequence, &scheduler->cache);
    if (scheduler->first_waiting == sequence) scheduler->first_waiting = TAILQ_NEXT(sequence, link);
    SequenceList *list = sequence->is_in_line ? &sequence->siblings->line : &scheduler->sequences;
    TAILQ_REMOVE(list, sequence, link);
    scheduler_pass_turn(scheduler, sequence);
    scheduler_set_running(scheduler, sequence, false);
    scheduler->waiting_count--;
}

static void scheduler_preempt(Scheduler *scheduler, Sequence *sequence) {
    sequence_release(sequence, &scheduler->cache);
    sequence->fetched = false;
    sequence->preempted = true;
    sequence->repeats_draft = false;
    scheduler_set_running(scheduler, sequence, false);
    scheduler_put_first_waiting(scheduler, sequence);
    scheduler->preemption_count++;
}

static void scheduler_preempt_youngest(Scheduler *scheduler) {
    scheduler_preempt(scheduler, scheduler->first_waiting
                                     ? TAILQ_PREV(scheduler->first_waiting, SequenceList, link)
                                     : TAILQ_LAST(&scheduler->sequences, SequenceList));
}

void scheduler_vacate(Scheduler *scheduler) {
    while (scheduler->running_count) scheduler_preempt_youngest(scheduler);
    Sequence *sequence;
    TAILQ_FOREACH (sequence, &scheduler->sequences, link) sequence->fetched = false;
    scheduler->cache.pool.evicted_count = 0;
    pages_evict_all(&scheduler->cache.pool);
}

// ---- Planning ----

// Frees pages for an older sequence. False if it is better to wait for those of the fetch.
static bool scheduler_make_room(Scheduler *scheduler) {
    if (scheduler->fetch.count || !scheduler->running_count) return false;
    assert(scheduler->running_count > 1);
    scheduler_preempt_youngest(scheduler);
    return true;
}

static int pending_count(const Sequence *sequence) {
    return sequence->token_count - sequence->computed_count;
}

// A draft that is repeated lies within one page.
static bool is_stream(const Sequence *sequence) {
    return pending_count(sequence) == 1 ||
           (sequence->repeats_draft &&
            sequence->computed_count / PAGE_TOKENS == (sequence->token_count - 1) / PAGE_TOKENS &&
            sequence->wanted_position == sequence->token_count - 1);
}

// Returns for how many of `row_count` more rows the pool has room.
static int scheduler_reserve(Scheduler *scheduler, Sequence *sequence, int row_count) {
    Cache *cache = &scheduler->cache;
    if (!row_count || !states_reserve(&sequence->states, &cache->pool, sequence->computed_count))
        return 0;
    return sequence_reserve(sequence, cache, row_count);
}

static void scheduler_add_run(Scheduler *scheduler, Sequence *sequence, int row_count) {
    int end = sequence->computed_count + row_count;
    step_add_run(scheduler->step, sequence,
                 (Run){.position = sequence->computed_count,
                       .row_count = row_count,
                       .output_count = MAX(0, end - sequence->wanted_position)});
}

static void scheduler_plan_streams(Scheduler *scheduler) {
    Sequence *sequence;
    TAILQ_FOREACH (sequence, &scheduler->sequences, link) {
        if (!sequence->running || scheduler->step->batch.row_count == scheduler->capacity.row_count)
            return;
        if (!is_stream(sequence) || sequence->is_paused) continue;
        while (sequence->running && !scheduler_reserve(scheduler, sequence, 1)) {
            if (!scheduler_make_room(scheduler)) return;
        }
        if (!sequence->running) continue;
        int room = scheduler->capacity.row_count - scheduler->step->batch.row_count;
        scheduler_add_run(scheduler, sequence, MIN(pending_count(sequence), room));
    }
}

static bool scheduler_must_wait(const Scheduler *scheduler, const Sequence *sequence) {
    return scheduler->fetch.count || sequence->due_round > scheduler->answered_round;
}

// A sequence starts only if its tokens fit with a page to spare for each that runs: one that had to
// give way at once would have done its work for nothing.
static bool scheduler_admit(Scheduler *scheduler, Sequence *sequence) {
    Cache *cache = &scheduler->cache;
    if (scheduler_must_wait(scheduler, sequence)) return false;
    if (scheduler->running_count == scheduler->parallel) {
        sequence->fetched = false;
        return false;
    }
    int cached_count = sequence_resume(sequence, cache);
    bool fits = scheduler_pages_for(scheduler, sequence) +
                    scheduler->running_count * scheduler_spare_count(scheduler) <=
                pages_available(&cache->pool);
    if (!fits || (!sequence->fetched && sequence_plan_fetch(sequence, cache, &scheduler->fetch))) {
        sequence->fetched = fits; // pages that it has to wait with may be evicted again
        sequence_release(sequence, cache);
        return false;
    }
    sequence_keep_turn(sequence, cache);
    if (!sequence->preempted) sequence->cached_count = cached_count;
    scheduler_set_running(scheduler, sequence, true);
    scheduler->first_waiting = TAILQ_NEXT(sequence, link);
    scheduler_pass_turn(scheduler, sequence);
    return true;
}

// Of the waiting sequences, the first of the family with the fewest running goes to the front.
static Sequence *scheduler_pick_next(Scheduler *scheduler) {
    Sequence *next = scheduler->first_waiting;
    for (Sequence *other = next; other && family_running_count(next);
         other = TAILQ_NEXT(other, link)) {
        if (family_running_count(other) < family_running_count(next)) next = other;
    }
    scheduler_put_first_waiting(scheduler, next);
    return next;
}

// The youngest of the largest family, if that has at least two more running than `next`'s.
static Sequence *scheduler_find_surplus(const Scheduler *scheduler, const Sequence *next) {
    Sequence *surplus = NULL;
    int most = family_running_count(next) + 2;
    for (Sequence *other = TAILQ_FIRST(&scheduler->sequences); other->running;
         other = TAILQ_NEXT(other, link)) {
        if (family_running_count(other) < most) continue;
        most = family_running_count(other);
        surplus = other;
    }
    return surplus;
}

// Whether the pages that only larger families' running sequences hold would be enough for `next`.
static bool scheduler_surplus_has_room(const Scheduler *scheduler, const Sequence *next) {
    const Cache *cache = &scheduler->cache;
    int lacking_count = scheduler_pages_for(scheduler, next) - pages_available(&cache->pool);
    for (Sequence *other = TAILQ_FIRST(&scheduler->sequences); other->running;
         other = TAILQ_NEXT(other, link)) {
        bool is_surplus = family_running_count(other) >= family_running_count(next) + 2;
        lacking_count +=
            is_surplus ? -sequence_own_page_count(other, cache) : scheduler_spare_count(scheduler);
    }
    return lacking_count <= 0;
}

// Starts at most one sequence at the cost of larger families.
static void scheduler_even_out(Scheduler *scheduler) {
    while (scheduler->first_waiting) {
        Sequence *next = scheduler_pick_next(scheduler);
        Sequence *surplus = scheduler_find_surplus(scheduler, next);
        if (!surplus || scheduler_admit(scheduler, next) || scheduler_must_wait(scheduler, next))
            return;
        if (scheduler->running_count < scheduler->parallel &&
            !scheduler_surplus_has_room(scheduler, next))
            return;
        scheduler_preempt(scheduler, surplus);
        scheduler_put_first_waiting(scheduler, next);
    }
}

// Whether this step already computes the page that `sequence` needs next. It then waits, and shares
// it.
static bool scheduler_has_twin(const Scheduler *scheduler, const Sequence *sequence) {
    int page = sequence->computed_count / PAGE_TOKENS, end = (page + 1) * PAGE_TOKENS;
    for (int i = 0; end <= sequence->wanted_position && i < scheduler->step->batch.run_count; i++) {
        const Run *run = &scheduler->step->batch.runs[i];
        if (run->position < end && end <= run->position + run->row_count &&
            !memcmp(&scheduler->step->sequences[i]->names[1 + page], &sequence->names[1 + page],
                    sizeof(PageName))) {
            return true;
        }
    }
    return false;
}

static void scheduler_plan_prompts(Scheduler *scheduler, int row_limit) {
    const Batch *batch = &scheduler->step->batch;
    Sequence *sequence;
    TAILQ_FOREACH (sequence, &scheduler->sequences, link) {
        if (batch->row_count == row_limit) return;
        if (!sequence->running) {
            sequence = scheduler_pick_next(scheduler);
            bool has_rows =
                !sequence->is_whole || sequence->token_count <= row_limit - batch->row_count;
            if (!has_rows || !scheduler_admit(scheduler, sequence)) return;
        } else if (is_stream(sequence)) {
            continue;
        } else { // another sequence may have computed the same tokens meanwhile
            int cached_count = sequence_resume(sequence, &scheduler->cache);
            if (!sequence->preempted) sequence->cached_count += cached_count;
        }
        if (!sequence->is_whole && scheduler_has_twin(scheduler, sequence)) continue;
        int outputs_left = scheduler->capacity.output_count - batch->output_count;
        int row_count =
            MIN(pending_count(sequence) - sequence->is_paused, row_limit - batch->row_count);
        row_count =
            MIN(row_count, sequence->wanted_position - sequence->computed_count + outputs_left);
        int position = sequence->computed_count;
        row_count =
            states_cut(&sequence->states, position, position + row_count, sequence->token_count) -
            position;
        int reserved_count = scheduler_reserve(scheduler, sequence, row_count);
        if (reserved_count) scheduler_add_run(scheduler, sequence, reserved_count);
        if (reserved_count < row_count) return;
    }
}

// Returns for how many of `count` drafted tokens there is room. With a recurrent state they end
// with their page, where a snapshot is due, and that state goes to new pages.
static int scheduler_reserve_draft(Scheduler *scheduler, Sequence *sequence, int count) {
    States *states = &sequence->states;
    count = MIN(count, sequence_short_room(sequence, &scheduler->cache));
    if (scheduler->waiting_count || states->page_count)
        count = MIN(count, ROUND_UP(sequence->token_count, PAGE_TOKENS) - sequence->token_count);
    if (count && states->page_count &&
        (scheduler->waiting_count ||
         !states_branch(states, &scheduler->cache.pool, sequence->computed_count)))
        return 0;
    return sequence_reserve(sequence, &scheduler->cache, 1 + count) - 1;
}

// Drafts take only what is to spare: the rows of a step without prompts, and pages that are
// available while nobody waits.
static void scheduler_plan_drafts(Scheduler *scheduler) {
    Batch *batch = &scheduler->step->batch;
    int most =
        MIN(DRAFT_STEP_ROWS, MIN(scheduler->capacity.row_count, scheduler->capacity.output_count));
    int wanting_count = 0;
    for (int i = 0; i < batch->run_count; i++)
        wanting_count += scheduler->step->sequences[i]->draft_count > 0;
    for (int i = 0; i < batch->run_count && wanting_count && batch->row_count < most; i++) {
        Sequence *sequence = scheduler->step->sequences[i];
        if (!sequence->draft_count) continue;
        int count = MIN(sequence->draft_count, DIVIDE_UP(most - batch->row_count, wanting_count));
        wanting_count--;
        if (pending_count(sequence) != 1) continue;
        count = scheduler_reserve_draft(scheduler, sequence, count);
        Run *run = &batch->runs[i];
        states_fill_run(&sequence->states, run->position, &run->state_before, &run->state_after);
        run->row_count += count, run->output_count += count;
        batch->row_count += count, batch->output_count += count;
    }
}

bool scheduler_reads_prompt(const Scheduler *scheduler) {
    const Sequence *sequence = TAILQ_FIRST(&scheduler->sequences);
    while (sequence && sequence->running && is_stream(sequence))
        sequence = TAILQ_NEXT(sequence, link);
    return sequence && sequence->running;
}

// What a step has beside its streams.
static void scheduler_plan_rest(Scheduler *scheduler) {
    Step *step = scheduler->step;
    int stream_rows = step->batch.row_count, row_limit = scheduler->capacity.row_count;
    step->stream_count = step->batch.run_count;
    if (stream_rows && !scheduler->prompt_rows &&
        (scheduler->waiting_count || scheduler_reads_prompt(scheduler))) {
        scheduler->is_settled = false; // they have had no turn
        return;
    }
    if (stream_rows)
        row_limit = MIN(row_limit, stream_rows + MAX(step->stream_count, scheduler->prompt_rows));
    scheduler_plan_prompts(scheduler, row_limit);
    step->prompt_row_count = step->batch.row_count - stream_rows;
    if (!step->prompt_row_count) scheduler_plan_drafts(scheduler);
}

bool scheduler_has_paused(const Scheduler *scheduler) {
    const Sequence *sequence = TAILQ_FIRST(&scheduler->sequences);
    while (sequence && sequence->running && !sequence->is_paused)
        sequence = TAILQ_NEXT(sequence, link);
    return sequence && sequence->running;
}

static void scheduler_restart_outgrown(Scheduler *scheduler) {
    for (Sequence *sequence = TAILQ_FIRST(&scheduler->sequences), *next; sequence;
         sequence = next) {
        next = TAILQ_NEXT(sequence, link);
        if (sequence_short_room(sequence, &scheduler->cache) >= 0) continue;
        if (sequence->running) scheduler_preempt(scheduler, sequence);
        sequence->fetched = false;
        sequence_make_long(sequence);
    }
}

void scheduler_plan(Scheduler *scheduler) {
    const Batch *batch = &scheduler->step->batch;
    assert(!batch->row_count);
    scheduler->is_settled = true;
    scheduler->cache.pool.evicted_count = 0;
    if (scheduler->cache.short_context) scheduler_restart_outgrown(scheduler);
    scheduler_even_out(scheduler);
    while (!TAILQ_EMPTY(&scheduler->sequences)) {
        scheduler_plan_streams(scheduler);
        scheduler_plan_rest(scheduler);
        if (batch->row_count || scheduler_has_paused(scheduler)) return;
        if (!scheduler_make_room(scheduler)) return; // unfinished prompts hold all the pages
    }
}

// ---- Looking ahead ----

static int run_end(const Run *run) {
    return run->position + run->row_count;
}

// Whether the token that the run draws will have to be computed.
static bool run_goes_on(const Run *run, const Sequence *sequence) {
    return sequence && run_end(run) + 1 < sequence->token_capacity;
}

static bool scheduler_can_plan_ahead(const Scheduler *scheduler) {
    const Step *step = scheduler->step;
    int drawing_count = 0, row_count = 0, lacking_count = 0;
    for (int i = 0; i < step->batch.run_count; i++) {
        const Run *run = &step->batch.runs[i];
        const Sequence *sequence = step->sequences[i];
        if (run_draft_count(run)) return false;
        drawing_count += sequence && run_end(run) >= sequence->token_count;
        if (!run_goes_on(run, sequence)) continue;
        // The token that this run draws would make it long.
        if (sequence_short_room(sequence, &scheduler->cache) <= 0) return false;
        row_count++;
        lacking_count += states_lacking_count(&sequence->states, run_end(run));
        if (run_end(run) == sequence->page_count * PAGE_TOKENS)
            lacking_count += scheduler->cache.group_count;
    }
    // Those that the last plan left waiting go on waiting as long as its streams stay the same.
    bool is_repeat = scheduler->is_settled && row_count == step->batch.row_count;
    return row_count && drawing_count == scheduler->running_count && !scheduler->fetch.count &&
           (!scheduler->waiting_count || is_repeat) &&
           lacking_count <= pages_available(&scheduler->cache.pool);
}

bool scheduler_plan_ahead(Scheduler *scheduler) {
    if (!scheduler_can_plan_ahead(scheduler)) return false;
    const Step *step = scheduler->step;
    scheduler->cache.pool.evicted_count = 0;
    for (int i = 0, output_count = 0; i < step->batch.run_count; i++) {
        const Run *run = &step->batch.runs[i];
        Sequence *sequence = step->sequences[i];
        output_count += run->output_count;
        if (!run_goes_on(run, sequence)) continue;
        sequence_reserve(sequence, &scheduler->cache, run->row_count + 1);
        states_reserve(&sequence->states, &scheduler->cache.pool, run_end(run));
        step_add_run(scheduler->ahead, sequence,
                     (Run){.position = run_end(run),
                           .row_count = 1,
                           .output_count = 1,
                           .earlier_output = output_count});
    }
    scheduler->ahead->stream_count = scheduler->ahead->batch.run_count;
    return true;
}

void scheduler_drop_ahead(Scheduler *scheduler) {
    step_clear(scheduler->ahead);
}

// ---- After a step ----

void scheduler_commit(Scheduler *scheduler) {
    const Step *step = scheduler->step;
    for (int i = 0; i < step->batch.run_count; i++) {
        const Run *run = &step->batch.runs[i];
        if (!step->sequences[i] || run_draft_count(run)) continue;
        sequence_commit(step->sequences[i], &scheduler->cache, run->row_count);
        step->sequences[i]->wanted_position += run->output_count;
        step->sequences[i]->repeats_draft = false;
    }
}

void scheduler_commit_draft(Scheduler *scheduler, Sequence *sequence, const Run *run,
                            int kept_count) {
    sequence->repeats_draft = sequence->states.page_count && kept_count < run_draft_count(run);
    if (!sequence->repeats_draft) sequence_commit(sequence, &scheduler->cache, 1 + kept_count);
    sequence->wanted_position += 1 + kept_count;
}

void scheduler_advance(Scheduler *scheduler) {
    Step *over = scheduler->step;
    step_clear(over);
    scheduler->step = scheduler->ahead;
    scheduler->ahead = over;
}
