#include "tests/kernel/elements.h"

#include <math.h>

#include "tests/kernel/rig.h"
#include "tests/support/testing.h"

enum { ROWS = 5 };

static void open_and_run(Rig *rig) {
    rig_open(rig, (Capacity){ROWS, 1, ROWS, 1});
    rig_run_everywhere(rig, (Run){rig_counting(rig, ROWS), ROWS, .row_count = ROWS});
}

static int add_weights(Rig *rig, int row_count, int width) {
    return rig_weight(rig, (Weight){WEIGHT_MATRIX, FORMAT_F16, row_count, width},
                      rig_numbers(rig, (size_t)row_count * width, 1.0f / (float)width));
}

// They reach well past the limit on both sides. A few overflow an exponential, and one is a NaN.
static int add_biases(Rig *rig, int count, float limit, int nan_index) {
    float *biases = rig_numbers(rig, count, 3 * limit);
    biases[0] = 3000, biases[1] = -3000, biases[nan_index] = NAN;
    return rig_weight(rig, (Weight){WEIGHT_VECTOR, FORMAT_F32, 1, count}, biases);
}

void matmul_applies_sigmoids_caps_and_clamped_gates(void **state) {
    (void)state;
    enum { WIDTH = 32, OUTPUTS = 75, LIMIT = 7 };
    for (Function function = FUNCTION_SIGMOID; function <= FUNCTION_CLAMPED_GATE; function++) {
        Rig rig;
        rig_start(&rig, function);
        Op op = {OP_MATMUL, .function = function,
                 .scale = function == FUNCTION_SIGMOID ? 0 : LIMIT};
        op.input = rig_input(&rig, rig_numbers(&rig, ROWS * WIDTH, 1), ROWS, WIDTH);
        op.output = rig_activation(&rig, OUTPUTS);
        op.weight = add_weights(&rig, OUTPUTS, WIDTH);
        op.bias = add_biases(&rig, OUTPUTS, LIMIT, 2);
        // A sum, its bias, and a function with a dozen roundings that is nowhere steeper than 1.2.
        double tolerance = (1.2 * (2 * WIDTH + 12 + 3 * LIMIT) + 12 * 2 * LIMIT) * ROUNDOFF;
        if (function == FUNCTION_CLAMPED_GATE) {
            op.kind = OP_GATED_MATMUL;
            op.second_weight = add_weights(&rig, OUTPUTS, WIDTH);
            op.second_bias = add_biases(&rig, OUTPUTS, LIMIT, 3);
            tolerance *= 2 * (LIMIT + 1);
        }
        rig_op(&rig, op);
        open_and_run(&rig);
        rig.allows_nan = true;
        rig_compare(&rig, op.output, ROWS, tolerance);
        assert_true(isnan(rig_read(&rig, 0, op.output, 1)[2]));
        rig_end(&rig);
    }
}

// A product has one rounding, so all devices agree. A matmul then reads it, not what was there.
void multiplication_takes_a_view_a_channel_or_a_weight(void **state) {
    (void)state;
    static const struct {
        int width, input_width, offset;
    } tests[] = {{17, 17, 0}, {100, 207, 3}, {2049, 4098, 2049}, {70, 1, 0}, {33, 0, 0}};
    for (size_t i = 0; i < COUNT_OF(tests); i++) {
        Rig rig;
        rig_start(&rig, i);
        int width = tests[i].width, input_width = tests[i].input_width;
        Op op = {OP_MULTIPLY, .offset = tests[i].offset};
        op.output = rig_input(&rig, rig_numbers(&rig, ROWS * width, 1), ROWS, width);
        if (input_width) {
            op.input = rig_input(&rig, rig_numbers(&rig, ROWS * input_width, 1), ROWS, input_width);
        } else {
            op.weight = rig_vector(&rig, 1, 1);
        }
        rig_op(&rig, op);
        int product = rig_activation(&rig, 1);
        rig_op(&rig, (Op){OP_MATMUL, .input = op.output, .output = product,
                          .weight = add_weights(&rig, 1, width)});
        open_and_run(&rig);
        rig_compare(&rig, op.output, ROWS, 0);
        rig_compare(&rig, product, ROWS, (2.0 * width + 12) * ROUNDOFF);
        rig_end(&rig);
    }
}
