// The engine on a device that works while the host goes on: the reference, behind a table of
// functions that the tests change.
#include <math.h>
#include <sched.h>
#include <semaphore.h>

#include "base/common.h"
#include "engine/engine.h"
#include "engine/load/synthetic.h"
#include "tests/support/small_tokenizer.h"
#include "tests/support/testing.h"

enum { VOCABULARY = 264, CONTEXT = 96, ANSWER = 34, PAGE_BYTES = PAGE_TOKENS * 2 * 16 * 2 };

static const Shape SHAPE = {1, 32, 32, 2, 1, 16, VOCABULARY, CONTEXT, .tied = true};

static struct {
    Checkpoint *checkpoint;
    Tokenizer *tokenizer;
    Workers *workers;
    Store *store;
    Engine *engine;
    const DeviceFunctions *reference;
    DeviceFunctions functions;
    sem_t news;
    atomic_int calls_left, fault_count; // before the one that fails; and as on_fault counts them
    ErrorKind failure;
    atomic_int turn_count; // of those that have ended
} rig;

static void on_fault(void *context) {
    (void)context;
    rig.fault_count++;
}

static void on_turn_end(void *context) {
    (void)context;
    rig.turn_count++;
}

static void rig_open(EngineOptions options) {
    Error error;
    rig.fault_count = rig.turn_count = 0;
    options.on_turn_end = on_turn_end;
    options.on_fault = on_fault;
    rig.checkpoint = synthetic_open(&SHAPE, "F32", &error);
    rig.tokenizer = small_tokenizer_create();
    rig.workers = workers_create(1, &error);
    options.device = "reference";
    options.store = rig.store = store_open(&(StoreLimits){.host_bytes = 1 << 20}, &error);
    rig.engine = engine_open(rig.checkpoint, rig.tokenizer, rig.workers, &options, &error);
    assert_non_null(rig.engine);
    rig.reference = engine_device(rig.engine)->functions;
    rig.functions = *rig.reference;
    engine_device(rig.engine)->functions = &rig.functions;
    sem_init(&rig.news, 0, 0);
}

static EngineStats rig_close(void) {
    EngineStats stats = engine_stats(rig.engine);
    engine_close(rig.engine);
    store_close(rig.store);
    workers_destroy(rig.workers);
    tokenizer_free(rig.tokenizer);
    checkpoint_close(rig.checkpoint);
    sem_destroy(&rig.news);
    return stats;
}

static void on_news(void *news) {
    sem_post(news);
}

// Each `story` has a prompt of its own.
static Generation *start(int story, Request request) {
    int32_t prompt[CONTEXT];
    request.prompt = prompt;
    request.prompt_size = 1 + (size_t)story * 7 % 40;
    for (size_t i = 0; i < request.prompt_size; i++) prompt[i] = story + (int32_t)i;
    request.max_tokens = request.max_tokens ? request.max_tokens : ANSWER;
    request.sampling = (Sampling){.temperature = 1, .top_p = 1, .logprobs = true, .top_count = 1};
    request.ignore_eos = true;
    request.notify = on_news;
    request.context = &rig.news;
    Error error;
    Generation *generation = engine_submit(rig.engine, &request, &error);
    assert_non_null(generation);
    return generation;
}

typedef struct {
    uint64_t hash; // of its tokens and their log probabilities
    size_t cached_count;
    FinishReason finish;
    Error error;
} Outcome;

static Outcome finish(Generation *generation) {
    Progress progress = {0};
    for (generation_take(generation, &progress); !progress.finish;
         generation_take(generation, &progress))
        sem_wait(&rig.news);
    generation_release(generation);
    Outcome outcome = {0, progress.cached_count, progress.finish, progress.error};
    for (size_t i = 0; i < BUFFER_COUNT(&progress.samples, Sample); i++) {
        const Sample *sample = &BUFFER_ITEMS(&progress.samples, Sample)[i];
        uint32_t bits;
        memcpy(&bits, &sample->logprob, sizeof bits);
        outcome.hash = (outcome.hash * 31 + (uint64_t)sample->token) * 31 + bits;
    }
    progress_free(&progress);
    return outcome;
}

static Outcome answer(int story, Request request) {
    return finish(start(story, request));
}

// ---- Looking ahead ----

static bool submit_and_wait(Device *device, Batch *batch, Profile *profile, Error *error) {
    return rig.reference->submit(device, batch, profile, error) &&
           rig.reference->wait(device, batch, error);
}

