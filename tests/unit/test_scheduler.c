// The scheduler, without a model. A stand-in device writes into each page slot a hash of all tokens
// up to it, and checks every slot that a row would read: a page that is stale, shared wrongly or
// given back too soon shows as a wrong hash.
#include <stdlib.h>

#include "base/common.h"
#include "engine/hearing/listener.h"
#include "engine/steps/scheduler.h"
#include "tests/support/testing.h"

enum {
    CONTEXT = 160,
    CONTEXT_PAGES = CONTEXT / PAGE_TOKENS,
    JOBS = 40, // of a random load
    MOST_JOBS = 128,
    CALLERS = 5,
    MOST_PAGES = 128,
    PLENTY_OF_PAGES = JOBS * CONTEXT_PAGES,
    STORED_PAGES = 256,
    PROMPT_ROWS = 64,
};

typedef struct {
    Sequence sequence;
    enum { JOB_UNUSED, JOB_ACTIVE, JOB_DONE } state;
    int next_output; // the position whose sample has to come next
} Job;

typedef struct {
    PageRecord record;
    uint64_t slots[PAGE_TOKENS];
} Stored;

typedef struct {
    uint64_t random;
    Program program;
    Scheduler scheduler;
    Job jobs[MOST_JOBS];
    int job_count, active_count;
    int caller, priority; // of the jobs that are made next
    Siblings groups[3];
    uint64_t slots[PLENTY_OF_PAGES][PAGE_TOKENS];
    Stored stored[STORED_PAGES]; // a lower tier, which forgets at random
    bool looks_ahead, drafts, takes_turns;
    bool has_mishaps;       // answers end early, and steps that were planned ahead are dropped
    int encoded_page_count; // of the memory that is being filled
    long computed_count, fetched_count, ahead_count, kept_count;
} World;

static int below(World *world, int limit) {
    return (int)(random_next(&world->random) % (uint64_t)limit);
}

static const Program ONE_GROUP = {.group_count = 1};

static World *world_open(uint64_t seed, Program program, Capacity capacity, int parallel) {
    World *world = calloc(1, sizeof *world);
    assert_non_null(world);
    world->random = seed;
    world->program = program;
    Error error;
    assert_true(scheduler_create(&world->scheduler, &world->program, &capacity, parallel, &error));
    world->scheduler.prompt_rows = PROMPT_ROWS;
    return world;
}

static World *world_open_plain(int page_count) {
    return world_open(0, ONE_GROUP, (Capacity){128, 8, CONTEXT, page_count}, 8);
}

static Stored *stored_place(World *world, const PageName *name, int group) {
    return &world->stored[(name->bytes[0] + group) % STORED_PAGES];
}

static bool world_is_stored(void *world, const PageName *name, int group) {
    const PageRecord *record = &stored_place(world, name, group)->record;
    return record->group == group && !name_compare(&record->name, name);
}

static void world_add_store(World *world) {
    world->scheduler.cache.is_stored = world_is_stored;
    world->scheduler.cache.context = world;
}

static void world_save(World *world, const PageRecord *record) {
    Stored *stored = stored_place(world, &record->name, record->group);
    stored->record = *record;
    memcpy(stored->slots, world->slots[record->page], sizeof stored->slots);
}

static void world_save_evicted(World *world) {
    const PagePool *pool = &world->scheduler.cache.pool;
    for (int i = 0; i < pool->evicted_count; i++) world_save(world, &pool->evicted[i]);
}

static void world_finish_fetch(World *world) {
    Fetch *fetch = &world->scheduler.fetch;
    for (FetchedPage *item = fetch->items; item < fetch->items + fetch->count; item++) {
        const PageRecord *wanted = &item->wanted;
        if (item->evicted.page != NO_PAGE) world_save(world, &item->evicted);
        if (item->is_filled || !world_is_stored(world, &wanted->name, wanted->group)) continue;
        memcpy(world->slots[wanted->page], stored_place(world, &wanted->name, wanted->group)->slots,
               sizeof *world->slots);
        item->is_filled = true;
        world->fetched_count++;
    }
    fetch_finish(fetch, &world->scheduler.cache);
}

static void world_close(World *world) {
    world_finish_fetch(world);
    assert_int_equal(world->scheduler.cache.pool.used_count, 0);
    assert_true(LIST_EMPTY(&world->scheduler.fairness.callers));
    for (size_t i = 0; i < COUNT_OF(world->groups); i++)
        assert_true(!world->groups[i].running_count && !world->groups[i].leader);
    for (int i = 0; i < world->job_count; i++) sequence_destroy(&world->jobs[i].sequence);
    scheduler_destroy(&world->scheduler);
    free(world);
}

// Prompts of one story start alike.
static Job *job_create(World *world, int story, int prompt_size, int answer_size) {
    int32_t prompt[CONTEXT];
    for (int i = 0; i < prompt_size; i++) prompt[i] = story * 1000 + i;
    Job *job = &world->jobs[world->job_count++];
    const Cache *cache = &world->scheduler.cache;
    PageName root = {{cache->memory_page_count ? 50 * story : 0}}; // each story has its sound
    Error error;
    assert_true(sequence_create(&job->sequence, prompt, prompt_size, prompt_size + answer_size,
                                cache, &root, &error));
    job->sequence.states.marks[MARK_PROMPT_END] = prompt_size - 1;
    job->sequence.caller_id = (uint64_t)world->caller;
    job->sequence.priority = world->priority;
    job->state = JOB_ACTIVE;
    job->next_output = prompt_size - 1;
    world->active_count++;
    return job;
}

static Job *job_add(World *world, Job *job) {
    assert_true(scheduler_add(&world->scheduler, &job->sequence, &(Error){0}));
    return job;
}

