// The pacer against a made-up device, whose steps cost a fixed time and some more for each row.
#include "engine/steps/pacer.h"

#include "base/common.h"
#include "tests/support/testing.h"

#define USUAL_SECONDS 0.02

static Pacer pacer_after_streams(void) {
    Pacer pacer = {0};
    for (int i = 0; i < 10; i++) pacer_note_plain(&pacer, USUAL_SECONDS);
    return pacer;
}

// Up to the next step with a prompt. Returns how long that took.
static double step_beside(Pacer *pacer, double plain_seconds, double row_seconds) {
    for (int i = 0; i < 2 && !pacer_rows(pacer); i++) pacer_note_plain(pacer, plain_seconds);
    int rows = pacer_rows(pacer);
    assert_true(rows > 0);
    double seconds = plain_seconds + rows * row_seconds;
    pacer_note_prompt(pacer, rows, seconds);
    return seconds;
}

static double step(Pacer *pacer, double row_seconds) {
    return step_beside(pacer, USUAL_SECONDS, row_seconds);
}

// From a cold start, and when the streams have become slower or faster while prompts never paused.
static void pace_follows_the_streams(void **state) {
    (void)state;
    Pacer pacer = {0};
    static const double plain_seconds[] = {0.02, 0.2, 0.01};
    for (size_t i = 0; i < COUNT_OF(plain_seconds); i++) {
        for (int k = 0; k < 80; k++) step_beside(&pacer, plain_seconds[i], 1e-4);
        double gaps = step_beside(&pacer, plain_seconds[i], 1e-4) / plain_seconds[i];
        assert_true(gaps > 0.9 * PACER_GAPS && gaps < 1.1 * PACER_GAPS);
    }
    pacer_note_lone(&pacer, 100, 0.1);
    assert_int_equal(pacer_rows(&pacer), 0);
}

static void gaps_stay_short_and_full_as_a_prompt_gets_deeper(void **state) {
    (void)state;
    static const double row_seconds[] = {2e-3, 1e-4, 1e-5};
    for (size_t i = 0; i < COUNT_OF(row_seconds); i++) {
        Pacer pacer = pacer_after_streams();
        for (int k = 0; k < 300; k++) {
            double seconds = step(&pacer, row_seconds[i] * (1 + k / 150.0));
            assert_true(seconds < 1.1 * PACER_GAPS * USUAL_SECONDS);
            assert_true(k < 20 || seconds > 0.85 * PACER_GAPS * USUAL_SECONDS);
        }
    }
}

static void prompt_moves_however_slow_its_rows_are(void **state) {
    (void)state;
    Pacer pacer = pacer_after_streams();
    for (int i = 0; i < 10; i++) step(&pacer, 1);
    assert_in_range(pacer_rows(&pacer), 1, 4);
}

static void short_prompts_and_a_stall_change_little(void **state) {
    (void)state;
    Pacer pacer = pacer_after_streams();
    for (int i = 0; i < 30; i++) step(&pacer, 1e-4);
    int rows = pacer_rows(&pacer);
    pacer_note_prompt(&pacer, 3, USUAL_SECONDS + 3e-4);
    assert_int_equal(pacer_rows(&pacer), rows);
    pacer_note_plain(&pacer, 100 * USUAL_SECONDS);
    for (int i = 0; i < 30; i++) step(&pacer, 1e-4);
    assert_in_range(pacer_rows(&pacer), rows, rows * 5 / 4);
}

// Returns the rows after a few steps whose rows take so long each.
static int lone_rows_at(Pacer *pacer, double row_seconds) {
    for (int i = 0; i < 4; i++) {
        int rows = pacer_lone_rows(pacer, 48, 512);
        pacer_note_lone(pacer, rows, rows * row_seconds);
    }
    return pacer_lone_rows(pacer, 48, 512);
}

static void steps_without_streams_are_cut_only_where_rows_are_slow(void **state) {
    (void)state;
    Pacer pacer = {0};
    assert_int_equal(pacer_lone_rows(&pacer, 48, 512), 48); // the device may be a slow one
    assert_int_equal(lone_rows_at(&pacer, PACER_LONE_SECONDS / 600), 512);
    assert_int_equal(lone_rows_at(&pacer, PACER_LONE_SECONDS / 100), 96);
    pacer_note_lone(&pacer, 1, PACER_LONE_SECONDS / 10); // a short prompt says nothing
    assert_int_equal(pacer_lone_rows(&pacer, 48, 512), 96);
    assert_int_equal(lone_rows_at(&pacer, PACER_LONE_SECONDS), 48);
    assert_int_equal(pacer_lone_rows(&pacer, 48, 20), 20);
    assert_int_equal(lone_rows_at(&pacer, 1e-9), 512);
}

// Encoding a window takes as long as 100 steps with one stream, and its text has 80 tokens.
static void windows_of_sound_come_to_share_their_steps(void **state) {
    (void)state;
    enum { TOKENS = 80, STEPS = 2000 };
    Pacer pacer = {0};
    int ends[STEPS], first = 0, end = 0, run_count = 0, most = 0;
    double encoded_seconds = 0;
    for (int step = 0; step < STEPS; step++) {
        while (first < end && ends[first] == step) first++;
        encoded_seconds += pacer_sound_seconds(&pacer, end - first);
        if (encoded_seconds >= 0.5) encoded_seconds -= 0.5, ends[end++] = step + TOKENS;
        pacer_note_plain(&pacer, 0.004 + 0.001 * (end - first));
        run_count += end - first, most = MAX(most, end - first);
    }
    assert_true(run_count > 6 * STEPS && most <= 12);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pace_follows_the_streams),
        cmocka_unit_test(windows_of_sound_come_to_share_their_steps),
        cmocka_unit_test(gaps_stay_short_and_full_as_a_prompt_gets_deeper),
        cmocka_unit_test(prompt_moves_however_slow_its_rows_are),
        cmocka_unit_test(short_prompts_and_a_stall_change_little),
        cmocka_unit_test(steps_without_streams_are_cut_only_where_rows_are_slow),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
