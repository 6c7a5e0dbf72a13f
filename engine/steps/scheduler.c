#include "engine/steps/scheduler.h"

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
    step->catches_up = false;
}

// The rows from `position` on that have to be one run, since they see each other; or 0.
static int two_way_rows(const Sequence *sequence, int position) {
    const PictureRange *range =
        sequence->has_two_way_pictures ? sequence_next_picture(sequence, position) : NULL;
    return range && range->position <= position ? range->position + range->row_count - position : 0;
}

// `run` has its rows and outputs, and gets the rest from the sequence.
static void step_add_run(Step *step, const Cache *cache, Sequence *sequence, Run run) {
    Batch *batch = &step->batch;
    run.tokens = sequence->tokens;
    run.token_count = sequence->token_count;
    run.causal = !sequence->is_whole && !two_way_rows(sequence, run.position);
    run.pictures = sequence->pictures;
    run.picture_count = sequence->picture_count;
    run.is_long = sequence->is_long;
    run.adapter = sequence->adapter;
    run.second_part = sequence->second_part;
    run.pooling_start = sequence->pooling_start;
    run.sampling = sequence->sampling;
    run.seed = sequence->seed;
    memcpy(run.pages, sequence->pages, sizeof run.pages);
    if (cache->memory_page_count) {
        run.pages[cache->group_count] = sequence->memory.table;
        run.memory_count = cache->groups[cache->group_count].memory_size;
        run.wants_scores = sequence->wants_scores && run.output_count;
    }
    states_fill_run(&sequence->states, run.position, &run.state_before, &run.state_after);
    if (run.position + run.row_count > sequence->slept_count) sequence->slept_count = 0;
    step->catches_up |= sequence->slept_count > 0;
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

bool scheduler_create(Scheduler *scheduler, const Program *program, const Capacity *capacity,
                      int parallel, Error *error) {
    int memory_page_count = DIVIDE_UP(program_memory_size(program), PAGE_TOKENS);
    *scheduler = (Scheduler){
        .cache = {.groups = program->groups,
                  .group_count = program->group_count - (memory_page_count > 0),
                  .memory_page_count = memory_page_count,
                  .state_page_count = capacity->state_page_count,
                  .short_context = program->short_context},
        .capacity = *capacity,
        .parallel = MIN(parallel, capacity->row_count),
        .fetch.items =
            calloc(DIVIDE_UP((size_t)capacity->context_size, PAGE_TOKENS) * program->group_count +
                       capacity->state_page_count + memory_page_count,
                   sizeof(FetchedPage)),
        .lone_prompt_rows = capacity->row_count,
        .draft_rows = DRAFT_STEP_ROWS,
        .prompts = calloc((size_t)parallel, sizeof(Sequence *)),
        .fairness = {.turn_tokens = TURN_TOKENS, .most_overtaking_rows = capacity->row_count},
        .step = &scheduler->steps[0],
        .ahead = &scheduler->steps[1]};
    TAILQ_INIT(&scheduler->sequences);
    if (!scheduler->fetch.items || !scheduler->prompts ||
        !step_create(scheduler->step, capacity, parallel) ||
        !step_create(scheduler->ahead, capacity, parallel)) {
        return error_memory(error);
    }
    return pages_create(&scheduler->cache.pool, capacity->page_count, error);
}

void scheduler_destroy(Scheduler *scheduler) {
    pages_destroy(&scheduler->cache.pool);
    free(scheduler->fetch.items);
    free(scheduler->prompts);
    step_destroy(&scheduler->steps[0]);
    step_destroy(&scheduler->steps[1]);
}

static void scheduler_enqueue(Scheduler *scheduler, Sequence *sequence) {
    TAILQ_INSERT_TAIL(&scheduler->sequences, sequence, link);
    if (!scheduler->first_waiting) scheduler->first_waiting = sequence;
}

bool scheduler_add(Scheduler *scheduler, Sequence *sequence, Error *error) {
    if (!fairness_join(&scheduler->fairness, sequence)) return error_memory(error);
    Siblings *siblings = sequence->takes_turns ? sequence->siblings : NULL;
    scheduler->waiting_count++;
    scheduler->is_settled = false;
    sequence->is_in_line = siblings && siblings->leader;
    if (sequence->is_in_line) {
        TAILQ_INSERT_TAIL(&siblings->line, sequence, link);
        return true;
    }
    if (siblings) {
        siblings->leader = sequence;
        TAILQ_INIT(&siblings->line);
    }
    scheduler_enqueue(scheduler, sequence);
    return true;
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

// Leaves its place in the list to the caller.
static void scheduler_set_running(Scheduler *scheduler, Sequence *sequence, bool running) {
    int change = running - sequence->running;
    sequence->running = running;
    scheduler->running_count += change;
    scheduler->waiting_count -= change;
    scheduler->is_settled = false;
    if (change) fairness_note_running(&scheduler->fairness, sequence);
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

// Takes its pages back. Leaves its place in the list to the caller.
static void scheduler_stop(Scheduler *scheduler, Sequence *sequence) {
    sequence->furthest_count = MAX(sequence->furthest_count, sequence->computed_count);
    sequence->lost_count = 0;
    sequence_release(sequence, &scheduler->cache);
    sequence->preempted |= sequence->running;
    sequence->fetched = sequence->repeats_draft = false;
    scheduler_set_running(scheduler, sequence, false);
}

void scheduler_remove(Scheduler *scheduler, Sequence *sequence) {
    step_forget(scheduler->step, sequence);
    step_forget(scheduler->ahead, sequence);
    if (sequence->running) sequence_keep_turn(sequence, &scheduler->cache);
    scheduler_stop(scheduler, sequence);
    if (scheduler->first_waiting == sequence) scheduler->first_waiting = TAILQ_NEXT(sequence, link);
    SequenceList *list = sequence->is_in_line ? &sequence->siblings->line : &scheduler->sequences;
    TAILQ_REMOVE(list, sequence, link);
    scheduler_pass_turn(scheduler, sequence);
    fairness_leave(sequence);
    scheduler->waiting_count--;
}

static void scheduler_preempt(Scheduler *scheduler, Sequence *sequence) {
    scheduler_stop(scheduler, sequence);
    scheduler_put_first_waiting(scheduler, sequence);
    scheduler->preemption_count++;
}

static void scheduler_preempt_weakest(Scheduler *scheduler) {
    scheduler_preempt(scheduler, fairness_pick_victim(&scheduler->sequences, NULL));
}

void scheduler_note_round(Scheduler *scheduler, uint64_t round) {
    scheduler->is_settled &= round == scheduler->answered_round;
    scheduler->answered_round = round;
}

void scheduler_vacate(Scheduler *scheduler) {
    while (scheduler->running_count) scheduler_preempt_weakest(scheduler);
    Sequence *sequence;
    TAILQ_FOREACH (sequence, &scheduler->sequences, link) {
        sequence->fetched = false;
        sequence->slept_count = sequence->furthest_count;
    }
    scheduler->cache.pool.evicted_count = 0;
    pages_evict_all(&scheduler->cache.pool);
}

// A draft that is repeated lies within one page.
static bool is_stream(const Sequence *sequence) {
    if (memory_is_awaited(&sequence->memory)) return false;
    return (sequence_pending_count(sequence) == 1 && !sequence->is_whole) ||
           (sequence->repeats_draft &&
            sequence->computed_count / PAGE_TOKENS == (sequence->token_count - 1) / PAGE_TOKENS &&
            sequence->wanted_position == sequence->token_count - 1);
}

// ---- Starting ----

static int scheduler_pages_for(const Scheduler *scheduler, const Sequence *sequence) {
    return sequence_lacking_pages(sequence, &scheduler->cache, scheduler->capacity.row_count);
}

// What is kept free for a running sequence: the rest of its prompt, and its next page boundary.
static int scheduler_pages_owed(const Scheduler *scheduler, const Sequence *sequence) {
    return (is_stream(sequence) ? 0 : scheduler_pages_for(scheduler, sequence)) +
           scheduler->cache.group_count + scheduler->cache.state_page_count;
}

static bool scheduler_must_wait(const Scheduler *scheduler, const Sequence *sequence) {
    return scheduler->fetch.count || sequence->due_round > scheduler->answered_round;
}

// For the first that waits. It starts only if its tokens fit beside what the running ones are owed:
// one that had to give way at once would have done its work for nothing.
static bool scheduler_admit(Scheduler *scheduler, Sequence *sequence) {
    Cache *cache = &scheduler->cache;
    if (scheduler_must_wait(scheduler, sequence)) return false;
    if (scheduler->running_count == scheduler->parallel) {
        sequence->fetched = false;
        return false;
    }
    int cached_count = sequence_resume(sequence, cache);
    sequence->lost_count = MAX(sequence->lost_count, sequence->furthest_count - cached_count);
    int needed_count = scheduler_pages_for(scheduler, sequence);
    FOR_RUNNING (other, &scheduler->sequences)
        needed_count += scheduler_pages_owed(scheduler, other);
    bool fits = needed_count <= pages_available(&cache->pool);
    if (!fits || (!sequence->fetched && sequence_plan_fetch(sequence, cache, &scheduler->fetch))) {
        sequence->fetched = fits; // pages that it has to wait with may be evicted again
        sequence_release(sequence, cache);
        return false;
    }
    sequence_keep_turn(sequence, cache);
    memory_reserve(&sequence->memory, &cache->pool);
    if (!sequence->preempted) sequence->cached_count = cached_count;
    scheduler_set_running(scheduler, sequence, true);
    scheduler->first_waiting = TAILQ_NEXT(sequence, link);
    scheduler_pass_turn(scheduler, sequence);
    return true;
}

// Whether `next` would fit, if all that have to give way to it did.
static bool scheduler_victims_have_room(const Scheduler *scheduler, const Sequence *next) {
    const Cache *cache = &scheduler->cache;
    int lacking_count = scheduler_pages_for(scheduler, next) - pages_available(&cache->pool);
    bool any_stays = false;
    FOR_RUNNING (other, &scheduler->sequences) {
        bool stays = !fairness_gives_way(other, next);
        lacking_count +=
            stays ? scheduler_pages_owed(scheduler, other) : -sequence_own_page_count(other, cache);
        any_stays |= stays;
    }
    return lacking_count <= 0 || !any_stays;
}

// For `next`, which lacks a place or pages. NULL if it has to wait.
static Sequence *scheduler_find_victim(const Scheduler *scheduler, const Sequence *next) {
    Sequence *victim = fairness_pick_victim(&scheduler->sequences, next);
    if (scheduler->running_count == scheduler->parallel)
        return victim ?: fairness_pick_outranked(&scheduler->sequences);
    return victim && scheduler_victims_have_room(scheduler, next) ? victim : NULL;
}

// Starts those that there is room for, and then at most one out of turn or at the cost of others.
static void scheduler_start_waiting(Scheduler *scheduler) {
    int whole_rows_left = scheduler->capacity.row_count;
    Sequence *passing = NULL;
    for (bool has_preempted = false; scheduler->first_waiting;) {
        Sequence *next = passing ?: fairness_pick_next(scheduler->first_waiting);
        scheduler_put_first_waiting(scheduler, next); // where it wins later ties
        if (next->is_whole && next->token_count > whole_rows_left) return;
        if (scheduler_admit(scheduler, next)) {
            if (has_preempted || passing) return;
            whole_rows_left -= next->is_whole ? next->token_count : 0;
            continue;
        }
        if (scheduler_must_wait(scheduler, next)) return;
        Sequence *victim = scheduler_find_victim(scheduler, next);
        if (victim) {
            scheduler_preempt(scheduler, victim);
            has_preempted = true;
            continue;
        }
        if (has_preempted || passing) return;
        passing = fairness_pick_short(&scheduler->sequences, scheduler->capacity.row_count);
        if (!passing) return;
    }
}

// ---- Planning ----

// Frees pages for the other sequences. False if it is better to wait for those of the fetch.
static bool scheduler_make_room(Scheduler *scheduler) {
    if (scheduler->fetch.count || !scheduler->running_count) return false;
    assert(scheduler->running_count > 1);
    scheduler_preempt_weakest(scheduler);
    return true;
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
    step_add_run(scheduler->step, &scheduler->cache, sequence,
                 (Run){.position = sequence->computed_count,
                       .row_count = row_count,
                       .output_count = MAX(0, end - sequence->wanted_position)});
}

static bool wants_stream_row(const Sequence *sequence) {
    return is_stream(sequence) && !sequence->is_paused;
}

static bool scheduler_reserve_streams(Scheduler *scheduler) {
    FOR_RUNNING (sequence, &scheduler->sequences) {
        if (wants_stream_row(sequence) && !scheduler_reserve(scheduler, sequence, 1)) return false;
    }
    return true;
}

// All get their pages first, since any of them may have to give way.
static void scheduler_plan_streams(Scheduler *scheduler) {
    while (!scheduler_reserve_streams(scheduler) && scheduler_make_room(scheduler)) {
    }
    FOR_RUNNING (sequence, &scheduler->sequences) {
        int room = scheduler->capacity.row_count - scheduler->step->batch.row_count;
        if (room && wants_stream_row(sequence) && scheduler_reserve(scheduler, sequence, 1))
            scheduler_add_run(scheduler, sequence, MIN(sequence_pending_count(sequence), room));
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

// How many of `room` rows a prompt can use, if the pool has their pages.
static int scheduler_chunk_rows(Scheduler *scheduler, Sequence *sequence, int room) {
    // Another sequence may have computed the same tokens meanwhile.
    int cached_count = sequence_resume(sequence, &scheduler->cache);
    if (!sequence->preempted) sequence->cached_count += cached_count;
    if (!sequence->is_whole && scheduler_has_twin(scheduler, sequence)) return 0;
    int position = sequence->computed_count;
    int outputs_left = scheduler->capacity.output_count - scheduler->step->batch.output_count;
    int row_count = MIN(sequence_pending_count(sequence) - sequence->is_paused, room);
    row_count = MIN(row_count, sequence->wanted_position - position + outputs_left);
    row_count = MIN(row_count, sequence_featured_count(sequence));
    const PictureRange *range =
        sequence->has_two_way_pictures ? sequence_next_picture(sequence, position) : NULL;
    if (row_count && two_way_rows(sequence, position)) { // whatever the pace
        row_count = two_way_rows(sequence, position);
        return scheduler->step->batch.row_count + row_count <= scheduler->capacity.row_count
                   ? row_count
                   : 0;
    }
    if (range) row_count = MIN(row_count, MAX(0, range->position - position));
    return states_cut(&sequence->states, position, position + row_count, sequence->token_count) -
           position;
}

static void scheduler_plan_prompts(Scheduler *scheduler, int row_limit) {
    const Step *step = scheduler->step;
    PromptList prompts = {scheduler->prompts};
    FOR_RUNNING (sequence, &scheduler->sequences) {
        if (!is_stream(sequence)) prompts.items[prompts.count++] = sequence;
    }
    // Where rows are slow, those of a long prompt would hold up the first token of a short one.
    bool rows_are_slow = !step->stream_count && row_limit < scheduler->capacity.row_count;
    for (bool is_hurried = false; prompts.count && step->batch.row_count < row_limit;) {
        PromptTurn turn = fairness_take_prompt(&scheduler->fairness, &prompts);
        Sequence *sequence = turn.sequence;
        int row_count =
            scheduler_chunk_rows(scheduler, sequence, row_limit - step->batch.row_count);
        bool ends = row_count == sequence_pending_count(sequence);
        if (!row_count || (is_hurried && !ends)) continue;
        int reserved_count = scheduler_reserve(scheduler, sequence, row_count);
        if (reserved_count < two_way_rows(sequence, sequence->computed_count)) reserved_count = 0;
        if (reserved_count) scheduler_add_run(scheduler, sequence, reserved_count);
        fairness_note_rows(&scheduler->fairness, turn, reserved_count);
        if (reserved_count < row_count) return;
        is_hurried |= rows_are_slow && turn.overtakes && ends &&
                      sequence->computed_count == sequence->cached_count;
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
    int pending_count = sequence_pending_count(sequence);
    return sequence_reserve(sequence, &scheduler->cache, pending_count + count) - pending_count;
}

// Drafts take only what is to spare: the rows of a step without prompts, and pages that are
// available while nobody waits.
static void scheduler_plan_drafts(Scheduler *scheduler) {
    Batch *batch = &scheduler->step->batch;
    int most = MIN(scheduler->draft_rows,
                   MIN(scheduler->capacity.row_count, scheduler->capacity.output_count));
    int wanting_count = 0;
    for (int i = 0; i < batch->run_count; i++)
        wanting_count += scheduler->step->sequences[i]->draft_count > 0;
    for (int i = 0; i < batch->run_count && wanting_count && batch->row_count < most; i++) {
        Sequence *sequence = scheduler->step->sequences[i];
        if (!sequence->draft_count) continue;
        int count = MIN(sequence->draft_count, DIVIDE_UP(most - batch->row_count, wanting_count));
        wanting_count--;
        count = scheduler_reserve_draft(scheduler, sequence, count);
        Run *run = &batch->runs[i];
        states_fill_run(&sequence->states, run->position, &run->state_before, &run->state_after);
        run->row_count += count, run->output_count += count;
        batch->row_count += count, batch->output_count += count;
    }
}

void scheduler_cut_draft(Scheduler *scheduler, int run, int count) {
    Batch *batch = &scheduler->step->batch;
    int cut_count = run_draft_count(&batch->runs[run]) - count;
    batch->runs[run].row_count -= cut_count, batch->runs[run].output_count -= cut_count;
    batch->row_count -= cut_count, batch->output_count -= cut_count;
}

bool scheduler_reads_prompt(const Scheduler *scheduler) {
    FOR_RUNNING (sequence, &scheduler->sequences) {
        if (!is_stream(sequence) && sequence_featured_count(sequence)) return true;
    }
    return false;
}

static bool scheduler_awaits_encoder(const Scheduler *scheduler) {
    FOR_RUNNING (sequence, &scheduler->sequences) {
        if (memory_is_awaited(&sequence->memory)) return true;
        if (sequence->picture_count && !sequence_featured_count(sequence)) return true;
    }
    return false;
}

// What a step has beside its streams.
static void scheduler_plan_rest(Scheduler *scheduler) {
    Step *step = scheduler->step;
    int stream_rows = step->batch.row_count;
    step->stream_count = step->batch.run_count;
    if (stream_rows && !scheduler->prompt_rows && scheduler_reads_prompt(scheduler)) return;
    int prompt_rows =
        stream_rows ? MAX(step->stream_count, scheduler->prompt_rows) : scheduler->lone_prompt_rows;
    scheduler_plan_prompts(scheduler,
                           MIN(scheduler->capacity.row_count, stream_rows + prompt_rows));
    step->prompt_row_count = step->batch.row_count - stream_rows;
    if (!step->prompt_row_count) scheduler_plan_drafts(scheduler);
}

bool scheduler_has_paused(const Scheduler *scheduler) {
    FOR_RUNNING (sequence, &scheduler->sequences) {
        if (sequence->is_paused) return true;
    }
    return false;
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
    scheduler_start_waiting(scheduler);
    while (!TAILQ_EMPTY(&scheduler->sequences)) {
        scheduler_plan_streams(scheduler);
        scheduler_plan_rest(scheduler);
        if (batch->row_count || scheduler_has_paused(scheduler) ||
            scheduler_awaits_encoder(scheduler))
            return;
        if (!scheduler_make_room(scheduler)) return; // unfinished prompts hold all the pages
    }
}

void scheduler_plan_alone(Scheduler *scheduler, Sequence *sequence, int row_count) {
    assert(TAILQ_EMPTY(&scheduler->sequences) && !scheduler->step->batch.row_count);
    scheduler->cache.pool.evicted_count = 0;
    int position = sequence->computed_count;
    row_count =
        states_cut(&sequence->states, position, position + row_count, sequence->token_count) -
        position;
    scheduler_add_run(scheduler, sequence, scheduler_reserve(scheduler, sequence, row_count));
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
        if (scheduler->waiting_count && run_end(run) == sequence->turn_end) return false;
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
        step_add_run(scheduler->ahead, &scheduler->cache, sequence,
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
    if (!sequence->repeats_draft)
        sequence_commit(sequence, &scheduler->cache, run->token_count - run->position + kept_count);
    sequence->wanted_position += 1 + kept_count;
}

void scheduler_advance(Scheduler *scheduler) {
    Step *over = scheduler->step;
    step_clear(over);
    scheduler->step = scheduler->ahead;
    scheduler->ahead = over;
}