static Job *job_start(World *world, int story, int prompt_size, int answer_size) {
    Job *job = job_create(world, story, prompt_size, answer_size);
    return job_add(world, job);
}

static Job *sibling_start(World *world, int story, int prompt_size, int answer_size) {
    Job *job = job_create(world, story, prompt_size, answer_size);
    job->sequence.siblings = &world->groups[story];
    job->sequence.takes_turns = world->takes_turns;
    return job_add(world, job);
}

static void job_end(World *world, Job *job) {
    scheduler_remove(&world->scheduler, &job->sequence);
    job->state = JOB_DONE;
    world->active_count--;
}

static uint64_t hash_tokens(const Run *run, const Sample *earlier, uint64_t hash, int first,
                            int end) {
    for (int position = first; position < end; position++) {
        hash += (uint64_t)(position < run->token_count || !run->earlier_output
                               ? run->tokens[position]
                               : earlier[run->earlier_output - 1].token);
        hash = random_next(&hash);
    }
    return hash;
}

// A long run's pages differ from those of a short one with the same tokens.
static uint64_t group_seed(const Run *run, int group) {
    return (uint64_t)group + (run->is_long ? 1000 : 0);
}

// Each page of a state has a hash of all tokens so far in its first slot.
static void compute_state(World *world, const Run *run, const Sample *earlier) {
    const Cache *cache = &world->scheduler.cache;
    for (int i = 0; i < cache->state_page_count; i++) {
        uint64_t seed = group_seed(run, 100 + i),
                 hash = hash_tokens(run, earlier, seed, 0, run->position);
        assert_int_equal(run->state_before ? world->slots[run->state_before[i]][0] : seed, hash);
        assert_int_equal(pages_reference_count(&cache->pool, run->state_after[i]), 1);
        world->slots[run->state_after[i]][0] =
            hash_tokens(run, earlier, hash, run->position, run->position + run->row_count);
    }
}

// Each page of a memory has this in its first slot.
static uint64_t memory_mark(const int32_t *tokens, int page) {
    return (uint64_t)tokens[0] + 1 + (uint64_t)page;
}

// Like the listener, it goes on with what it has started, a few pages at a time.
static void world_encode(World *world) {
    PagePool *pool = &world->scheduler.cache.pool;
    Sequence *sequence = (Sequence *)listener_next(&world->scheduler.sequences);
    if (!sequence) return;
    Memory *memory = &sequence->memory;
    if (memory->state == MEMORY_EMPTY) world->encoded_page_count = 0;
    memory->state = MEMORY_FILLING;
    int end = world->encoded_page_count + 1 + below(world, 3), *page = &world->encoded_page_count;
    for (; *page < MIN(end, memory->page_count); ++*page) {
        assert_int_equal(pages_reference_count(pool, memory->table[*page]), 1);
        world->slots[memory->table[*page]][0] = memory_mark(sequence->tokens, *page);
    }
    if (*page == memory->page_count) memory_commit(memory, pool, &sequence->names[0], false);
}

static void check_memory(const World *world, const Run *run) {
    const Cache *cache = &world->scheduler.cache;
    assert_int_equal(run->memory_count, program_memory_size(&world->program));
    for (int i = 0; i < cache->memory_page_count; i++)
        assert_int_equal(world->slots[run->pages[cache->group_count][i]][0],
                         memory_mark(run->tokens, i));
}

// Returns the token that follows the run. `earlier` is what each output of the step before drew.
static int32_t compute_run(World *world, const Run *run, const Sample *earlier) {
    uint64_t hash = 0;
    int short_context = world->scheduler.cache.short_context;
    int length = MAX(run->token_count, run->position + run->row_count);
    assert_int_equal(run->is_long, short_context && length > short_context);
    assert_int_equal(run->is_long, short_context && run->token_count > short_context);
    for (int group = 0; group < world->scheduler.cache.group_count; group++) {
        int first = group_first_visible(&world->program.groups[group], run->position);
        hash = group_seed(run, group);
        for (int position = 0; position < run->position + run->row_count; position++) {
            hash = hash_tokens(run, earlier, hash, position, position + 1);
            if (position < first) continue;
            int32_t page = run->pages[group][position / PAGE_TOKENS];
            uint64_t *slot = &world->slots[page][position % PAGE_TOKENS];
            if (position >= run->position) {
                assert_int_equal(pages_reference_count(&world->scheduler.cache.pool, page), 1);
                *slot = hash;
            }
            assert_int_equal(*slot, hash);
        }
    }
    compute_state(world, run, earlier);
    check_memory(world, run);
    return (int32_t)(hash % 3);
}

static void world_submit(World *world, Step *step) {
    const Scheduler *scheduler = &world->scheduler;
    Batch *batch = &step->batch;
    assert_true(batch->row_count <= scheduler->capacity.row_count);
    assert_true(batch->output_count <= scheduler->capacity.output_count);
    assert_true(scheduler->running_count <= scheduler->parallel);
    for (int i = 0, output_count = 0; i < batch->run_count; i++) {
        const Run *run = &batch->runs[i];
        if (run->position + run->row_count >= run->token_count)
            assert_false(step->sequences[i]->is_paused);
        int32_t token = compute_run(world, run, scheduler->step->batch.samples);
        output_count += run->output_count;
        if (run->output_count) batch->samples[output_count - 1].token = token;
    }
    world->computed_count += batch->row_count;
}

