// What callers share outside the engine: quotas, and the lanes of jobs.
#include <semaphore.h>

#include "base/cancel.h"
#include "base/common.h"
#include "server/routes/jobs.h"
#include "tests/support/testing.h"

// ---- Quotas ----

enum { CLAIM_COUNT = 40 };

static Quota quota;
static Claim claims[CLAIM_COUNT];
static int lost_count;

static void on_lost(void *context, const Quota *from) {
    assert_true(from == &quota && !((Claim *)context)->amount);
    lost_count++;
}

// Claim i belongs to caller i % caller_count.
static void start_quota(size_t limit, uint64_t caller_count) {
    quota_init(&quota);
    quota.limit = limit;
    lost_count = 0;
    for (size_t i = 0; i < CLAIM_COUNT; i++)
        claims[i] = (Claim){&quota, i % caller_count, on_lost, &claims[i]};
}

static size_t held_by(uint64_t caller) {
    size_t total = 0;
    for (size_t i = 0; i < CLAIM_COUNT; i++)
        total += claims[i].caller == caller ? claims[i].amount : 0;
    return total;
}

static void caller_has_all_until_another_comes_and_then_loses_its_youngest(void **state) {
    (void)state;
    start_quota(10, 2);
    for (size_t i = 0; i < 12; i++) assert_int_equal(claim_ask(&claims[2 * i], 1), i < 10);
    for (size_t i = 0; i < 12; i++) assert_int_equal(claim_ask(&claims[2 * i + 1], 1), i < 5);
    for (size_t i = 0; i < 10; i++) assert_int_equal(claims[2 * i].amount, i < 5);
    assert_int_equal(lost_count, 5);
}

static void own_claims_go_only_if_stalled_and_the_oldest_first(void **state) {
    (void)state;
    start_quota(30, 1);
    for (int i = 0; i < 3; i++) assert_true(claim_ask(&claims[i], 10));
    claims[0].waiting_seconds = clock_seconds() + 1000;
    assert_false(claim_ask(&claims[3], 1));
    claims[1].waiting_seconds = clock_seconds() - QUOTA_STALL_SECONDS;
    claims[2].waiting_seconds = claims[1].waiting_seconds - 1;
    assert_true(claim_ask(&claims[3], 1));
    assert_true(claims[0].amount && claims[1].amount && !claims[2].amount);
}

static void reserve_is_for_small_claims_and_a_hopeless_one_takes_nothing(void **state) {
    (void)state;
    start_quota(100, 1);
    quota.reserve = 20;
    quota.small_amount = 2;
    assert_true(claim_ask(&claims[0], 79));
    assert_false(claim_ask(&claims[1], 3));
    assert_true(claim_ask(&claims[1], 2));
    claims[0].waiting_seconds = clock_seconds() - QUOTA_STALL_SECONDS;
    assert_false(claim_ask(&claims[2], 81));
    assert_int_equal(lost_count, 0);
}

static void reserve_stands_in_for_what_another_caller_has_in_use(void **state) {
    (void)state;
    start_quota(100, 2);
    quota.reserve = 20;
    claim_set(&claims[0], 80);
    claims[0].is_in_use = true;
    assert_false(claim_ask(&claims[2], 10) || claim_ask(&claims[1], 21));
    assert_true(claim_ask(&claims[1], 20));
}

static void nothing_is_taken_for_a_claim_that_is_refused_all_the_same(void **state) {
    (void)state;
    start_quota(10, 2);
    for (size_t i = 0; i < 10; i++) assert_true(claim_ask(&claims[2 * i], 1));
    assert_false(claim_ask(&claims[1], 7));
    assert_int_equal(lost_count, 0);
    assert_true(claim_ask(&claims[1], 5));
    assert_int_equal(lost_count, 5);
}

static void answer_that_has_begun_outlasts_the_requests_that_wait(void **state) {
    (void)state;
    start_quota(100, 2);
    quota.reserve = 20;
    quota.small_amount = 5;
    assert_true(claim_ask(&claims[0], 40) && claim_ask(&claims[2], 20) &&
                claim_ask(&claims[4], 20));
    claims[0].has_begun = true;
    assert_true(claim_ask(&claims[0], 45) && !lost_count); // from the reserve
    assert_true(claim_ask(&claims[0], 55) && claims[2].amount && !claims[4].amount);
    assert_true(claim_ask(&claims[1], 10) && claims[0].amount && !claims[2].amount);
    assert_true(claim_ask(&claims[1], 30) && !claims[0].amount);
}

static void whoever_stays_within_an_equal_share_is_never_refused_or_robbed(void **state) {
    (void)state;
    enum { LIMIT = 120, CALLER_COUNT = 4, SHARE = LIMIT / CALLER_COUNT };
    start_quota(LIMIT, CALLER_COUNT);
    uint64_t seed = 1;
    for (int round = 0; round < 50000; round++) {
        size_t before[CALLER_COUNT], sum = 0;
        for (uint64_t caller = 0; caller < CALLER_COUNT; caller++) before[caller] = held_by(caller);
        Claim *claim = &claims[random_next(&seed) % CLAIM_COUNT];
        size_t amount = random_next(&seed) % (2 + 8 * claim->caller);
        size_t wanted = before[claim->caller] - claim->amount + amount;
        assert_true(claim_ask(claim, amount) || wanted > SHARE);
        for (uint64_t caller = 0; caller < CALLER_COUNT; caller++) {
            bool was_robbed = caller != claim->caller && held_by(caller) < before[caller];
            assert_true(!was_robbed || before[caller] > SHARE);
            sum += held_by(caller);
        }
        assert_true(sum == quota.used && sum <= LIMIT);
    }
    assert_true(lost_count > 100);
}