static void rig_open_like_a_cpu(void) {
    rig_open((EngineOptions){0});
    rig.functions.submit = submit_and_wait;
    rig.functions.wait = NULL;
}

static const Text STOPS[] = {{"b", 1}, {"c", 1}, {"d", 1}, {"e", 1}, {"f", 1}, {"g", 1}};
static const int32_t STOP_TOKENS[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10};
static const TokenBias BIASES[] = {{'x', 4}, {'y', -INFINITY}};

static const struct {
    Request request;
    int ahead_count; // of its steps when it is alone, or -1 for all but the first
} KINDS[] = {
    {{0}, -1},
    {{.max_tokens = 1}, -1},
    {{.max_tokens = 17, .score_prompt = true}, -1},
    {{.stops = STOPS, .stop_count = COUNT_OF(STOPS)}, -1},
    {{.stop_tokens = STOP_TOKENS, .stop_token_count = COUNT_OF(STOP_TOKENS)}, -1},
    {{.biases = BIASES, .bias_count = COUNT_OF(BIASES)}, -1},
    {{.thinking = {.close = {"</t>", 4}, .starts_open = true, .budget = -1}}, -1},
    // Only the token that uses up the budget has to be seen first.
    {{.max_tokens = 10, .thinking = {.close = {"</t>", 4}, .starts_open = true, .budget = 9}}, 8},
    {{.penalties.repetition = 2}, 0},
    {{.penalties.presence = 2}, 0},
    {{.grammar = {"root ::= [a-z]+ \".\"", 19}}, 0},
};

static void only_streams_that_need_no_host_are_run_ahead(void **state) {
    (void)state;
    for (size_t i = 0; i < COUNT_OF(KINDS); i++) {
        rig_open((EngineOptions){0});
        Outcome outcome = answer(3, KINDS[i].request);
        engine_sleep(rig.engine, SLEEP_KEEP_WEIGHTS); // which waits for a row that is dropped
        EngineStats stats = rig_close();
        int ahead_count = KINDS[i].ahead_count;
        assert_int_equal(stats.ahead_step_count,
                         ahead_count < 0 ? stats.step_count - 1 : (uint64_t)ahead_count);
        bool drops_row = ahead_count && outcome.finish == FINISH_STOP;
        assert_int_equal(stats.step_count, stats.generated_token_count + drops_row);
    }
}

static void profile_that_times_ops_gets_one_step_at_a_time(void **state) {
    (void)state;
    rig_open((EngineOptions){0});
    Profile profile = {.times_ops = true};
    engine_profile(rig.engine, &profile);
    answer(3, (Request){0});
    assert_int_equal(rig_close().ahead_step_count, 0);
}

enum { CROWD = 2 * COUNT_OF(KINDS) };

static Request crowd_request(int index) {
    Request request = KINDS[(size_t)index % COUNT_OF(KINDS)].request;
    if (request.thinking.budget > 0) request.max_tokens = ANSWER; // past the closing tokens
    return request;
}

// Each story comes twice, so that pages meet their twins; some answers are given up.
static void run_crowd(uint64_t *hashes) {
    Generation *generations[CROWD];
    for (int i = 0; i < CROWD; i++) generations[i] = start(i / 2, crowd_request(i / 2));
    for (int i = 0; i < CROWD; i++) {
        if (i % 7 == 6) {
            generation_release(generations[i]);
            continue;
        }
        Outcome outcome = finish(generations[i]);
        assert_int_not_equal(outcome.finish, FINISH_ERROR);
        hashes[i] = outcome.hash;
    }
}

static void answers_are_the_same_bits_as_without_looking_ahead(void **state) {
    (void)state;
    uint64_t expected[CROWD] = {0}, hashes[CROWD] = {0};
    rig_open_like_a_cpu();
    run_crowd(expected);
    assert_int_equal(rig_close().ahead_step_count, 0);
    static const EngineOptions options[] = {
        {.parallel = 1, .kv_memory_bytes = 8 * (size_t)PAGE_BYTES},
        {.parallel = 3, .batch_rows = 5},
        {.parallel = 4, .kv_memory_bytes = 12 * (size_t)PAGE_BYTES},
    };
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        rig_open(options[i]);
        for (int round = 0; round < 2; round++) { // the second meets stored pages
            run_crowd(hashes);
            assert_memory_equal(hashes, expected, sizeof hashes);
        }
        assert_true(rig_close().ahead_step_count > 20);
    }
}