static void check_pages_add_up(const World *world) {
    const PagePool *pool = &world->scheduler.cache.pool;
    int references[PLENTY_OF_PAGES] = {0}, used_count = 0;
    for (const Job *job = world->jobs; job < world->jobs + world->job_count; job++) {
        const Sequence *sequence = &job->sequence;
        for (int i = 0; i < memory_held_count(&sequence->memory); i++)
            used_count += references[sequence->memory.table[i]]++ == 0;
        for (int i = 0; i < sequence->states.count * sequence->states.page_count; i++)
            used_count += references[sequence->states.tables[i]]++ == 0;
        for (int group = 0; group < world->scheduler.cache.group_count; group++) {
            for (int i = sequence->first_pages[group]; i < sequence->page_count; i++) {
                used_count += references[sequence->pages[group][i]]++ == 0;
            }
        }
    }
    const Fetch *fetch = &world->scheduler.fetch;
    for (int i = 0; i < fetch->count; i++)
        used_count += references[fetch->items[i].wanted.page]++ == 0;
    int shared_count = 0;
    for (int page = 0; page < pool->page_count; page++) {
        assert_int_equal(pages_reference_count(pool, page), references[page]);
        shared_count += references[page] > 1;
    }
    assert_int_equal(pool->shared_count, shared_count);
    assert_int_equal(pool->used_count, used_count);
    assert_true(pool->used_count + pool->cached_count <= pool->touched_count);
    assert_int_equal(world->scheduler.running_count + world->scheduler.waiting_count,
                     world->active_count);
}

static void world_plan(World *world) {
    Scheduler *scheduler = &world->scheduler;
    if (scheduler->fetch.count && !below(world, 20)) world_finish_fetch(world);
    for (Job *job = world->jobs; world->drafts && job < world->jobs + world->job_count; job++) {
        Sequence *sequence = &job->sequence;
        int room = MAX(0, sequence->token_capacity - sequence->token_count - 1);
        sequence->draft_count = below(world, 1 + MIN(room, 5));
        for (int i = 0; i < sequence->draft_count; i++)
            sequence->tokens[sequence->token_count + i] = below(world, 3);
    }
    world_encode(world);
    scheduler_plan(scheduler);
    for (int i = 0; world->drafts && i < scheduler->step->batch.run_count; i++) {
        int count = run_draft_count(&scheduler->step->batch.runs[i]);
        if (count && !below(world, 3)) scheduler_cut_draft(scheduler, i, below(world, count));
    }
    world_save_evicted(world);
    if (!scheduler->fetch.count && !scheduler_has_paused(scheduler) &&
        !listener_next(&scheduler->sequences))
        assert_int_equal(scheduler->step->batch.row_count > 0, world->active_count > 0);
    world_submit(world, scheduler->step);
}

static void world_look_ahead(World *world) {
    Scheduler *scheduler = &world->scheduler;
    if (scheduler_has_paused(scheduler) || !scheduler_plan_ahead(scheduler)) return;
    world_save_evicted(world);
    if (world->has_mishaps && !below(world, 20)) {
        scheduler_drop_ahead(scheduler);
    } else {
        world_submit(world, scheduler->ahead);
        world->ahead_count++;
    }
}

static void job_accept(World *world, Job *job, const Run *run, int32_t token) {
    int end = run->position + run->row_count;
    if (run->output_count) assert_int_equal(end - run->output_count, job->next_output);
    job->next_output += run->output_count;
    if (end < run->token_count) return;
    assert_int_equal(job->next_output, end);
    if (end == job->sequence.token_capacity || (world->has_mishaps && !below(world, 100))) {
        job_end(world, job);
    } else {
        sequence_append(&job->sequence, token);
    }
}

// Row by row, as long as the draft has the token that would be drawn.
static void job_accept_draft(World *world, Job *job, const Run *run) {
    Run row = *run;
    int last = row.position = run->token_count - 1;
    for (row.row_count = row.output_count = 1;; row.position++, row.token_count++) {
        uint64_t seed = group_seed(run, world->scheduler.cache.group_count - 1);
        int32_t token = (int32_t)(hash_tokens(&row, NULL, seed, 0, row.token_count) % 3);
        bool holds =
            row.position - last < run_draft_count(run) && token == row.tokens[row.token_count];
        job_accept(world, job, &row, token);
        if (job->state == JOB_DONE) return;
        if (!holds) break;
        world->kept_count++;
    }
    scheduler_commit_draft(&world->scheduler, &job->sequence, run, row.position - last);
}

static void world_finish_step(World *world) {
    const Step *step = world->scheduler.step;
    if (!step) abort(); // the linter does not know that a failed assertion ends a test
    scheduler_commit(&world->scheduler);
    for (int i = 0, output_count = 0; i < step->batch.run_count; i++) {
        const Run *run = &step->batch.runs[i];
        output_count += run->output_count;
        int32_t token = run->output_count ? step->batch.samples[output_count - 1].token : 0;
        Job *job = (Job *)step->sequences[i];
        if (job && run_draft_count(run)) {
            job_accept_draft(world, job, run);
        } else if (job) {
            job_accept(world, job, run, token);
        }
    }
    scheduler_advance(&world->scheduler);
    check_pages_add_up(world);
}

static void world_step(World *world) {
    if (!world->scheduler.step->batch.row_count) world_plan(world);
    if (world->looks_ahead) world_look_ahead(world);
    world_finish_step(world);
}

static void world_sleep(World *world) {
    world_finish_step(world);
    world_finish_fetch(world);
    scheduler_vacate(&world->scheduler);
    world_save_evicted(world);
    memset(world->slots, 0, sizeof world->slots);
}

static void world_drain(World *world) {
    for (int steps = 0; world->active_count; steps++) {
        assert_true(steps < 4 * JOBS * CONTEXT);
        world_step(world);
    }
}

