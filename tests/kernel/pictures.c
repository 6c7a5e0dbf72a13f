#include "tests/kernel/pictures.h"

#include <math.h>

#include "kernels/cpu/layout.h"
#include "tests/kernel/rig.h"
#include "tests/support/testing.h"

static int add_input(Rig *rig, int row_count, int width) {
    return rig_input(rig, rig_numbers(rig, (size_t)row_count * width, 1), row_count, width);
}

// The second run starts inside a range, and the third has none.
void pictures_replace_or_add_to_only_their_own_rows(void **state) {
    (void)state;
    enum { TOKENS = 30, WIDTH = 300, ROWS = TOKENS + 9 + 2 };
    Rig rig;
    rig_start(&rig, 0);
    float *table = rig_numbers(&rig, TOKENS * WIDTH, 1);
    int replaced = rig_input(&rig, table, TOKENS, WIDTH), added = add_input(&rig, TOKENS, WIDTH);
    rig_op(&rig, (Op){OP_PICTURE, .output = replaced});
    rig_op(&rig, (Op){OP_PICTURE, .accumulate = true, .output = added, .picture.offset = WIDTH});
    rig_open(&rig, (Capacity){ROWS, 3, TOKENS, 1});
    const float *features = rig_numbers(&rig, 12 * 2 * WIDTH, 1);
    const PictureRange ranges[] = {{2, 12, 4, 1, .features = features, 2 * WIDTH},
                                   {15, 1, 1, 1, .features = features + 2 * WIDTH, 2 * WIDTH}};
    const int32_t *tokens = rig_counting(&rig, TOKENS);
    Run runs[] = {{tokens, TOKENS, 0, TOKENS, .pictures = ranges, 2},
                  {tokens, TOKENS, 9, 9, .pictures = ranges, 2},
                  {tokens, TOKENS, 3, 2}};
    for (int device = 0; device < rig.device_count; device++)
        rig_run(&rig, device, runs, COUNT_OF(runs), NULL);
    rig_compare(&rig, replaced, ROWS, 0);
    rig_compare(&rig, added, ROWS, 0);
    rig_expect_bits(&rig, 0, replaced, 14, 1, table + 14 * WIDTH);
    rig_expect_bits(&rig, 0, replaced, TOKENS, 1, features + 7 * 2 * WIDTH);
    rig_expect_bits(&rig, 0, replaced, TOKENS + 9, 2, table + 3 * WIDTH);
    rig_end(&rig);
}

static int add_number(Rig *rig, float number) {
    return rig_weight(rig, (Weight){WEIGHT_VECTOR, FORMAT_F32, 1, 1}, &number);
}

void rescaling_takes_any_of_its_weights(void **state) {
    (void)state;
    enum { ROWS = 5, WIDTH = 333 };
    static const int choices[] = {1, 2, 3, 4, 8, 12, 15}; // a bit for each weight
    for (size_t i = 0; i < COUNT_OF(choices); i++) {
        Rig rig;
        rig_start(&rig, i);
        float *table = rig_numbers(&rig, ROWS * WIDTH, 1);
        table[7] = NAN;
        Op op = {OP_RESCALE, .input = rig_input(&rig, table, ROWS, WIDTH)};
        op.output = rig_activation(&rig, WIDTH);
        if (choices[i] & 1) op.rescale.scale = rig_vector(&rig, WIDTH, 1);
        if (choices[i] & 2) op.rescale.bias = rig_vector(&rig, WIDTH, 1);
        if (choices[i] & 4) op.rescale.low = add_number(&rig, -0.25f);
        if (choices[i] & 8) op.rescale.high = add_number(&rig, 0.5f);
        rig_op(&rig, op);
        rig_open(&rig, (Capacity){ROWS, 1, ROWS, 1});
        rig_run_everywhere(&rig, (Run){rig_counting(&rig, ROWS), ROWS, .row_count = ROWS});
        rig.allows_nan = true;
        rig_compare(&rig, op.output, ROWS, 4 * ROUNDOFF);
        assert_true(isnan(rig_read(&rig, 0, op.output, 1)[7]));
        rig_end(&rig);
    }
}

