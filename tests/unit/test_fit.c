// The context and the pool that a model gets from the memory at hand.
#include "base/common.h"
#include "engine/fit.h"
#include "engine/load/synthetic.h"
#include "tests/support/testing.h"

#define GIB (UINT64_C(1) << 30)

// Plans the 1B shape: 0.75 GiB of weights, and 4 GiB of pages for its longest context.
static bool plan(EngineOptions options, EngineInfo *info, Error *error) {
    Checkpoint *checkpoint = synthetic_open(synthetic_shape("1B", error), NULL, error);
    Workers *workers = workers_create(1, error);
    Engine *engine = engine_create(checkpoint, NULL, workers, &options, error);
    *info = engine ? *engine_info(engine) : (EngineInfo){0};
    engine_close(engine);
    workers_destroy(workers);
    checkpoint_close(checkpoint);
    return engine != NULL;
}

static EngineInfo planned(EngineOptions options) {
    EngineInfo info;
    Error error;
    if (!plan(options, &info, &error)) fail_msg("%s", error.message);
    assert_true(engine_awake_bytes(&info) <= options.memory_bytes);
    assert_true(info.page_count * PAGE_TOKENS >= (size_t)info.context_size);
    return info;
}

static void ample_memory_gives_the_whole_context_and_a_quarter_for_pages(void **state) {
    (void)state;
    EngineInfo info = planned((EngineOptions){.memory_bytes = 64 * GIB});
    assert_int_equal(info.context_size, info.trained_context_size);
    assert_int_equal(info.page_count * info.page_bytes, 16 * GIB);
}

static void context_shrinks_to_what_is_left(void **state) {
    (void)state;
    EngineInfo info = planned((EngineOptions){.memory_bytes = 2 * GIB});
    assert_true(engine_awake_bytes(&info) + info.page_bytes > 2 * GIB);
    assert_int_equal(info.context_size, info.page_count * PAGE_TOKENS);
}

static void models_that_share_memory_leave_room_for_each_other(void **state) {
    (void)state;
    EngineInfo info =
        planned((EngineOptions){.memory_bytes = 6 * GIB, .claims[PLACE_HOST].sharer_count = 3});
    assert_in_range(3 * engine_awake_bytes(&info), 5 * GIB, 6 * GIB);
    info = planned((EngineOptions){.memory_bytes = 6 * GIB, .claims[PLACE_HOST].sharer_count = 10});
    assert_true(info.context_size >= 8192); // though the weights alone are more than a tenth
}

static void given_context_beats_the_share(void **state) {
    (void)state;
    EngineOptions options = {
        .memory_bytes = 6 * GIB, .claims[PLACE_HOST].sharer_count = 3, .context_size = 100000};
    assert_int_equal(planned(options).context_size, 100000);
}

static void model_that_cannot_fit_is_refused_with_the_numbers(void **state) {
    (void)state;
    static const struct {
        EngineOptions options;
        const char *numbers;
    } cases[] = {
        {{.memory_bytes = GIB / 2}, "8.0 for KV pages with a context of 256), and there are 512.0"},
        {{.memory_bytes = GIB, .context_size = 65536}, "2048.0 for KV pages"},
        {{.memory_bytes = GIB, .kv_memory_bytes = GIB}, "1024.0 for KV pages"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        EngineInfo info;
        Error error;
        assert_false(plan(cases[i].options, &info, &error));
        if (!strstr(error.message, cases[i].numbers)) fail_msg("%s", error.message);
    }
}

enum { CARD = 2 };

// Only the arithmetic, for a device that is said to be on a card.
static bool plan_on_card(uint64_t card_bytes, EngineOptions options, EngineInfo *info,
                         Error *error) {
    Checkpoint *checkpoint = synthetic_open(synthetic_shape("1B", error), NULL, error);
    Device *device = device_open("reference", NULL, error);
    assert_non_null(device);
    device->card = CARD;
    device->card_bytes = card_bytes;
    Model model;
    bool ok = model_build(&model, checkpoint, NULL, 0, error) &&
              fit_choose(&model, device, &options, info, &(Capacity){0}, error) &&
              fit_check(info, &options, error);
    model_free(&model);
    device_close(device);
    checkpoint_close(checkpoint);
    return ok;
}

static void pool_takes_most_of_what_is_left_of_a_card(void **state) {
    (void)state;
    static const struct {
        EngineOptions options;
        uint64_t pool_gibibytes; // rounded down
    } cases[] = {
        {{.memory_bytes = GIB}, 55},
        {{.parallel = 3}, 12},
        {{.card_limit_bytes = 16 * GIB}, 13},
        {{.claims[CARD].sharer_count = 4}, 15},
        {{.claims[CARD].pinned_bytes = 48 * GIB}, 13},
        {{.claims[PLACE_HOST] = {48 * GIB, 4}, .claims[CARD - 1] = {48 * GIB, 4}}, 55},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        EngineInfo info = {0};
        assert_true(plan_on_card(64 * GIB, cases[i].options, &info, &(Error){0}));
        assert_int_equal(info.page_count * info.page_bytes / GIB, cases[i].pool_gibibytes);
    }
}

static void host_memory_does_not_help_a_model_to_fit_a_card(void **state) {
    (void)state;
    EngineOptions options = {.memory_bytes = 64 * GIB, .spare_bytes = 8 * GIB};
    Error error;
    assert_false(plan_on_card(GIB / 2, options, &(EngineInfo){0}, &error));
    assert_non_null(strstr(error.message, "does not fit on reference: it needs"));
    assert_non_null(strstr(error.message, "there are 512.0 MiB"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ample_memory_gives_the_whole_context_and_a_quarter_for_pages),
        cmocka_unit_test(context_shrinks_to_what_is_left),
        cmocka_unit_test(models_that_share_memory_leave_room_for_each_other),
        cmocka_unit_test(given_context_beats_the_share),
        cmocka_unit_test(model_that_cannot_fit_is_refused_with_the_numbers),
        cmocka_unit_test(pool_takes_most_of_what_is_left_of_a_card),
        cmocka_unit_test(host_memory_does_not_help_a_model_to_fit_a_card),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