static void settling_spares_what_is_in_use(void **state) {
    (void)state;
    start_quota(10, 2);
    claim_set(&claims[0], 8);
    claim_set(&claims[2], 3);
    claim_set(&claims[1], 2);
    claims[0].is_in_use = true;
    quota_settle(&quota);
    assert_true(claims[0].amount && claims[1].amount && !claims[2].amount);
}

// ---- Jobs ----

static uv_loop_t loop;
static Jobs jobs;
static Job list[CLAIM_COUNT];
static JobEnd ends[CLAIM_COUNT];
static int ended_count;
static sem_t gate;

static void run_at_once(void *context) {
    (void)context;
}

static void run_after_gate(void *context) {
    (void)context;
    while (sem_wait(&gate)) continue;
}

static void run_until_stopped(void *context) {
    (void)context;
    while (cancel_check(&(Error){0})) continue;
}

static void on_end(void *context, JobEnd end) {
    Job *job = context;
    claim_set(job->memory, 0);
    ends[job - list] = end;
    ended_count++;
}

static Job *add_job(int index, Lane lane, void (*run)(void *), size_t work_bytes) {
    list[index] = (Job){run,
                        on_end,
                        &list[index],
                        &claims[index],
                        work_bytes,
                        lane,
                        .may_repeat = run == run_until_stopped};
    jobs_add(&jobs, &list[index]);
    return &list[index];
}

static void wait_for_ends(int count) {
    while (ended_count < count) uv_run(&loop, UV_RUN_ONCE);
}

static int start_jobs(void **state) {
    (void)state;
    start_quota(100, 2);
    ended_count = 0;
    if (sem_init(&gate, 0, 0) || uv_loop_init(&loop)) return -1;
    jobs_init(&jobs, &loop);
    return 0;
}

static int stop_jobs(void **state) {
    (void)state;
    uv_close((uv_handle_t *)&jobs.watch, NULL);
    uv_run(&loop, UV_RUN_DEFAULT);
    return uv_loop_close(&loop) || jobs.waiting_count || jobs.running_count;
}

static void quick_job_passes_all_slow_ones_and_another_callers_slow_one_most(void **state) {
    (void)state;
    for (int i = 0; i < 10; i++) add_job(2 * i, LANE_SLOW, run_after_gate, 0);
    add_job(20, LANE_QUICK, run_at_once, 0);
    wait_for_ends(1);
    const Job *other = add_job(1, LANE_SLOW, run_after_gate, 0);
    int passed_count = 0;
    for (; !other->is_running; passed_count++) {
        sem_post(&gate);
        wait_for_ends(2 + passed_count);
    }
    assert_int_equal(passed_count, 2);
    for (int i = 0; i < 9; i++) sem_post(&gate);
    wait_for_ends(12);
}

static void caller_with_slow_jobs_leaves_a_quick_thread_to_the_others(void **state) {
    (void)state;
    add_job(0, LANE_SLOW, run_after_gate, 0);
    assert_true(add_job(2, LANE_QUICK, run_after_gate, 0)->is_running);
    assert_false(add_job(4, LANE_QUICK, run_after_gate, 0)->is_running);
    assert_true(add_job(1, LANE_QUICK, run_after_gate, 0)->is_running);
    for (int i = 0; i < 4; i++) sem_post(&gate);
    wait_for_ends(4);
}

static void job_is_stopped_when_told_to_or_if_it_is_not_quick(void **state) {
    (void)state;
    for (int i = 0; i < 3; i++) add_job(i, LANE_SLOW, run_until_stopped, 0);
    add_job(3, LANE_QUICK, run_until_stopped, 0);
    wait_for_ends(1);
    assert_int_equal(ends[3], JOB_STOPPED);
    for (int i = 2; i >= 0; i--) assert_int_equal(job_stop(&list[i]), i == 2);
    wait_for_ends(3);
    assert_true(ends[0] == JOB_STOPPED && ends[1] == JOB_STOPPED);
}

static void job_waits_for_the_memory_of_another_and_is_refused_what_never_fits(void **state) {
    (void)state;
    add_job(0, LANE_SLOW, run_after_gate, 60);
    assert_false(add_job(2, LANE_SLOW, run_at_once, 60)->is_running);
    add_job(4, LANE_SLOW, run_after_gate, 101);
    assert_int_equal(quota.used, 60);
    sem_post(&gate);
    wait_for_ends(3);
    assert_true(ends[0] == JOB_DONE && ends[2] == JOB_DONE && ends[4] == JOB_REFUSED);
}

#define JOBS_TEST(test) cmocka_unit_test_setup_teardown(test, start_jobs, stop_jobs)

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(caller_has_all_until_another_comes_and_then_loses_its_youngest),
        cmocka_unit_test(own_claims_go_only_if_stalled_and_the_oldest_first),
        cmocka_unit_test(reserve_is_for_small_claims_and_a_hopeless_one_takes_nothing),
        cmocka_unit_test(reserve_stands_in_for_what_another_caller_has_in_use),
        cmocka_unit_test(nothing_is_taken_for_a_claim_that_is_refused_all_the_same),
        cmocka_unit_test(answer_that_has_begun_outlasts_the_requests_that_wait),
        cmocka_unit_test(whoever_stays_within_an_equal_share_is_never_refused_or_robbed),
        cmocka_unit_test(settling_spares_what_is_in_use),
        JOBS_TEST(quick_job_passes_all_slow_ones_and_another_callers_slow_one_most),
        JOBS_TEST(caller_with_slow_jobs_leaves_a_quick_thread_to_the_others),
        JOBS_TEST(job_is_stopped_when_told_to_or_if_it_is_not_quick),
        JOBS_TEST(job_waits_for_the_memory_of_another_and_is_refused_what_never_fits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
