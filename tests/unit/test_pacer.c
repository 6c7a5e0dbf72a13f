// The pacer against a made-up device, whose steps cost a fixed time and some more for each row.
#include "engine/pacer.h"

#include "base/common.h"
#include "tests/support/testing.h"

#define USUAL_SECONDS 0.02

static Pacer pacer_after_streams(void) {
    Pacer pacer = {0};
    for (int i = 0; i < 10; i++) pacer_note(&pacer, 0, USUAL_SECONDS);
    return pacer;
}

// Returns how long it took.
static double step(Pacer *pacer, double row_seconds) {
    int rows = pacer_rows(pacer);
    double seconds = USUAL_SECONDS + rows * row_seconds;
    pacer_note(pacer, rows, seconds);
    return seconds;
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
    pacer_note(&pacer, 3, USUAL_SECONDS + 3e-4);
    assert_int_equal(pacer_rows(&pacer), rows);
    pacer_note(&pacer, 0, 100 * USUAL_SECONDS);
    for (int i = 0; i < 30; i++) step(&pacer, 1e-4);
    assert_in_range(pacer_rows(&pacer), rows, rows * 5 / 4);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gaps_stay_short_and_full_as_a_prompt_gets_deeper),
        cmocka_unit_test(prompt_moves_however_slow_its_rows_are),
        cmocka_unit_test(short_prompts_and_a_stall_change_little),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