// With all factors at their largest, a slab's sum of integers is at its largest too.
static void check_rounded_matmul(int row_count, int output_count, int width, bool is_extreme) {
    Rig rig;
    rig_start(&rig, (uint64_t)row_count);
    Format format = row_count % 2 ? FORMAT_F16 : FORMAT_BF16;
    float *inputs = rig_numbers_for(&rig, (size_t)row_count * width, format);
    float *weights = rig_numbers(&rig, (size_t)output_count * width, 1.0f / (float)width);
    for (int i = 0; is_extreme && i < row_count * width; i++) inputs[i] = i / width % 2 ? 1 : -1;
    for (int i = 0; is_extreme && i < output_count * width; i++) weights[i] = 1.0f / (float)width;
    Op op = {OP_MATMUL, .input = rig_input(&rig, inputs, row_count, width)};
    op.output = rig_activation(&rig, output_count);
    op.matmul.matrix.weight = rig_weight(
        &rig, (Weight){WEIGHT_MATRIX, format, output_count, width, .may_round = true}, weights);
    rig_op(&rig, op);
    rig_open(&rig, (Capacity){row_count, 1, row_count, 1});
    Run run = {rig_counting(&rig, row_count), row_count, .row_count = row_count};
    rig_run_everywhere(&rig, run);
    // Each factor is off by at most half a step.
    rig_compare(&rig, op.output, row_count,
                0.5 / SHORT_WEIGHT_LIMIT + 0.5 / SHORT_INPUT_LIMIT + 2.0 * width * ROUNDOFF);
    for (int device = 1; device < rig.device_count; device++) {
        const float *together = rig_read(&rig, device, op.output, row_count);
        rig_run(&rig, device, &(Run){run.tokens, row_count, row_count - 1, 1}, 1, NULL);
        rig_expect_bits(&rig, device, op.output, 0, 1, together + (row_count - 1) * output_count);
    }
    rig_end(&rig);
}

void matmul_of_rounded_weights_is_right_and_exact(void **state) {
    (void)state;
    static const int row_counts[] = {1, 2, 5, 6, 7, 12, 13, 27, 129};
    static const int output_counts[] = {1, 15, 17, 65, 131}, widths[] = {3, 147, 256, 515};
    for (size_t i = 0; i < COUNT_OF(row_counts); i++)
        check_rounded_matmul(row_counts[i], output_counts[i % COUNT_OF(output_counts)],
                             widths[i % COUNT_OF(widths)], false);
    check_rounded_matmul(8, 17, 2 * SLAB_WIDTH, true);
}

// As in a tower: all keys and values are stored, and then a few rows at a time attend to them.
void attention_sees_the_positions_stored_ahead_of_its_run(void **state) {
    (void)state;
    enum { LENGTH = 19 * PAGE_TOKENS - 4, PAGES = 19, HEADS = 2, SIZE = 72, WIDTH = HEADS * SIZE };
    Rig rig;
    rig_start(&rig, 0);
    rig.layer = (CacheLayer){0, HEADS, HEADS, SIZE};
    rig.program.cache_layer_count = 1;
    Op store = {OP_STORE_KV, .output = add_input(&rig, LENGTH, WIDTH)};
    store.store_kv.keys = add_input(&rig, LENGTH, WIDTH);
    store.store_kv.values = add_input(&rig, LENGTH, WIDTH);
    Op op = {OP_ATTENTION, .input = store.output, .output = rig_activation(&rig, WIDTH),
             .attention.scale = 0.25f};
    rig_op(&rig, store);
    rig_op(&rig, op);
    rig_open(&rig, (Capacity){LENGTH, 1, LENGTH, PAGES});
    const int32_t *counting = rig_counting(&rig, LENGTH);
    Run whole = {counting, LENGTH, 0, LENGTH, .pages = {counting}};
    rig_run_everywhere(&rig, whole);
    static const int pieces[][2] = {{0, 1}, {1, 70}, {250, 9}, {LENGTH - 3, 2}}; // start and count
    for (int device = 0; device < rig.device_count; device++) {
        const float *expected = rig_read(&rig, device, op.output, LENGTH);
        for (size_t i = 0; i < COUNT_OF(pieces); i++) {
            Run run = whole;
            run.position = pieces[i][0], run.row_count = pieces[i][1];
            run.ahead_count = LENGTH - run.position - run.row_count;
            rig_run(&rig, device, &run, 1, NULL);
            rig_expect_bits(&rig, device, op.output, 0, run.row_count,
                            expected + run.position * WIDTH);
        }
    }
    rig_end(&rig);
}
