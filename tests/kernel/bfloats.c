#include "tests/kernel/bfloats.h"

#include <float.h>
#include <math.h>

#include "kernels/cpu/bfloats.h"
#include "kernels/formats/floats.h"
#include "tests/kernel/rig.h"
#include "tests/support/testing.h"

static int add_matrix(Rig *rig, int row_count, int width, const float *values) {
    return rig_weight(rig, (Weight){WEIGHT_MATRIX, FORMAT_BF16, row_count, width}, values);
}

static int add_product(Rig *rig, int matrix, const float *inputs, int row_count) {
    Op op = {OP_MATMUL, .input = rig_input(rig, inputs, row_count, rig->weights[matrix].width)};
    op.output = rig_activation(rig, rig->weights[matrix].row_count);
    op.matmul.matrix.weight = matrix;
    rig_op(rig, op);
    return op.output;
}

static float *identity(Rig *rig, int size) {
    float *values = rig_numbers(rig, (size_t)size * size, 0);
    for (int i = 0; i < size; i++) values[i * size + i] = 1;
    return values;
}

static void run_rows(Rig *rig, int row_count) {
    rig_open(rig, (Capacity){row_count, 1, row_count, 1});
    rig_run_everywhere(rig, (Run){rig_counting(rig, row_count), row_count, .row_count = row_count});
}

static bool is_cpu(const Rig *rig, int device) {
    return strstr(rig->devices[device]->name, "cpu") != NULL;
}

static void expect_same(const Rig *rig, int device, float value, float expected) {
    if (value == expected || (isnan(value) && isnan(expected))) return;
    fail_msg("%s gives %a, not %a", rig->devices[device]->name, value, expected);
}

typedef enum { EVERY_NUMBER, FEW_ESCAPES, FEW_ESCAPES_UNDER_NANS, PATTERN_COUNT } Pattern;

// The first block of panel n has n escapes, so the last two panels spill it.
enum { ROWS = (MOST_ESCAPES + 2) * PANEL_ROWS + 5, WIDTH = SLAB_WIDTH + 7 };

static void fill_weights(Rig *rig, Pattern pattern, uint16_t *weights) {
    int base = pattern == FEW_ESCAPES ? 0x3780 : 0x7800;
    for (int i = 0; i < ROWS * WIDTH; i++) {
        uint16_t bits = (uint16_t)random_next(&rig->random);
        weights[i] = (uint16_t)(pattern == EVERY_NUMBER ? i : (bits & BFLOAT_KEPT_BITS) + base);
    }
    const int outliers[] = {0, 0x8000, 1, 0x807f, base - 1, 0x8080};
    for (int panel = 0; pattern != EVERY_NUMBER && panel * PANEL_ROWS < ROWS; panel++) {
        for (int i = 0; i < panel; i++) {
            int row = MIN(panel * PANEL_ROWS + i * 5 % PANEL_ROWS, ROWS - 1);
            weights[row * WIDTH + (i * 51 + 255) % SLAB_WIDTH] = (uint16_t)outliers[i % 6];
        }
    }
}

// An embedding gives back any weight. A product with the identity gives back the finite ones, of
// which denormals may become 0.
void bfloats_lose_no_weight(void **state) {
    (void)state;
    for (int variant = 0; variant < 2 * PATTERN_COUNT - 1; variant++) {
        Rig rig;
        rig_start(&rig, (uint64_t)variant);
        bool is_product = variant % 2;
        float *values = rig_numbers(&rig, ROWS * WIDTH, 0);
        int matrix = add_matrix(&rig, ROWS, WIDTH, values), output;
        uint16_t *weights = rig.weight_data[matrix];
        fill_weights(&rig, variant / 2, weights);
        for (int i = 0; i < ROWS * WIDTH; i++) {
            if (is_product && (weights[i] & 0x7f80) == 0x7f80) weights[i] = 0;
            values[i] = float_from_bits((uint32_t)weights[i] << 16);
        }
        if (is_product) {
            output = add_product(&rig, matrix, identity(&rig, WIDTH), WIDTH);
        } else {
            output = rig_activation(&rig, WIDTH);
            rig_op(&rig, (Op){OP_EMBED, .output = output, .embed.table = matrix});
        }
        int row_count = is_product ? WIDTH : ROWS;
        run_rows(&rig, row_count);
        for (int device = 1; device < rig.device_count; device++) {
            const float *got = rig_read(&rig, device, output, row_count);
            for (int i = 0; is_cpu(&rig, device) && i < ROWS * WIDTH; i++) {
                float value = got[is_product ? i % WIDTH * ROWS + i / WIDTH : i];
                if (is_product && value == 0 && fabsf(values[i]) < FLT_MIN) continue;
                expect_same(&rig, device, value, values[i]);
            }
        }
        rig_end(&rig);
    }
}

void bfloats_round_inputs_to_the_nearest(void **state) {
    (void)state;
    enum { SIZE = 37, COUNT = 3 * SIZE };
    Rig rig;
    rig_start(&rig, 0);
    float *inputs = rig_numbers(&rig, COUNT, 1000), expected[COUNT];
    static const float ties[] = {0x1.01p0f, 0x1.03p0f, -0x1.01p0f, 0x1.ffp7f, 0x1.010002p0f};
    memcpy(inputs, ties, sizeof ties);
    inputs[COUNT - 1] = float_from_bits(0xffffffff); // a NaN that rounding up would carry away
    uint16_t rounded[COUNT];
    format_encode(FORMAT_BF16, inputs, COUNT, rounded);
    format_decode(FORMAT_BF16, rounded, COUNT, expected);
    int output = add_product(&rig, add_matrix(&rig, SIZE, SIZE, identity(&rig, SIZE)), inputs, 3);
    run_rows(&rig, 3);
    for (int device = 1; device < rig.device_count; device++) {
        const float *got = rig_read(&rig, device, output, 3);
        for (int i = 0; is_cpu(&rig, device) && i < COUNT; i++)
            expect_same(&rig, device, got[i], i < 2 * SIZE ? expected[i] : NAN);
    }
    rig_end(&rig);
}

// x86's dot product takes denormals as 0, so the variants without it have to do the same.
void bfloats_have_the_same_bits_among_denormals(void **state) {
    (void)state;
    enum { SIZE = 40 };
    Rig rig;
    rig_start(&rig, 0);
    int matrix = add_matrix(&rig, SIZE, SIZE, rig_numbers(&rig, SIZE * SIZE, 1));
    int output = add_product(&rig, matrix, rig_numbers(&rig, SIZE * SIZE, 8 * FLT_MIN), SIZE);
    run_rows(&rig, SIZE);
    rig_compare(&rig, output, SIZE, 8 * SIZE * FLT_MIN);
    rig_end(&rig);
}
