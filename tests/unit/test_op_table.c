// What follows from the table of ops: which ops wait for each other, and what a cut hands over.
#include "base/buffer.h"
#include "kernels/stages/cut.h"
#include "tests/support/testing.h"

static void op_waits_for_those_that_change_what_it_uses(void **state) {
    (void)state;
    static const struct {
        Op earlier, later;
        bool depends;
    } tests[] = {
        {{OP_MATMUL, .input = 1, .output = 2}, {OP_MATMUL, .input = 1, .output = 3}, false},
        {{OP_EMBED, .output = 1}, {OP_MULTIPLY, .output = 2}, false}, // neither has an input
        {{OP_MATMUL, .input = 1, .output = 2}, {OP_MATMUL, .input = 2, .output = 3}, true},
        {{OP_MATMUL, .input = 1, .output = 2}, {OP_MATMUL, .input = 3, .output = 2}, true},
        // The later one takes a buffer that the earlier one reads for the last time.
        {{OP_EXPERT_DOWN, .input = 1, .output = 2, .matmul.routes = 3},
         {OP_MATMUL, .input = 1, .output = 3},
         true},
        {{OP_SAMPLE, .input = 2}, {OP_STORE_KV, .output = 1, .store_kv.keys = 2}, true},
        {{OP_STORE_KV, .output = 1}, {OP_ATTENTION, .input = 2, .output = 3}, true},
        {{OP_ATTENTION, .input = 1, .output = 2}, {OP_ATTENTION, .input = 1, .output = 3}, false},
    };
    for (size_t i = 0; i < COUNT_OF(tests); i++) {
        if (op_depends_on(&tests[i].later, &tests[i].earlier) != tests[i].depends)
            fail_msg("case %zu", i);
    }
}

// Each op as its kind's name. A hand-over also has its activation.
static void expect_share(const Program *share, const char *expected) {
    Buffer text = {0};
    for (const Op *op = share->ops; op < share->ops + share->op_count; op++) {
        buffer_printf(&text, "%s%s", text.size ? ", " : "", OPS[op->kind].name);
        if (op_is(op, OP_HANDS_OVER)) buffer_printf(&text, " %d", op->input ?: op->output);
    }
    assert_string_equal(buffer_text(&text).data, expected);
    buffer_free(&text);
}

// Buffer 2 crosses from the first device with one value, and back with another. Buffer 3 is written
// on both devices, and neither needs the other's value. Buffer 1 is changed in place on each.
static void cut_hands_over_only_values_that_are_read(void **state) {
    (void)state;
    static const Op ops[] = {
        {OP_EMBED, .output = 1, .embed.table = 1},
        {OP_NORM, .input = 1, .output = 3},
        {OP_NORM, .input = 3, .output = 2},
        {OP_NORM, .input = 2, .output = 3},
        {OP_NORM, .input = 3, .output = 2},
        {OP_MULTIPLY, .output = 1, .multiply.weight = 2},
        {OP_NORM, .accumulate = true, .input = 2, .output = 1},
    };
    static const uint8_t devices[COUNT_OF(ops)] = {0, 0, 0, 1, 1, 1, 0};
    static const Weight weights[] = {{0}, {.width = 8}, {.width = 1}};
    static const Activation activations[] = {{0}, {8}, {8}, {8}};
    Program program = {ops,
                       weights,
                       activations,
                       .op_count = COUNT_OF(ops),
                       .weight_count = COUNT_OF(weights),
                       .activation_count = COUNT_OF(activations)};
    Arena arena = {0};
    Cut cut;
    assert_true(cut_program(&cut, &program, devices, 2, &arena, &(Error){0}));
    expect_share(&cut.shares[0], "embed, norm, norm, send 1, send 2, receive 1, receive 2, norm");
    expect_share(&cut.shares[1], "receive 1, receive 2, norm, norm, multiply, send 1, send 2");
    assert_true(cut.shares[0].weights[1].width && !cut.shares[0].weights[2].width);
    assert_true(!cut.shares[1].weights[1].width && cut.shares[1].weights[2].width);
    arena_free(&arena);
}

// Page roots leave the order of independent ops out, so the layout of a state may not follow it.
static void recurrent_layers_keep_their_order_in_a_share(void **state) {
    (void)state;
    static const Op ops[] = {
        {OP_EMBED, .output = 1},
        {OP_CONVOLVE, .input = 1, .output = 2, .convolve.layer = 1},
        {OP_CONVOLVE, .input = 1, .output = 2, .convolve.layer = 2},
        {OP_CONVOLVE, .input = 1, .output = 2, .convolve.layer = 0},
        {OP_DELTA, .input = 2, .output = 1, .delta.layer = 2},
    };
    static const uint8_t devices[COUNT_OF(ops)] = {0, 0, 1, 1, 1};
    Program program = {ops,
                       &(Weight){0},
                       (Activation[]){{0}, {8}, {8}},
                       .op_count = COUNT_OF(ops),
                       .weight_count = 1,
                       .activation_count = 3,
                       .recurrence = {3, 1, 1, 32}};
    Arena arena = {0};
    Cut cut;
    assert_true(cut_program(&cut, &program, devices, 2, &arena, &(Error){0}));
    assert_int_equal(cut.shares[0].recurrence.layer_count, 1);
    assert_int_equal(cut.shares[0].ops[1].convolve.layer, 0);
    expect_share(&cut.shares[1], "receive 1, convolve, convolve, delta rule");
    assert_int_equal(cut.shares[1].recurrence.layer_count, 2);
    assert_int_equal(cut.shares[1].ops[1].convolve.layer, 1);
    assert_int_equal(cut.shares[1].ops[2].convolve.layer, 0);
    assert_int_equal(cut.shares[1].ops[3].delta.layer, 1);
    arena_free(&arena);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(op_waits_for_those_that_change_what_it_uses),
        cmocka_unit_test(cut_hands_over_only_values_that_are_read),
        cmocka_unit_test(recurrent_layers_keep_their_order_in_a_share),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