static void run_random_loads(bool has_states, bool has_memory) {
    static const int windows[][3] = {{0}, {0, 20}, {13}, {1, 0, 48}};
    static const int group_counts[] = {1, 2, 1, 3};
    uint64_t preemption_count = 0, cached_count = 0, fetched_count = 0, ahead_count = 0;
    long kept_count = 0;
    for (uint64_t seed = 0; seed < 300; seed++) {
        int group_count = group_counts[seed % 4], parallel = 1 + (int)(seed % 7);
        Capacity capacity = {1 + (int)(seed * 13 % 90), parallel + (int)(seed % 3), CONTEXT};
        if (seed % 8 > 4) capacity.row_count = 1 + capacity.row_count / 8;
        Program program = {.group_count = group_count};
        for (int i = 0; i < group_count; i++) program.groups[i].window = windows[seed % 4][i];
        if (has_memory)
            program.groups[program.group_count++].memory_size = 1 + (int)(seed * 7 % 90);
        capacity.state_page_count = has_states ? 1 + (int)(seed / 5 % 3) : 0;
        capacity.page_count = (int)(cache_least_pages(&program, &capacity, CONTEXT) +
                                    seed % 5 * (4 + capacity.state_page_count));
        World *world = world_open(seed, program, capacity, parallel);
        if (seed % 3) world_add_store(world);
        if (seed % 13 < 4 && !has_memory)
            world->scheduler.cache.short_context = 1 + below(world, CONTEXT);
        world->drafts = seed % 10 < 3;
        world->takes_turns = seed % 11 < 3;
        world->scheduler.fairness.turn_tokens = 1 + (int)(seed * 7 % 200);
        world->scheduler.lone_prompt_rows = 1 + (int)(seed * 11 % 120);
        world->scheduler.prompt_rows = 1 << seed % 9;
        world->looks_ahead = world->has_mishaps = seed >= 150;
        while (world->job_count < JOBS) {
            if (!below(world, 15)) world_sleep(world);
            int size = 1 + below(world, CONTEXT);
            int story = below(world, 4), answer_size = below(world, CONTEXT - size + 1);
            world->caller = seed % 7 < 2 ? 0 : story < 3 ? story % 2 : below(world, CALLERS);
            world->priority = story < 3 ? story : below(world, 3);
            Job *job = (story < 3 ? sibling_start : job_start)(world, story, size, answer_size);
            if (!below(world, 6)) job->next_output = job->sequence.wanted_position = 0;
            Sequence *sitter = &world->jobs[below(world, world->job_count)].sequence;
            sitter->is_paused = true;
            if (seed % 2) world->scheduler.prompt_rows = below(world, 4) ? 1 << seed % 9 : 0;
            for (int i = below(world, 30); i > 0; i--) world_step(world);
            sitter->is_paused = false;
            Job *leaver = &world->jobs[below(world, world->job_count)];
            if (leaver->state == JOB_ACTIVE && !below(world, 3)) job_end(world, leaver);
            Job *staller = &world->jobs[below(world, world->job_count)];
            if (staller->state == JOB_ACTIVE && !below(world, 3)) {
                scheduler_remove(&world->scheduler, &staller->sequence);
                job_add(world, staller);
            }
        }
        world_drain(world);
        fetched_count += (uint64_t)world->fetched_count;
        ahead_count += (uint64_t)world->ahead_count;
        kept_count += world->kept_count;
        preemption_count += world->scheduler.preemption_count;
        for (int i = 0; i < JOBS; i++)
            cached_count += (uint64_t)world->jobs[i].sequence.cached_count;
        world_close(world);
    }
    // Or the run has shown little.
    assert_true(preemption_count > 100 && cached_count > 10000 && fetched_count > 1000);
    assert_true(ahead_count > 10000 && kept_count > (has_states ? 200 : 1000));
}

static void random_load_finishes_with_the_right_pages(void **state) {
    (void)state;
    run_random_loads(false, false);
}

static void random_load_finishes_with_the_right_states(void **state) {
    (void)state;
    run_random_loads(true, false);
}

static void random_load_finishes_with_the_right_memories(void **state) {
    (void)state;
    run_random_loads(false, true);
}

enum { STATE_PAGES = 5 };

static World *world_open_recurrent(void) {
    return world_open(0, ONE_GROUP, (Capacity){48, 8, CONTEXT, MOST_PAGES, STATE_PAGES}, 8);
}

// How much of its prompt a job has from the cache.
static int cached_count_of(World *world, int prompt_size) {
    Job *job = job_start(world, 0, prompt_size, 0);
    world_drain(world);
    return job->sequence.cached_count;
}

static void snapshots_stay_at_marks_and_at_the_end(void **state) {
    (void)state;
    World *world = world_open_recurrent();
    Job *job = job_start(world, 0, 100, 59);
    job->sequence.states.marks[MARK_LAST_MESSAGE_END] = 70;
    world_drain(world);
    assert_int_equal(world->scheduler.cache.pool.cached_count, 9 + 3 * STATE_PAGES);
    const PageName *last = &job->sequence.names[9];
    assert_int_not_equal(pages_find(&world->scheduler.cache.pool, last, FIRST_STATE_GROUP),
                         NO_PAGE);
    assert_int_equal(cached_count_of(world, 100), 96);
    assert_int_equal(cached_count_of(world, 95), 64);
    assert_int_equal(cached_count_of(world, 63), 0);
    world_close(world);
}

static void sequence_that_parts_from_another_leaves_a_snapshot_there(void **state) {
    (void)state;
    World *world = world_open_recurrent();
    static const int expected[] = {0, 0, 32};
    for (int i = 0; i < 3; i++) {
        Job *job = job_start(world, 0, 40, CONTEXT - 40);
        while (job->sequence.token_count < CONTEXT) sequence_append(&job->sequence, i);
        job->next_output = job->sequence.wanted_position = CONTEXT - 1;
        job->sequence.states.marks[MARK_PROMPT_END] = CONTEXT - 1;
        world_drain(world);
        assert_int_equal(job->sequence.cached_count, expected[i]);
    }
    world_close(world);
}

