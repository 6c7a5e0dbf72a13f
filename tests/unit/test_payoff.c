// What drafting pays, against a made-up device whose steps cost a fixed time and some for each row.
#include "engine/drafts/payoff.h"

#include <math.h>

#include "base/common.h"
#include "tests/support/testing.h"

#define STEP_SECONDS 0.04

static void assert_near(double value, double wanted, double share) {
    if (fabs(value - wanted) > share * wanted) fail_msg("%g is not near %g", value, wanted);
}

// Steps of 1 to 6 rows, with 3% of noise, which get slower by a half as the context grows.
static void note_steps(DraftCosts *costs, double row_seconds, uint64_t seed) {
    for (int i = 0; i < 200; i++) {
        int row_count = 1 + (int)(random_next(&seed) % 6);
        double seconds = STEP_SECONDS * (1 + i / 400.0) + row_count * row_seconds;
        costs_note_step(costs, 1, row_count, seconds * (1 + 0.03 * random_unit(&seed)), 0, 1);
    }
}

static void cost_of_a_row_is_found_while_steps_drift(void **state) {
    (void)state;
    DraftCosts costs = {0};
    note_steps(&costs, 0.002, 1);
    assert_near(costs_row_seconds(&costs), 0.002, 0.15);
    note_steps(&costs, 0.02, 2);
    assert_near(costs_row_seconds(&costs), 0.02, 0.15);
}

static void step_that_was_held_up_changes_little(void **state) {
    (void)state;
    DraftCosts costs = {0};
    note_steps(&costs, 0.002, 1);
    double token_seconds = costs_token_seconds(&costs);
    costs_note_step(&costs, 1, 6, 100, 100, 1);
    costs_note_step(&costs, 1, 1, 1.5 * STEP_SECONDS, 0, 1);
    assert_true(costs_row_seconds(&costs) < token_seconds / 4);
    assert_true(costs_token_seconds(&costs) < 4 * token_seconds);
}

static void dear_rows_are_tried_again_after_a_while(void **state) {
    (void)state;
    DraftCosts costs = {0};
    note_steps(&costs, 0.04, 1);
    for (int i = 0; i < 300; i++) costs_note_step(&costs, 1, 1, STEP_SECONDS, 0, 1);
    assert_true(costs_row_seconds(&costs) < STEP_SECONDS / 10);
}

// Each step of 16 streams also pays a drafter's batch and four rows, for two more tokens.
static void drafts_at_a_loss_do_not_make_tokens_look_dearer(void **state) {
    (void)state;
    DraftCosts costs = {0};
    for (int i = 0; i < 100; i++) {
        int draft_count = i % 2 ? 4 : 0;
        costs_note_step(&costs, 16, 16 + draft_count, 0.008 + (16 + draft_count) * 0.002,
                        draft_count ? 0.02 : 0, 16 + draft_count / 2);
    }
    assert_near(costs_token_seconds(&costs), 0.04 / 16, 0.02);
}

static void slow_first_batch_is_forgotten_and_catching_up_is_not_counted(void **state) {
    (void)state;
    DraftCosts costs = {0};
    costs_note_step(&costs, 1, 1, STEP_SECONDS, 0, 1);
    costs_note_pass(&costs, 1, true);
    costs_note_pass(&costs, 0.004, true);
    for (int i = 0; i < 20; i++) costs_note_pass(&costs, 0.01, false);
    assert_near(costs_pass_seconds(&costs), 0.004, 0.01);
}

static void batch_is_cheap_again_when_a_crowd_has_left(void **state) {
    (void)state;
    DraftCosts costs = {0};
    costs_note_step(&costs, 1, 1, STEP_SECONDS, 0, 1);
    costs_note_pass(&costs, STEP_SECONDS / 3, true);
    assert_false(costs_hold_for(&costs, 16));
    costs_note_step(&costs, 16, 16, 3 * STEP_SECONDS, 0, 16);
    assert_true(costs_hold_for(&costs, 17) && costs_allow_probe(&costs));
    costs_note_pass(&costs, 2 * STEP_SECONDS, true);
    assert_near(costs_pass_seconds(&costs), 2 * STEP_SECONDS, 0.01);
    for (int i = 0; i < 50; i++) costs_note_step(&costs, 1, 1, STEP_SECONDS, 0, 1);
    assert_near(costs_pass_seconds(&costs), STEP_SECONDS / 3, 0.05);
}

static void probes_take_under_a_hundredth_of_the_time(void **state) {
    (void)state;
    for (int percent = 1; percent <= 100; percent *= 10) {
        DraftCosts costs = {0};
        int probe_count = 0;
        for (int i = 0; i < 2000; i++, costs.idle_count++) {
            costs_note_step(&costs, 1, 1, STEP_SECONDS, 0, 1);
            if (!costs_allow_probe(&costs)) continue;
            costs_note_pass(&costs, STEP_SECONDS * percent / 100, true);
            probe_count++;
        }
        assert_in_range(probe_count, 5, 2000 / percent);
    }
}

static void confidence_counts_as_it_has_come_true(void **state) {
    (void)state;
    Calibration calibration = {0};
    for (int i = 0; i < 400; i++) {
        calibration_add(&calibration, 1, i % 10);
        calibration_add(&calibration, 0.1f, i % 5 == 0);
    }
    assert_near(calibration_chance(&calibration, 0.95f), 0.9, 0.05);
    assert_near(calibration_chance(&calibration, NAN), 0.2, 0.2);
    assert_near(calibration_chance(&calibration, 0.5f), 0.55, 0.05); // it has seen none of those
}

static int best_count(double rate, double row_seconds, double guess_seconds, int repeated_count) {
    return terms_best(&(Terms){rate, 1, row_seconds, repeated_count}, guess_seconds, 15).count;
}

static void drafts_are_shorter_where_they_hold_less_or_cost_more(void **state) {
    (void)state;
    assert_int_equal(best_count(0.8, 0.05, 0.15, 0), 7); // 0.8^7 is 0.21, and 0.8^8 is 0.17
    assert_int_equal(best_count(0.5, 0.05, 0.15, 0), 2);
    assert_int_equal(best_count(0.1, 0.05, 0.15, 0), 0);
    assert_int_equal(best_count(0.8, 0.4, 0.15, 0), 2);   // as in a mixture
    assert_int_equal(best_count(0.8, 0.05, 0.15, 15), 5); // a recurrent model, far into a page
    assert_int_equal(best_count(1, 0, 0, 0), 15);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(cost_of_a_row_is_found_while_steps_drift),
        cmocka_unit_test(step_that_was_held_up_changes_little),
        cmocka_unit_test(dear_rows_are_tried_again_after_a_while),
        cmocka_unit_test(drafts_at_a_loss_do_not_make_tokens_look_dearer),
        cmocka_unit_test(slow_first_batch_is_forgotten_and_catching_up_is_not_counted),
        cmocka_unit_test(batch_is_cheap_again_when_a_crowd_has_left),
        cmocka_unit_test(probes_take_under_a_hundredth_of_the_time),
        cmocka_unit_test(confidence_counts_as_it_has_come_true),
        cmocka_unit_test(drafts_are_shorter_where_they_hold_less_or_cost_more),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
