// Fitting codes, and choosing their types.
#include "engine/model/cache_types.h"
#include "kernels/ops/codes.h"
#include "server/commands/bench/quality.h"
#include "tests/support/testing.h"

enum { GROUPS = 2000, LAYERS = 8 };

typedef struct {
    double all, along_guide, when_plainly_rounded;
} Errors;

static void fill_normally(float *values, uint64_t *random) {
    for (int i = 0; i < CODE_GROUP; i++) {
        values[i] =
            (float)(sqrt(-2 * log(1 - random_unit(random))) * cos(2 * M_PI * random_unit(random)));
    }
}

// Sums of squares, over the same groups each time.
static Errors errors_of(CacheType type, bool is_guided) {
    Errors errors = {0};
    uint64_t random = 1;
    for (int group = 0; group < GROUPS; group++) {
        float values[CODE_GROUP], guide[CODE_GROUP];
        fill_normally(values, &random);
        fill_normally(guide, &random);
        Fit fit = fit_begin(type, values, is_guided ? guide : NULL);
        int best = fit_best(&fit);
        double scale = fit_try(&fit, best).scale, step = -(double)fit.extreme / code_limit(type),
               along = 0;
        for (int i = 0; i < CODE_GROUP; i++) {
            double error = fit_code(&fit, best, i) * scale - values[i];
            errors.all += error * error;
            along += error * guide[i];
            errors.when_plainly_rounded +=
                pow(fmin(rint(values[i] / step), code_limit(type) - 1) * step - values[i], 2);
        }
        errors.along_guide += along * along;
    }
    return errors;
}

static void fit_beats_rounding_and_a_guide_moves_the_error_aside(void **state) {
    (void)state;
    for (CacheType type = CACHE_Q8; type < CACHE_TYPE_COUNT; type++) {
        Errors plain = errors_of(type, false), guided = errors_of(type, true);
        assert_true(plain.all < 0.95 * plain.when_plainly_rounded);
        assert_true(guided.along_guide < plain.along_guide / 10);
        assert_true(guided.all < 1.25 * plain.all);
    }
}

static void zeroes_stay_zeroes_whatever_the_guide(void **state) {
    (void)state;
    static const float leads[] = {0, 1, INFINITY, NAN};
    for (size_t i = 0; i < COUNT_OF(leads); i++) {
        float zeroes[CODE_GROUP] = {0}, guide[CODE_GROUP] = {leads[i]};
        Fit fit = fit_begin(CACHE_Q4, zeroes, guide);
        assert_true(fit_try(&fit, fit_best(&fit)).scale == 0);
    }
}

static void fill_layers(CacheLayer *layers, CacheChoice choice) {
    for (int i = 0; i < LAYERS; i++) layers[i] = (CacheLayer){0, 4, 2, 64};
    Error error;
    if (!cache_choice_apply(&choice, layers, LAYERS, &error)) fail_msg("%s", error.message);
}

static void any_types_are_read_back_as_they_are_spelled(void **state) {
    (void)state;
    uint64_t random = 2;
    for (int round = 0; round < 500; round++) {
        CacheLayer base[LAYERS], wanted[LAYERS], found[LAYERS];
        fill_layers(base, (CacheChoice){"q4"});
        fill_layers(wanted, (CacheChoice){"q4"});
        for (int i = 0; i < 2 * LAYERS; i++)
            *layer_side(&wanted[i / 2], i % 2) -=
                random_next(&random) % (1 + round % CACHE_TYPE_COUNT);
        Buffer text = {0};
        cache_spell_layers(base, wanted, LAYERS, &text);
        fill_layers(found, (CacheChoice){"q4", .layers = text.data});
        assert_memory_equal(found, wanted, sizeof found);
        buffer_free(&text);
    }
}

static void malformed_lists_are_refused(void **state) {
    (void)state;
    static const char *const lists[] = {
        "q8",    "=q8",   "1=",         "-1=q8",     "2-1=q8",        "1-=q8",
        "1=q8/", "1x=q8", "1=q8/q4/q4", "1=q8 2=q8", "99999999999=q8"};
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        if (cache_choice_check(&(CacheChoice){.layers = lists[i]}, &(Error){0}))
            fail_msg("%s was taken", lists[i]);
    }
}

static void check_widening(double (*sensitivities)[SIDE_COUNT], const char *expected) {
    CacheLayer base[LAYERS], layers[LAYERS];
    fill_layers(base, (CacheChoice){"q4"});
    fill_layers(layers, (CacheChoice){"q4"});
    assert_int_equal(quality_widen(layers, sensitivities, LAYERS), *expected != 0);
    Buffer text = {0};
    cache_spell_layers(base, layers, LAYERS, &text);
    assert_string_equal(buffer_text(&text).data, expected);
    buffer_free(&text);
}

static void widening_goes_to_the_worst_sides_within_half_a_bit(void **state) {
    (void)state;
    check_widening((double[LAYERS][2]){{0}}, "");
    check_widening(
        (double[LAYERS][2]){{1, 1}, {1, 1}, {1, 1}, {1, 1}, {1, 1}, {1, 1}, {1, 1}, {1, 1.2}}, "");
    check_widening((double[LAYERS][2]){{8}, {9}, {7}, {0, 9}, {8}}, "0-1=q6/q4,3=q4/q6,4=q6/q4");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fit_beats_rounding_and_a_guide_moves_the_error_aside),
        cmocka_unit_test(zeroes_stay_zeroes_whatever_the_guide),
        cmocka_unit_test(any_types_are_read_back_as_they_are_spelled),
        cmocka_unit_test(malformed_lists_are_refused),
        cmocka_unit_test(widening_goes_to_the_worst_sides_within_half_a_bit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