static void equal_prompts_share_one_pass_through_a_recurrence(void **state) {
    (void)state;
    World *world = world_open_recurrent();
    for (int i = 0; i < 4; i++) job_start(world, 0, 7 * PAGE_TOKENS + 1, 8);
    world_drain(world);
    assert_int_equal(world->computed_count, 7 * PAGE_TOKENS + 4 * 9);
    world_close(world);
}

static void streams_go_first_and_shrink_the_budget(void **state) {
    (void)state;
    World *world = world_open_plain(MOST_PAGES);
    Job *stream = job_start(world, 0, 3, 50);
    world_step(world);
    job_start(world, 1, 150, 1);
    world_plan(world);
    assert_ptr_equal(world->scheduler.step->sequences[0], &stream->sequence);
    assert_int_equal(world->scheduler.step->batch.row_count, 1 + PROMPT_ROWS);
    world_drain(world);
    world_close(world);
}

static void preempted_sequence_resumes_from_its_cached_pages(void **state) {
    (void)state;
    World *world = world_open_plain(CONTEXT_PAGES);
    job_start(world, 0, 60, 22); // needs a sixth page just before it ends
    Job *younger = job_start(world, 1, 60, 40);
    world_drain(world);
    assert_int_equal(world->scheduler.preemption_count, 1);
    assert_int_equal(younger->sequence.cached_count, 0);
    assert_int_equal(world->computed_count, 82 + 100 + PAGE_TOKENS); // only the lost page again
    world_close(world);
}

static void eviction_takes_a_chain_from_its_tail(void **state) {
    (void)state;
    World *world = world_open_plain(CONTEXT_PAGES);
    job_start(world, 0, 8 * PAGE_TOKENS, 0);
    world_drain(world);
    job_start(world, 1, 5 * PAGE_TOKENS, 0);
    world_drain(world);
    Job *again = job_start(world, 0, 8 * PAGE_TOKENS, 0);
    world_drain(world);
    assert_int_equal(again->sequence.cached_count, 5 * PAGE_TOKENS);
    world_close(world);
}

static void evicted_pages_come_back_from_the_store(void **state) {
    (void)state;
    World *world = world_open_plain(CONTEXT_PAGES);
    world_add_store(world);
    for (int story = 0; story < 2; story++) {
        job_start(world, story, 8 * PAGE_TOKENS + 1, 0);
        world_drain(world);
    }
    Job *again = job_start(world, 0, 8 * PAGE_TOKENS + 1, 0);
    world_drain(world);
    assert_int_equal(again->sequence.cached_count, 8 * PAGE_TOKENS);
    assert_int_equal(world->fetched_count, 7); // the first page never left
    world_close(world);
}

static void equal_prompts_that_arrive_together_share_their_pages(void **state) {
    (void)state;
    World *world = world_open_plain(MOST_PAGES);
    for (int i = 0; i < 4; i++) job_start(world, 0, 5 * PAGE_TOKENS + 1, 8);
    for (int i = 0; i < 3; i++) world_step(world);
    assert_int_equal(world->scheduler.cache.pool.used_count, 5 + 4);
    world_drain(world);
    assert_int_equal(world->computed_count, 5 * PAGE_TOKENS + 4 * 9);
    world_close(world);
}

static void windowed_group_stops_growing_past_its_window(void **state) {
    (void)state;
    World *world = world_open(0, (Program){.groups = {{2 * PAGE_TOKENS}}, .group_count = 1},
                              (Capacity){1, 1, CONTEXT, CONTEXT_PAGES}, 1);
    job_start(world, 0, 1, CONTEXT - 1);
    while (world->active_count) {
        world_step(world);
        assert_true(world->scheduler.cache.pool.used_count <= 3);
    }
    world_close(world);
}

static void request_groups_divide_the_places_evenly(void **state) {
    (void)state;
    World *world = world_open_plain(MOST_PAGES);
    static const int expected[][3] = {{8, 0, 0}, {4, 4, 0}, {3, 3, 2}};
    for (int story = 0; story < 3; story++) {
        for (int i = 0; i < 12; i++) sibling_start(world, story, 3, 100);
        for (int i = 0; i < 10; i++) world_step(world);
        for (int i = 0; i < 3; i++)
            assert_int_equal(world->groups[i].running_count, expected[story][i]);
    }
    assert_int_equal(world->scheduler.preemption_count, 4 + 2);
    world_drain(world);
    world_close(world);
}

static void group_that_fills_the_pool_gives_way_at_once(void **state) {
    (void)state;
    World *world = world_open_plain(2 * CONTEXT_PAGES);
    for (int i = 0; i < 20; i++) sibling_start(world, 0, 3, CONTEXT - 3);
    for (int i = 0; i < 4 * PAGE_TOKENS; i++) world_step(world);
    Job *other = job_start(world, 1, 3 * PAGE_TOKENS, 0);
    world_step(world);
    assert_int_equal(other->state, JOB_DONE);
    world_drain(world);
    world_close(world);
}

static void group_keeps_its_places_if_they_would_not_make_room(void **state) {
    (void)state;
    World *world = world_open_plain(CONTEXT_PAGES + 4);
    job_start(world, 1, 5 * PAGE_TOKENS, 12);
    for (int i = 0; i < 4; i++) sibling_start(world, 0, 3, 12);
    world_step(world);
    job_start(world, 2, CONTEXT - 1, 0);
    world_drain(world);
    assert_int_equal(world->scheduler.preemption_count, 0);
    world_close(world);
}

static void with_one_place_a_request_goes_before_waiting_siblings(void **state) {
    (void)state;
    World *world = world_open(0, ONE_GROUP, (Capacity){128, 1, CONTEXT, MOST_PAGES}, 1);
    for (int i = 0; i < 5; i++) sibling_start(world, 0, 3, 10);
    Job *other = job_start(world, 1, 3, 0);
    while (other->state != JOB_DONE) world_step(world);
    assert_int_equal(world->active_count, 4);
    world_drain(world);
    world_close(world);
}