static void streams_that_run_ahead_go_on_after_a_pause(void **state) {
    (void)state;
    rig_open_like_a_cpu();
    uint64_t expected = answer(3, (Request){0}).hash;
    rig_close();
    rig_open((EngineOptions){0});
    Generation *generation = start(3, (Request){0});
    for (uint64_t count = 3; count < ANSWER; count += 10) {
        while (engine_stats(rig.engine).generated_token_count < count) sched_yield();
        engine_pause(rig.engine, true);
        engine_sleep(rig.engine, SLEEP_FREE_WEIGHTS);
        assert_true(engine_wake(rig.engine, &(Error){0}));
    }
    assert_int_equal(finish(generation).hash, expected);
    rig_close();
}

// ---- Unread answers ----

// Starts an answer that nobody reads, and waits until it has stalled.
static Generation *start_unread(void) {
    size_t stalled_count = engine_stats(rig.engine).stalled_count;
    Generation *generation = start(3, (Request){.unread_limit_bytes = 4 * sizeof(Sample)});
    while (engine_stats(rig.engine).stalled_count == stalled_count) sched_yield();
    return generation;
}

static void unread_answer_gives_up_its_place_and_goes_on_unchanged(void **state) {
    (void)state;
    rig_open((EngineOptions){.parallel = 1});
    uint64_t expected = answer(3, (Request){0}).hash;
    Generation *unread = start_unread();
    EngineStats stats = engine_stats(rig.engine);
    assert_int_equal(stats.running_count + stats.waiting_count + stats.used_page_count, 0);
    assert_in_range(stats.generated_token_count - ANSWER, 5, 6);
    assert_int_equal(answer(4, (Request){0}).finish, FINISH_LENGTH);
    assert_int_equal(finish(unread).hash, expected);
    assert_int_equal(rig_close().generated_token_count, 3 * ANSWER);
}

static void unread_answer_holds_up_no_sleep_and_asks_for_a_wake_once_read(void **state) {
    (void)state;
    rig_open((EngineOptions){0});
    Generation *read = start_unread(), *left = start_unread(), *aborted = start_unread();
    engine_sleep(rig.engine, SLEEP_FREE_WEIGHTS);
    assert_int_equal(engine_stats(rig.engine).waiting_count, 0);
    Progress progress = {0};
    generation_take(read, &progress);
    progress_free(&progress);
    generation_release(left);
    EngineStats stats = engine_stats(rig.engine);
    assert_true(stats.held_count == 1 && stats.stalled_count == 1);
    engine_abort(rig.engine, &(Error){ERROR_UNAVAILABLE});
    while (engine_stats(rig.engine).waiting_count) sched_yield();
    assert_int_equal(engine_stats(rig.engine).stalled_count, 0);
    assert_int_equal(finish(aborted).error.kind, ERROR_UNAVAILABLE);
    assert_int_equal(finish(read).error.kind, ERROR_UNAVAILABLE);
    rig_close();
}

static void bytes_cover_unread_samples_and_a_part_of_the_grammar(void **state) {
    (void)state;
    rig_open((EngineOptions){0});
    Generation *unread = start_unread();
    size_t unread_bytes = generation_bytes(unread);
    engine_sleep(rig.engine, SLEEP_KEEP_WEIGHTS);
    Progress progress = {0};
    generation_take(unread, &progress);
    size_t plain_bytes = generation_bytes(unread);
    assert_int_equal(unread_bytes - plain_bytes, progress.samples.size + progress.text.size);
    Buffer gbnf = {0};
    buffer_printf(&gbnf, "root ::= \"a\"");
    for (int i = 0; i < 5000; i++) buffer_printf(&gbnf, " | \"%d\"", i * 7919);
    Generation *first = start(3, (Request){.grammar = buffer_text(&gbnf)});
    size_t whole_bytes = generation_bytes(first);
    assert_true(whole_bytes > plain_bytes + 2 * gbnf.size); // its text, and more for its nodes
    Generation *second = start(3, (Request){.grammar = buffer_text(&gbnf)});
    assert_in_range(generation_bytes(first) + generation_bytes(second), whole_bytes,
                    whole_bytes + 2 * plain_bytes);
    generation_release(first);
    assert_int_equal(generation_bytes(second), whole_bytes);
    generation_release(second);
    generation_release(unread);
    buffer_free(&gbnf);
    progress_free(&progress);
    rig_close();
}

// ---- Turns ----

// A sleep has begun once new requests are held.
static void wait_for_sleep_to_begin(void) {
    for (bool is_held = false; !is_held; sched_yield()) {
        Generation *probe = start(0, (Request){0});
        is_held = engine_stats(rig.engine).held_count;
        generation_release(probe);
    }
}

