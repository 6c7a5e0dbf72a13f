// How attention is split for Llama 3.1 8B on a card of 132 processors.
#include "kernels/gpu/split.h"
#include "tests/support/testing.h"

enum { STREAMS = 64, CONTEXT = 128 << 10 };

static const Capacity CAPACITY = {2048, STREAMS, CONTEXT};

// Also checks that the runs' slots follow one another, and exist.
static void split_runs(Run *runs, int count, Split *splits) {
    CacheLayer layer = {0, 32, 8, 128};
    Program program = {.cache_layers = &layer, .cache_layer_count = 1};
    Card card = {.facts.processor_count = 132};
    Gpu gpu = {.card = &card, .program = &program, .capacity = CAPACITY};
    gpu_pass_add_layer(gpu.passes, &layer);
    Splitter splitter =
        splitter_begin(&gpu, gpu.passes, &(Batch){.runs = runs, .run_count = count});
    int used_count = 0;
    for (int i = 0; i < count; i++) {
        splits[i] = splitter_next(&splitter, &runs[i]);
        assert_int_equal(splits[i].first_slot, used_count);
        used_count += splits[i].slot_count * runs[i].row_count;
    }
    assert_in_range(used_count, 0, gpu_slot_count(&program, &CAPACITY));
}

static Split split_alone(int row_count, int end) {
    Split split;
    split_runs(&(Run){.position = end - row_count, .row_count = row_count}, 1, &split);
    return split;
}

static void sections_are_whole_spans_and_stay_few(void **state) {
    (void)state;
    for (int section = 1; section <= 40; section++) {
        int start = section_start(section);
        assert_int_equal(section_of(start), section);
        assert_int_equal(section_of(start - 1), section - 1);
        assert_int_equal(span_start(span_of(start)), start);
    }
    assert_int_equal(section_start(24), CONTEXT);
}

static void one_stream_is_split_by_spans(void **state) {
    (void)state;
    for (int end = 128; end <= CONTEXT; end *= 2) assert_true(split_alone(1, end).by_spans);
}

static void turn_on_a_long_context_is_split(void **state) {
    (void)state;
    for (int end = 4096; end <= CONTEXT; end *= 2) {
        for (int row_count = 30; row_count <= 250; row_count += 10)
            assert_true(split_alone(row_count, end).slot_count >= section_of(end));
    }
}

// Its slots have 264 KB each.
static void deepseek_gets_few_slots_and_one_stream_is_still_split_by_spans(void **state) {
    (void)state;
    CacheLayer layer = {0, 128, 1, 64, .latent_size = 512};
    Program program = {.cache_layers = &layer, .cache_layer_count = 1};
    Card card = {.facts.processor_count = 132};
    Gpu gpu = {.card = &card, .program = &program, .capacity = CAPACITY};
    gpu_pass_add_layer(gpu.passes, &layer);
    size_t slot_bytes = sizeof(float) * layer.head_count * slot_head_floats(&layer);
    assert_true(gpu_slot_count(&program, &CAPACITY) * slot_bytes < 256 << 20);
    for (int end = 128; end <= CONTEXT; end *= 2) {
        Run run = {.position = end - 1, .row_count = 1};
        Splitter splitter =
            splitter_begin(&gpu, gpu.passes, &(Batch){.runs = &run, .run_count = 1});
        Split split = splitter_next(&splitter, &run);
        assert_true(split.slot_count > 1);
        assert_true(split.by_spans || end > CONTEXT / 2);
    }
}

static void prompt_that_fills_the_card_is_not_split(void **state) {
    (void)state;
    assert_int_equal(split_alone(600, 4096).slot_count, 0);
    assert_int_equal(split_alone(512, 512).slot_count, 0);
}

static void every_long_stream_is_split_even_after_a_turn(void **state) {
    (void)state;
    Run runs[STREAMS];
    Split splits[STREAMS];
    for (int first_rows = 1; first_rows <= 256; first_rows *= 4) {
        for (int i = 0; i < STREAMS; i++)
            runs[i] = (Run){.position = CONTEXT - 256, .row_count = i ? 1 : first_rows};
        for (int count = 2; count <= STREAMS; count++) {
            split_runs(runs, count, splits);
            for (int i = 1; i < count; i++) assert_true(splits[i].slot_count > 0);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sections_are_whole_spans_and_stay_few),
        cmocka_unit_test(one_stream_is_split_by_spans),
        cmocka_unit_test(turn_on_a_long_context_is_split),
        cmocka_unit_test(deepseek_gets_few_slots_and_one_stream_is_still_split_by_spans),
        cmocka_unit_test(prompt_that_fills_the_card_is_not_split),
        cmocka_unit_test(every_long_stream_is_split_even_after_a_turn),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