static void arrival_waits_only_for_the_step_that_was_planned_ahead(void **state) {
    (void)state;
    World *world = world_open_plain(MOST_PAGES);
    world->looks_ahead = true;
    job_start(world, 0, 3, 50);
    for (int i = 0; i < 5; i++) world_step(world);
    assert_int_equal(world->ahead_count, 5);
    Job *other = job_start(world, 1, 20, 0);
    for (int i = 0; i < 2; i++) world_step(world);
    assert_int_equal(other->state, JOB_DONE);
    world_drain(world);
    world_close(world);
}

static void steps_are_planned_ahead_while_a_queue_has_to_wait(void **state) {
    (void)state;
    World *world = world_open(0, ONE_GROUP, (Capacity){128, 1, CONTEXT, MOST_PAGES}, 1);
    world->looks_ahead = true;
    Job *first = job_start(world, 0, 3, 50), *second = job_start(world, 1, 3, 0);
    while (first->state != JOB_DONE) world_step(world);
    assert_true(world->ahead_count > 45);
    world_step(world);
    assert_int_equal(second->state, JOB_DONE);
    world_close(world);
}

static void whole_sequences_fill_steps_uncut_and_leave_no_pages(void **state) {
    (void)state;
    static const int sizes[] = {100, 28, 40, 40, 1, 128}, step_rows[] = {128, 81, 128};
    World *world = world_open_plain(MOST_PAGES);
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        sibling_start(world, 0, sizes[i], 0)->sequence.is_whole = true;
    for (size_t i = 0; i < COUNT_OF(step_rows); i++) {
        world_plan(world);
        const Batch *batch = &world->scheduler.step->batch;
        assert_int_equal(batch->row_count, step_rows[i]);
        assert_int_equal(batch->output_count, batch->run_count);
        assert_false(batch->runs->causal);
        world_finish_step(world);
    }
    assert_int_equal(world->scheduler.cache.pool.cached_count, 0);
    world_close(world);
}

static void query_waits_for_one_turn_of_each_batch_of_long_texts(void **state) {
    (void)state;
    World *world = world_open_plain(MOST_PAGES);
    world->takes_turns = true;
    for (int i = 0; i < 30; i++) sibling_start(world, i / 15, 128, 0)->sequence.is_whole = true;
    world_step(world);
    Job *query = sibling_start(world, 2, 5, 0);
    query->sequence.is_whole = true;
    for (int i = 0; i < 3; i++) world_step(world);
    assert_int_equal(query->state, JOB_DONE);
    world_drain(world);
    world_close(world);
}

// ---- Callers ----

static int running_count_of(const World *world, int caller) {
    int count = 0;
    FOR_RUNNING (sequence, &world->scheduler.sequences)
        count += sequence->caller_id == (uint64_t)caller;
    return count;
}

static Job *caller_start(World *world, int caller, int prompt_size, int answer_size) {
    world->caller = caller;
    return job_start(world, world->job_count, prompt_size, answer_size);
}

static int steps_until_done(World *world, const Job *job) {
    int count = 0;
    for (; job->state != JOB_DONE; count++) world_step(world);
    return count;
}

static void world_finish(World *world) {
    world_drain(world);
    world_close(world);
}

// A step has a twentieth of a long prompt.
static World *world_open_narrow(void) {
    return world_open(0, ONE_GROUP, (Capacity){8, 4, CONTEXT, MOST_PAGES}, 4);
}

static void short_prompt_gets_through_at_once_beside_a_long_one(void **state) {
    (void)state;
    for (int caller = 0; caller < 2; caller++) {
        World *world = world_open_narrow();
        Job *first = caller_start(world, 0, CONTEXT, 0);
        world_step(world);
        assert_int_equal(steps_until_done(world, caller_start(world, caller, 5, 0)), 1);
        assert_int_equal(2 + steps_until_done(world, first), DIVIDE_UP(CONTEXT + 5, 8));
        world_close(world);
    }
}

static void slow_step_with_a_short_prompt_takes_no_rows_of_a_long_one(void **state) {
    (void)state;
    World *world = world_open_plain(MOST_PAGES);
    world->scheduler.lone_prompt_rows = 48;
    caller_start(world, 0, CONTEXT, 0);
    world_step(world);
    caller_start(world, 0, 5, 0);
    world_step(world);
    assert_int_equal(world->computed_count, 48 + 5);
    world_finish(world);
}

// Half of its even share: of all rows if they are its own caller's, and else of half of them.
static void long_prompt_keeps_half_its_share_in_a_flood_of_short_ones(void **state) {
    (void)state;
    for (int caller_count = 1; caller_count < 100; caller_count *= 99) {
        World *world = world_open_narrow();
        Job *first = caller_start(world, 0, CONTEXT, 0);
        int step_count = 0;
        for (; first->state != JOB_DONE; step_count++) {
            while (world->active_count < 2) caller_start(world, step_count % caller_count, 8, 0);
            world_step(world);
        }
        assert_in_range(step_count, 2 * CONTEXT / 8 - 1, 2 * MIN(caller_count, 2) * CONTEXT / 8);
        world_finish(world);
    }
}

static void one_callers_equal_prompts_are_read_in_order(void **state) {
    (void)state;
    World *world = world_open_narrow();
    for (int i = 0; i < 3; i++) caller_start(world, 0, 80, 0);
    for (int i = 0; i < 3; i++) assert_int_equal(steps_until_done(world, &world->jobs[i]), 10);
    world_close(world);
}