// Makes the step after a turn the last one.
static bool submit_until_turn_ends(Device *device, Batch *batch, Profile *profile, Error *error) {
    if (engine_turn_is_over(rig.engine)) {
        wait_for_sleep_to_begin();
        engine_pause(rig.engine, false);
    }
    return submit_and_wait(device, batch, profile, error);
}

// With no store, each sleep loses all pages, and it takes longer than a turn to get them back.
static void every_turn_gets_an_answer_further(void **state) {
    (void)state;
    enum { TURN_STEPS = 4, TURNS = 5 };
    rig_open((EngineOptions){.batch_rows = 2, .no_prefix_cache = true});
    rig.functions.submit = submit_until_turn_ends;
    rig.functions.wait = NULL;
    uint64_t expected = answer(0, (Request){0}).hash;
    engine_sleep(rig.engine, SLEEP_KEEP_WEIGHTS);
    Generation *generation = start(0, (Request){0});
    for (int turn = 1; turn <= TURNS; turn++) {
        engine_start_turn(rig.engine, TURN_STEPS);
        assert_true(engine_wake(rig.engine, &(Error){0}));
        engine_sleep(rig.engine, SLEEP_KEEP_WEIGHTS);
        EngineStats stats = engine_stats(rig.engine);
        assert_int_equal(stats.generated_token_count - ANSWER, turn * (TURN_STEPS + 1));
        assert_int_equal(stats.waiting_count, 1);
    }
    engine_start_turn(rig.engine, 0);
    assert_true(engine_wake(rig.engine, &(Error){0}));
    assert_int_equal(finish(generation).hash, expected);
    assert_int_equal(rig.turn_count, TURNS);
    rig_close();
}

// ---- Failures ----

static bool call_works(Error *error) {
    return rig.calls_left-- != 0 || error_set(error, rig.failure, "as planned");
}

static bool failing_submit(Device *device, Batch *batch, Profile *profile, Error *error) {
    return call_works(error) && rig.reference->submit(device, batch, profile, error);
}

static bool failing_wait(Device *device, Batch *batch, Error *error) {
    return call_works(error) && rig.reference->wait(device, batch, error);
}

static bool failing_copy_out(Device *device, int32_t page, void *bytes) {
    memset(bytes, 0x3c, PAGE_BYTES);
    return call_works(&(Error){0}) && rig.reference->copy_out(device, page, bytes);
}

static bool failing_copy_in(Device *device, int32_t page, const void *bytes) {
    return call_works(&(Error){0}) && rig.reference->copy_in(device, page, bytes);
}

static bool failing_change(Device *device, Error *error) {
    (void)device;
    return call_works(error);
}

static void rig_plan_failure(ErrorKind kind, int calls_before) {
    rig.failure = kind;
    rig.calls_left = calls_before;
}

enum { STORIES = 4 };

// Their prompts push each other out of the smallest pool. Returns how many end with the fault.
static int run_stories(const uint64_t *expected) {
    Generation *generations[2 * STORIES];
    for (int i = 0; i < 2 * STORIES; i++)
        generations[i] = start(5 + 6 * (i % STORIES), (Request){0});
    assert_true(engine_wake(rig.engine, &(Error){0}));
    int failed_count = 0;
    for (int i = 0; i < 2 * STORIES; i++) {
        Outcome outcome = finish(generations[i]);
        if (outcome.finish == FINISH_ERROR) {
            assert_int_equal(outcome.error.kind, ERROR_DEVICE);
            failed_count++;
        } else {
            assert_int_equal(outcome.hash, expected[i % STORIES]);
        }
    }
    return failed_count;
}