static void callers_prompt_moves_beside_anothers_shorter_ones(void **state) {
    (void)state;
    World *world = world_open_narrow();
    for (int i = 0; i < 40; i++) caller_start(world, 0, 24, 0);
    assert_in_range(steps_until_done(world, caller_start(world, 1, 80, 0)), 20, 4 * 10 + 1);
    world_finish(world);
}

static void caller_with_a_hundred_endless_chats_gives_up_half_the_places(void **state) {
    (void)state;
    World *world = world_open_plain(MOST_PAGES);
    for (int i = 0; i < 100; i++) caller_start(world, 0, 3, CONTEXT - 3);
    for (int i = 0; i < 5; i++) world_step(world);
    assert_int_equal(running_count_of(world, 0), 8);
    assert_int_equal(steps_until_done(world, caller_start(world, 1, 3, 9)), 10);
    for (int i = 0; i < 20; i++) caller_start(world, 1, 3, CONTEXT - 3);
    for (int i = 0; i < 10; i++) world_step(world);
    assert_true(running_count_of(world, 0) == 4 && running_count_of(world, 1) == 4);
    assert_in_range(world->scheduler.preemption_count, 4, 5);
    world_finish(world);
}

static void callers_take_turns_at_the_only_place(void **state) {
    (void)state;
    for (int looks_ahead = 0; looks_ahead < 2; looks_ahead++) {
        World *world = world_open(0, ONE_GROUP, (Capacity){128, 1, CONTEXT, MOST_PAGES}, 1);
        world->looks_ahead = looks_ahead;
        world->scheduler.fairness.turn_tokens = 20;
        Job *endless = caller_start(world, 0, 1, CONTEXT - 1);
        assert_int_equal(steps_until_done(world, caller_start(world, 1, 3, 0)), 20 + 1);
        assert_int_equal(endless->sequence.token_count, 1 + 20);
        world_finish(world);
    }
}

// One place, turns of a page, and a pool for one longest sequence.
static World *world_open_cramped(void) {
    World *world = world_open(0, ONE_GROUP, (Capacity){8, 1, CONTEXT, CONTEXT_PAGES}, 1);
    world->scheduler.fairness.turn_tokens = PAGE_TOKENS;
    return world;
}

static void callers_long_prompts_do_not_push_each_other_out(void **state) {
    (void)state;
    World *world = world_open_cramped();
    for (int i = 0; i < CALLERS; i++) caller_start(world, i, CONTEXT - 8, 8);
    world_drain(world);
    assert_int_equal(world->computed_count, CALLERS * CONTEXT);
    world_close(world);
}

static void long_prompt_gives_the_only_place_to_a_short_one(void **state) {
    (void)state;
    for (int long_count = 1; long_count < CALLERS; long_count++) {
        World *world = world_open_cramped();
        for (int i = 1; i <= long_count; i++) caller_start(world, i, CONTEXT, 0);
        assert_int_equal(steps_until_done(world, caller_start(world, 0, 5, 0)),
                         PAGE_TOKENS / 8 + 1);
        world_finish(world);
    }
}

static void short_prompt_passes_a_long_one_that_waits_for_pages(void **state) {
    (void)state;
    World *world = world_open(0, ONE_GROUP, (Capacity){8, 4, CONTEXT, CONTEXT_PAGES + 2}, 4);
    for (int i = 1; i <= 2; i++) caller_start(world, i, CONTEXT, 0);
    assert_int_equal(steps_until_done(world, caller_start(world, 0, 5, 0)), 1);
    world_drain(world);
    assert_int_equal(world->scheduler.preemption_count, 0);
    world_close(world);
}

static void turn_is_longer_for_pages_that_had_to_be_fetched(void **state) {
    (void)state;
    World *world = world_open_cramped();
    world_add_store(world);
    Job *first = caller_start(world, 0, 1 + 4 * PAGE_TOKENS, 4 * PAGE_TOKENS);
    while (first->sequence.computed_count < 4 * PAGE_TOKENS) world_step(world);
    world_sleep(world);
    while (!first->sequence.running) world_step(world);
    assert_int_equal(world->fetched_count, 4);
    steps_until_done(world, caller_start(world, 1, 1, 0));
    // Its turn has had a page, and a quarter of the four that came back.
    assert_int_equal(first->sequence.token_count, 1 + (4 + 1 + 1) * PAGE_TOKENS);
    world_finish(world);
}

static void priority_counts_only_within_a_callers_share(void **state) {
    (void)state;
    World *world = world_open_plain(MOST_PAGES);
    for (int i = 0; i < 20; i++) caller_start(world, i % 2, 3, CONTEXT - 3);
    world_step(world);
    world->priority = -1;
    for (int i = 0; i < 10; i++) caller_start(world, 1, 3, CONTEXT - 3);
    for (int i = 0; i < 10; i++) world_step(world);
    assert_true(running_count_of(world, 0) == 4 && running_count_of(world, 1) == 4);
    FOR_RUNNING (sequence, &world->scheduler.sequences)
        assert_int_equal(sequence->priority, sequence->caller_id ? -1 : 0);
    world_finish(world);
}

static void urgent_prompt_goes_before_its_callers_shorter_one(void **state) {
    (void)state;
    World *world = world_open_narrow();
    caller_start(world, 0, 8, 0);
    world->priority = -1;
    assert_int_equal(steps_until_done(world, caller_start(world, 0, 80, 0)), 10);
    world_finish(world);
}

// How long a caller has had requests, but none that runs.
typedef struct {
    int step_count, start_count; // the second is of other callers' sequences
} Wait;

// A step, after which no caller may have waited longer than it takes each other one to have a turn.
static void world_step_in_turns(World *world, Wait *waits, int turn_steps, int *longest_steps) {
    int running_counts[CALLERS] = {0}, job_counts[CALLERS] = {0}, start_count = 0;
    bool was_running[MOST_JOBS] = {0};
    for (int i = 0; i < world->job_count; i++) was_running[i] = world->jobs[i].sequence.running;
    assert_non_null(world->scheduler.step);
    if (!world->scheduler.step->batch.row_count) world_plan(world);
    for (int i = 0; i < world->job_count; i++) {
        const Sequence *sequence = &world->jobs[i].sequence;
        start_count += sequence->running && !was_running[i];
        running_counts[sequence->caller_id] += sequence->running || was_running[i];
        job_counts[sequence->caller_id] += world->jobs[i].state == JOB_ACTIVE;
    }
    for (int i = 0; i < CALLERS; i++) {
        waits[i].step_count += !world->scheduler.fetch.count;
        waits[i].start_count += start_count;
        if (running_counts[i] || !job_counts[i]) waits[i] = (Wait){0};
        assert_in_range(waits[i].start_count, 0, CALLERS - 1);
        assert_in_range(waits[i].step_count, 0, (CALLERS - 1) * turn_steps);
        *longest_steps = MAX(*longest_steps, waits[i].step_count);
    }
    if (world->scheduler.step->batch.row_count) world_step(world);
}

// Caller 0 floods with endless chats. Places are short with all seeds, and pages with every other.
static void random_callers_wait_a_bounded_number_of_turns(void **state) {
    (void)state;
    enum { TURN = 6 };
    int longest_steps = 0;
    for (uint64_t seed = 0; seed < 60; seed++) {
        int parallel = 1 + (int)(seed / 2 % 4);
        Capacity capacity = {CONTEXT, parallel, CONTEXT,
                             seed % 2 ? CONTEXT_PAGES + 2 : PLENTY_OF_PAGES};
        World *world = world_open(seed, ONE_GROUP, capacity, parallel);
        if (seed % 3) world_add_store(world);
        world->looks_ahead = seed % 5 < 2;
        world->scheduler.fairness.turn_tokens = TURN;
        world->scheduler.prompt_rows = CONTEXT;
        // Longer for what was lost: a page, or all where pages are short.
        int turn_steps = TURN + 2 + (seed % 2 ? CONTEXT : PAGE_TOKENS) / 4;
        Wait waits[CALLERS] = {0};
        while (world->active_count || world->job_count < JOBS) {
            if (world->job_count < JOBS && !below(world, 10)) {
                int caller = below(world, 2) * below(world, CALLERS), size = 1 + below(world, 60);
                world->priority = below(world, 3);
                caller_start(world, caller, size, caller ? below(world, 60) : CONTEXT - size);
            }
            if (seed % 2 && !below(world, 200)) world_sleep(world);
            world_step_in_turns(world, waits, turn_steps, &longest_steps);
        }
        for (const Job *job = world->jobs; job < world->jobs + JOBS; job++)
            assert_int_equal(job->next_output, job->sequence.token_capacity);
        world_close(world);
    }
    assert_true(longest_steps > 2 * TURN); // or the run has shown little
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_load_finishes_with_the_right_pages),
        cmocka_unit_test(random_load_finishes_with_the_right_states),
        cmocka_unit_test(random_load_finishes_with_the_right_memories),
        cmocka_unit_test(snapshots_stay_at_marks_and_at_the_end),
        cmocka_unit_test(sequence_that_parts_from_another_leaves_a_snapshot_there),
        cmocka_unit_test(equal_prompts_share_one_pass_through_a_recurrence),
        cmocka_unit_test(streams_go_first_and_shrink_the_budget),
        cmocka_unit_test(preempted_sequence_resumes_from_its_cached_pages),
        cmocka_unit_test(eviction_takes_a_chain_from_its_tail),
        cmocka_unit_test(evicted_pages_come_back_from_the_store),
        cmocka_unit_test(equal_prompts_that_arrive_together_share_their_pages),
        cmocka_unit_test(windowed_group_stops_growing_past_its_window),
        cmocka_unit_test(request_groups_divide_the_places_evenly),
        cmocka_unit_test(group_that_fills_the_pool_gives_way_at_once),
        cmocka_unit_test(group_keeps_its_places_if_they_would_not_make_room),
        cmocka_unit_test(with_one_place_a_request_goes_before_waiting_siblings),
        cmocka_unit_test(whole_sequences_fill_steps_uncut_and_leave_no_pages),
        cmocka_unit_test(query_waits_for_one_turn_of_each_batch_of_long_texts),
        cmocka_unit_test(arrival_waits_only_for_the_step_that_was_planned_ahead),
        cmocka_unit_test(steps_are_planned_ahead_while_a_queue_has_to_wait),
        cmocka_unit_test(short_prompt_gets_through_at_once_beside_a_long_one),
        cmocka_unit_test(slow_step_with_a_short_prompt_takes_no_rows_of_a_long_one),
        cmocka_unit_test(long_prompt_keeps_half_its_share_in_a_flood_of_short_ones),
        cmocka_unit_test(one_callers_equal_prompts_are_read_in_order),
        cmocka_unit_test(callers_prompt_moves_beside_anothers_shorter_ones),
        cmocka_unit_test(caller_with_a_hundred_endless_chats_gives_up_half_the_places),
        cmocka_unit_test(callers_take_turns_at_the_only_place),
        cmocka_unit_test(callers_long_prompts_do_not_push_each_other_out),
        cmocka_unit_test(long_prompt_gives_the_only_place_to_a_short_one),
        cmocka_unit_test(short_prompt_passes_a_long_one_that_waits_for_pages),
        cmocka_unit_test(turn_is_longer_for_pages_that_had_to_be_fetched),
        cmocka_unit_test(priority_counts_only_within_a_callers_share),
        cmocka_unit_test(urgent_prompt_goes_before_its_callers_shorter_one),
        cmocka_unit_test(random_callers_wait_a_bounded_number_of_turns),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