static void fault_in_any_call_ends_all_requests_and_leaves_no_bad_page(void **state) {
    (void)state;
    uint64_t expected[STORIES];
    rig_open_like_a_cpu();
    for (int i = 0; i < STORIES; i++) expected[i] = answer(5 + 6 * i, (Request){0}).hash;
    rig_close();
    enum { CALL_KINDS = 4 };
    for (int i = 0; i < 2 * CALL_KINDS; i++) {
        rig_open((EngineOptions){.parallel = 2, .kv_memory_bytes = 6 * (size_t)PAGE_BYTES});
        engine_sleep(rig.engine, SLEEP_KEEP_WEIGHTS);
        rig_plan_failure(ERROR_DEVICE, i / CALL_KINDS);
        if (i % CALL_KINDS == 0) rig.functions.submit = failing_submit;
        if (i % CALL_KINDS == 1) rig.functions.wait = failing_wait;
        if (i % CALL_KINDS == 2) rig.functions.copy_out = failing_copy_out;
        if (i % CALL_KINDS == 3) rig.functions.copy_in = failing_copy_in;
        assert_true(run_stories(expected) > 0);
        Error fault;
        assert_true(engine_fault(rig.engine, &fault));
        engine_sleep(rig.engine, SLEEP_KEEP_WEIGHTS);
        assert_int_equal(engine_sleep_level(rig.engine), SLEEP_FREE_WEIGHTS);
        assert_int_equal(run_stories(expected), 0);
        assert_false(engine_fault(rig.engine, &fault));
        assert_int_equal(rig.fault_count, 1);
        assert_int_equal(rig_close().used_page_count, 0);
    }
}

static void step_without_memory_fails_only_its_own_requests(void **state) {
    (void)state;
    rig_open((EngineOptions){.parallel = 1});
    rig.functions.submit = failing_submit;
    rig_plan_failure(ERROR_MEMORY, 0);
    Generation *first = start(3, (Request){0}), *second = start(3, (Request){0});
    assert_int_equal(finish(first).error.kind, ERROR_MEMORY);
    Outcome outcome = finish(second);
    assert_int_equal(outcome.finish, FINISH_LENGTH);
    rig_plan_failure(ERROR_MEMORY, 5); // a step that was planned ahead gets a second try
    assert_int_equal(answer(3, (Request){0}).hash, outcome.hash);
    assert_int_equal(rig.fault_count, 0);
    rig_close();
}

static void weights_that_cannot_be_kept_are_freed(void **state) {
    (void)state;
    for (int is_fault = 0; is_fault < 2; is_fault++) {
        rig_open((EngineOptions){0});
        uint64_t expected = answer(3, (Request){0}).hash;
        rig.functions.suspend = failing_change;
        rig_plan_failure(is_fault ? ERROR_DEVICE : ERROR_MEMORY, 0);
        engine_sleep(rig.engine, SLEEP_KEEP_WEIGHTS);
        assert_int_equal(engine_sleep_level(rig.engine), SLEEP_FREE_WEIGHTS);
        assert_int_equal(rig.fault_count, is_fault);
        assert_true(engine_wake(rig.engine, &(Error){0}));
        Outcome outcome = answer(3, (Request){0});
        assert_true(outcome.hash == expected && outcome.cached_count);
        rig_close();
    }
}

static void failed_wake_keeps_the_weights_unless_the_device_has_faulted(void **state) {
    (void)state;
    for (int is_fault = 0; is_fault < 2; is_fault++) {
        rig_open((EngineOptions){0});
        engine_sleep(rig.engine, SLEEP_KEEP_WEIGHTS);
        rig.functions.resume = failing_change;
        rig_plan_failure(is_fault ? ERROR_DEVICE : ERROR_MEMORY, 0);
        assert_false(engine_wake(rig.engine, &(Error){0}));
        assert_int_equal(engine_sleep_level(rig.engine), SLEEP_KEEP_WEIGHTS + is_fault);
        assert_int_equal(rig.fault_count, is_fault);
        assert_true(engine_wake(rig.engine, &(Error){0}));
        assert_int_equal(answer(3, (Request){0}).finish, FINISH_LENGTH);
        rig_close();
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_streams_that_need_no_host_are_run_ahead),
        cmocka_unit_test(profile_that_times_ops_gets_one_step_at_a_time),
        cmocka_unit_test(answers_are_the_same_bits_as_without_looking_ahead),
        cmocka_unit_test(streams_that_run_ahead_go_on_after_a_pause),
        cmocka_unit_test(unread_answer_gives_up_its_place_and_goes_on_unchanged),
        cmocka_unit_test(unread_answer_holds_up_no_sleep_and_asks_for_a_wake_once_read),
        cmocka_unit_test(bytes_cover_unread_samples_and_a_part_of_the_grammar),
        cmocka_unit_test(every_turn_gets_an_answer_further),
        cmocka_unit_test(fault_in_any_call_ends_all_requests_and_leaves_no_bad_page),
        cmocka_unit_test(step_without_memory_fails_only_its_own_requests),
        cmocka_unit_test(weights_that_cannot_be_kept_are_freed),
        cmocka_unit_test(failed_wake_keeps_the_weights_unless_the_device_has_faulted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
