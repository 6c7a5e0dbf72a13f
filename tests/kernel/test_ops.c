// Every op on every device against the reference, at sizes on both sides of each tile's edge.
//
// Tolerances count roundings: a sum that takes n of them is off by at most n units of roundoff
// times the sum of its terms' magnitudes.
#include <fnmatch.h>
#include <math.h>
#include <sys/prctl.h>

#include "kernels/cpu/layout.h"
#include "kernels/formats/blocks.h"
#include "tests/kernel/attention.h"
#include "tests/kernel/bfloats.h"
#include "tests/kernel/cross_attention.h"
#include "tests/kernel/drafts.h"
#include "tests/kernel/elements.h"
#include "tests/kernel/experts.h"
#include "tests/kernel/pictures.h"
#include "tests/kernel/recurrence.h"
#include "tests/kernel/rig.h"
#include "tests/support/devices.h"
#include "tests/support/testing.h"

static void check_rows(Rig *rig, int output, int row_count, double tolerance) {
    rig_open(rig, (Capacity){row_count, 1, row_count, 1});
    rig_run_everywhere(rig, (Run){rig_counting(rig, row_count), row_count, .row_count = row_count});
    rig_compare(rig, output, row_count, tolerance);
    rig_end(rig);
}

static int add_matrix(Rig *rig, Format format, int row_count, int width, float magnitude) {
    return rig_weight(rig, (Weight){WEIGHT_MATRIX, format, row_count, width},
                      rig_numbers(rig, (size_t)row_count * width, magnitude));
}

static int add_input(Rig *rig, int row_count, int width) {
    return rig_input(rig, rig_numbers(rig, (size_t)row_count * width, 1), row_count, width);
}

static int add_input_for(Rig *rig, Format format, int row_count, int width) {
    return rig_input(rig, rig_numbers_for(rig, (size_t)row_count * width, format), row_count,
                     width);
}

// Floats round once for each product. A block rounds its two scales, their product and its sum, and
// again for its minimums, whose terms may be as large as the weights.
static double dot_roundings(Format format, int width) {
    if (format == FORMAT_FP8) return FP8_SUM_ROUNDOFF / ROUNDOFF + 2.0 * width;
    return format_is_float(format) ? 2.0 * width
                                   : 16.0 * width / (double)FORMATS[format].block_width;
}

// Whole slabs, and for all but the K formats a short one.
static int ragged_width(Format format, int slab_count) {
    int block_width = (int)FORMATS[format].block_width;
    return slab_count * SLAB_WIDTH + (block_width == SLAB_WIDTH ? SLAB_WIDTH : 3 * block_width);
}

static void embedding_gives_back_every_format_exactly(void **state) {
    (void)state;
    for (Format format = 0; format < ALL_FORMAT_COUNT; format++) {
        if (!rig_takes(format)) continue;
        Rig rig;
        rig_start(&rig, format);
        int width = ragged_width(format, 1), output = rig_activation(&rig, width);
        rig_op(&rig, (Op){OP_EMBED, .output = output,
                          .embed.table = add_matrix(&rig, format, 37, width, 1),
                          .embed.positions = add_matrix(&rig, FORMAT_F16, 37, width, 1),
                          .embed.scale = format % 2 ? 0 : -4});
        check_rows(&rig, output, 37, 0);
    }
}

static void check_matmul(Format format, int row_count, int output_count, int slab_count) {
    Rig rig;
    rig_start(&rig, (uint64_t)row_count);
    rig.has_untiled_twins = row_count > 16, rig.has_fp4_twins = format == FORMAT_MXFP4;
    int width = ragged_width(format, slab_count);
    int input = add_input_for(&rig, format, row_count, width);
    int output = rig_activation(&rig, output_count);
    int weight = add_matrix(&rig, format, output_count, width, 1.0f / (float)width);
    rig_op(&rig, (Op){OP_MATMUL, .input = input, .output = output, .matmul.matrix.weight = weight});
    // Two halves keep 22 bits of each factor, and the product of the trailing ones is left out.
    rig.halves_tolerance = format_is_float(format) ? 3 * 0x1p-22 : 0;
    check_rows(&rig, output, row_count, dot_roundings(format, width) * ROUNDOFF);
}

static void check_tile_edges(Format format) {
    static const int row_counts[] = {1, 2, 3, 4, 5, 6, 7, 11, 12, 13, 27, 128, 129, 8, 16, 17, 65};
    static const int output_counts[] = {1, 15, 16, 17, 403};
    for (size_t i = 0; i < COUNT_OF(row_counts); i++) {
        int output_count = output_counts[(i + 4) % COUNT_OF(output_counts)];
        check_matmul(format, row_counts[i], output_count, (int)i % 3);
    }
    // More parts than a GPU's block has warps, and more slabs than it stages.
    check_matmul(format, 1, 17, 17);
    check_matmul(format, 9, 17, 8);
    check_matmul(format, 17, 65, 4);
}

static void matmul_matches_at_every_tile_edge(void **state) {
    (void)state;
    for (Format format = 0; format < FORMAT_COUNT; format++) {
        if (rig_takes(format)) check_tile_edges(format);
    }
    // Parts of several slabs, and a short last one, in each size of block.
    check_matmul(FORMAT_Q8_0, 17, 65, 18);
    check_matmul(FORMAT_Q4_0, 65, 129, 16);
    check_matmul(FORMAT_Q4_K, 65, 129, 2);
}

// Models that were trained in BF16 have activations far beyond F16's range, beside small ones.
static void matmul_of_f16_takes_inputs_of_any_size(void **state) {
    (void)state;
    enum { ROWS = 65, WIDTH = 3 * SLAB_WIDTH + 3, OUTPUTS = 129 };
    static const float magnitudes[] = {0x1p-20f, 0x1p40f};
    for (size_t i = 0; i < COUNT_OF(magnitudes); i++) {
        Rig rig;
        rig_start(&rig, i);
        rig.has_untiled_twins = true;
        float *table = rig_numbers_for(&rig, ROWS * WIDTH, FORMAT_F16);
        for (int k = 0; k < ROWS * WIDTH; k++) // neighbouring rows and slabs differ in size
            table[k] *= ldexpf(magnitudes[i], -((k / WIDTH + k % WIDTH / SLAB_WIDTH) % 3));
        int input = rig_input(&rig, table, ROWS, WIDTH), output = rig_activation(&rig, OUTPUTS);
        int weight = add_matrix(&rig, FORMAT_F16, OUTPUTS, WIDTH, 1.0f / WIDTH);
        rig_op(&rig,
               (Op){OP_MATMUL, .input = input, .output = output, .matmul.matrix.weight = weight});
        rig.halves_tolerance = 3 * 0x1p-22 * magnitudes[i];
        check_rows(&rig, output, ROWS, dot_roundings(FORMAT_F16, WIDTH) * ROUNDOFF * magnitudes[i]);
    }
}

// One launch has up to three products of an input on a GPU, and a product may feed the next.
static void matmuls_share_an_input_and_feed_each_other(void **state) {
    (void)state;
    enum { ROWS = 19, WIDTH = 256 };
    static const Format formats[] = {FORMAT_Q4_K, FORMAT_F16, FORMAT_Q8_0, FORMAT_Q6_K,
                                     FORMAT_BF16};
    static const int widths[] = {70, 33, 16, 100, 5};
    Rig rig;
    rig_start(&rig, 0);
    int input = add_input_for(&rig, FORMAT_F16, ROWS, WIDTH), outputs[COUNT_OF(formats)];
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        if (i == 4) input = outputs[1];
        int width = rig.activations[input].width;
        outputs[i] = rig_activation(&rig, widths[i]);
        rig_op(&rig, (Op){OP_MATMUL, .input = input, .output = outputs[i],
                          .matmul.matrix.weight =
                              add_matrix(&rig, formats[i], widths[i], width, 1.0f / WIDTH)});
    }
    rig_open(&rig, (Capacity){ROWS, 1, ROWS, 1});
    rig_run_everywhere(&rig, (Run){rig_counting(&rig, ROWS), ROWS, .row_count = ROWS});
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        double of_inputs = formats[i] == FORMAT_BF16 ? BF16_ROUNDOFF * widths[1] / WIDTH : 0;
        rig_compare(&rig, outputs[i], ROWS,
                    of_inputs + dot_roundings(FORMAT_F16, WIDTH) * ROUNDOFF);
    }
    rig_end(&rig);
}

// A feed-forward block, whose batches of each size meet other kernels and tiles on a card.
static void check_feed_forward(Format format, int hidden_width) {
    enum { ROWS = 260, WIDTH = 256, OUTPUTS = 45 };
    static const int row_counts[] = {1, 9, 30, 61, 100};
    Rig rig;
    rig_start(&rig, format);
    Op up = {OP_GATED_MATMUL, .input = add_input_for(&rig, format, ROWS, WIDTH),
             .matmul.function = FUNCTION_SILU};
    up.output = rig_activation(&rig, hidden_width);
    up.matmul.matrix.weight = add_matrix(&rig, format, hidden_width, WIDTH, 1.0f / WIDTH);
    up.matmul.up.weight = add_matrix(&rig, format, hidden_width, WIDTH, 1.0f / WIDTH);
    up.matmul.matrix.bias = rig_vector(&rig, hidden_width, 1);
    up.matmul.up.bias = rig_vector(&rig, hidden_width, 1);
    Op down = {OP_MATMUL, .input = up.output, .output = add_input(&rig, ROWS, OUTPUTS),
               .accumulate = true};
    down.matmul.matrix.weight =
        add_matrix(&rig, format, OUTPUTS, hidden_width, 1.0f / (float)hidden_width);
    rig_op(&rig, up);
    rig_op(&rig, down);
    rig_open(&rig, (Capacity){ROWS, 1, ROWS, 1});
    const int32_t *tokens = rig_counting(&rig, ROWS);
    rig_run_everywhere(&rig, (Run){tokens, ROWS, .row_count = ROWS});
    // Either factor is at most 2, and the function is nowhere steeper than 1.2.
    double error = (4.4 * dot_roundings(format, WIDTH) + 4 * 12) * ROUNDOFF;
    rig_compare(&rig, up.output, ROWS, error);
    // With levels, a last bit of the hidden values may change a code.
    rig.halves_tolerance = format == FORMAT_BF16 ? 0 : 4 * BF16_ROUNDOFF;
    if (format == FORMAT_BF16) error += 4 * BF16_ROUNDOFF; // every device rounds them
    if (format_is_float(format))
        rig_compare(&rig, down.output, ROWS,
                    error + 4 * dot_roundings(format, hidden_width) * ROUNDOFF);
    for (int device = 1; device < rig.device_count; device++) {
        const float *expected = rig_read(&rig, device, down.output, ROWS);
        for (size_t i = 0; i < COUNT_OF(row_counts); i++) {
            int count = row_counts[i], first = ROWS - count;
            rig_run(&rig, device, &(Run){tokens + first, count, .row_count = count}, 1, NULL);
            rig_expect_bits(&rig, device, down.output, 0, count, expected + first * OUTPUTS);
        }
    }
    rig_end(&rig);
}

static void matmul_feeds_forward_with_the_same_bits_at_any_batch_size(void **state) {
    (void)state;
    static const Format formats[] = {FORMAT_Q8_0, FORMAT_Q4_K, FORMAT_Q6_K};
    for (size_t i = 0; i < COUNT_OF(formats); i++) check_feed_forward(formats[i], 256);
    check_feed_forward(FORMAT_BF16, 192);
    check_feed_forward(FORMAT_F16, 75);
}

static void matmul_in_fp8_and_fp4_is_right_and_exact(void **state) {
    (void)state;
    rig_require_fp8();
    check_tile_edges(FORMAT_FP8);
    check_feed_forward(FORMAT_FP8, 384);
    check_tile_edges(FORMAT_MXFP4);
    check_matmul(FORMAT_MXFP4, 65, 129, 16);
}

// The largest codes against the largest inputs, where a 16-bit sum that was too long would wrap.
static void matmul_sums_never_overflow(void **state) {
    (void)state;
    static const uint8_t fills[] = {0x00, 0xff, 0x80, 0x7f};
    enum { ROWS = 17, WIDTH = 256 }; // enough for AMX, and for warpgroups
    for (Format format = 0; format < FORMAT_COUNT; format++) {
        if (format_is_float(format) || !rig_takes(format)) continue;
        for (size_t i = 0; i < 4 * COUNT_OF(fills); i++) {
            Rig rig;
            rig_start(&rig, 0);
            float *table = rig_numbers(&rig, ROWS * WIDTH, 0), decoded[WIDTH], largest = 0;
            for (int k = 0; k < ROWS * WIDTH; k++) table[k] = (k / WIDTH + i) % 2 ? 1 : -1;
            int input = rig_input(&rig, table, ROWS, WIDTH), output = rig_activation(&rig, 1);
            int weight = add_matrix(&rig, format, 1, WIDTH, 0);
            uint8_t *bytes = rig.weight_data[weight];
            size_t size = weight_bytes(&rig.weights[weight]);
            memset(bytes, fills[i / 4], size);
            BlockLayout layout = block_layout(format);
            uint16_t scales[] = {half_from_float(1), half_from_float(1)};
            for (size_t at = 0; at < size; at += FORMATS[format].block_bytes) {
                // Q6_K's multipliers follow its codes; 0x00 there would hide the codes.
                if (format == FORMAT_Q6_K) memset(bytes + 192, i % 2 ? 0x80 : 0x7f, 16);
                if (format_has(format, TRAIT_EXPONENT)) bytes[at] = 128;
                // IQ4_XS's second half is no float, but bits of its multipliers.
                size_t half_count = format == FORMAT_IQ4_XS ? 1 : (size_t)layout.half_count;
                memcpy(bytes + at + layout.half_offset, scales, 2 * half_count);
            }
            format_decode(format, bytes, WIDTH, decoded);
            for (int k = 0; k < WIDTH; k++) largest = fmaxf(largest, fabsf(decoded[k]));
            rig_op(&rig, (Op){OP_MATMUL, .input = input, .output = output,
                              .matmul.matrix.weight = weight});
            check_rows(&rig, output, i % 4 < 2 ? 1 : ROWS,
                       dot_roundings(format, WIDTH) * ROUNDOFF * largest * WIDTH);
        }
    }
}

// Small random weights have neither all of NVFP4's scales and levels, nor the largest zero points.
static void matmul_takes_every_e4m3_scale_and_zero_point(void **state) {
    (void)state;
    enum { WIDTH = 64, OUTPUTS = 257, ROWS = 17 };
    static const Format formats[] = {FORMAT_NVFP4, FORMAT_Q4_Z, FORMAT_Q8_Z};
    for (size_t i = 0; i < 2 * COUNT_OF(formats); i++) {
        Format format = formats[i / 2];
        if (!rig_takes(format)) continue;
        Rig rig;
        rig_start(&rig, i);
        Op op = {OP_MATMUL, .input = add_input(&rig, ROWS, WIDTH)};
        op.output = rig_activation(&rig, OUTPUTS);
        op.matmul.matrix.weight = add_matrix(&rig, format, OUTPUTS, WIDTH, 100);
        float factors[OUTPUTS]; // which bring each row's weights to at most 1 / WIDTH
        uint8_t *bytes = rig.weight_data[op.matmul.matrix.weight];
        for (int row = 0; row < OUTPUTS; row++, bytes += format_row_bytes(format, WIDTH)) {
            if (format == FORMAT_NVFP4) {
                memset(bytes, row, sizeof((BlockNVFP4){0}.scales));
            } else {
                uint16_t zero = half_from_float((float)(row % ((1 << format_bits(format)) + 1)));
                memcpy(bytes + offsetof(BlockQ4_Z, zero), &zero, sizeof zero);
            }
            float decoded[WIDTH], largest = 0x1p-10f;
            format_decode(format, bytes, WIDTH, decoded);
            for (int k = 0; k < WIDTH; k++) largest = fmaxf(largest, fabsf(decoded[k]));
            factors[row] = 1 / (largest * WIDTH);
        }
        op.matmul.matrix.factors =
            rig_weight(&rig, (Weight){WEIGHT_VECTOR, FORMAT_F32, 1, OUTPUTS}, factors);
        rig_op(&rig, op);
        check_rows(&rig, op.output, i % 2 ? ROWS : 1,
                   (dot_roundings(format, WIDTH) + 1) * ROUNDOFF);
    }
}

static void matmul_fuses_bias_function_gate_and_residual(void **state) {
    (void)state;
    enum { ROWS = 9, WIDTH = 256, OUTPUTS = 45, LARGEST = 12 };
    for (int variant = 0; variant < 3 * 3; variant++) {
        Rig rig;
        rig_start(&rig, (uint64_t)variant);
        bool gated = variant % 3 == 1;
        Op op = {gated ? OP_GATED_MATMUL : OP_MATMUL, .matmul.function = variant / 3,
                 .accumulate = variant % 3 == 2};
        op.input = add_input(&rig, ROWS, WIDTH);
        op.output = add_input(&rig, ROWS, OUTPUTS);
        op.matmul.matrix.weight = add_matrix(&rig, FORMAT_Q4_K, OUTPUTS, WIDTH, 1.0f / WIDTH);
        op.matmul.matrix.bias = rig_vector(&rig, OUTPUTS, LARGEST - 1);
        if (gated) { // in a format that takes its input in another form
            op.matmul.up.weight = add_matrix(&rig, FORMAT_Q8_0, OUTPUTS, WIDTH, 1.0f / WIDTH);
            op.matmul.up.bias = rig_vector(&rig, OUTPUTS, 1);
        }
        rig_op(&rig, op);
        // A function takes a dozen roundings and is nowhere steeper than 1.2; the gate is at
        // most 2.
        double sum_error = dot_roundings(FORMAT_Q8_0, WIDTH) * ROUNDOFF;
        double error = 1.2 * sum_error + 12 * ROUNDOFF * LARGEST;
        check_rows(&rig, op.output, ROWS, gated ? 2 * error + LARGEST * sum_error : error);
    }
}

static void norms_match_at_any_width(void **state) {
    (void)state;
    static const int widths[] = {15, 16, 17, 100, 576, 2049};
    for (size_t i = 0; i < 2 * COUNT_OF(widths); i++) {
        Rig rig;
        rig_start(&rig, i);
        int width = widths[i / 2];
        Op op = {OP_NORM, .norm = {.kind = i % 2 ? NORM_LAYER : NORM_RMS, .epsilon = 0.01f}};
        op.input = add_input(&rig, 5, width);
        op.output = rig_activation(&rig, width);
        op.norm.scale.weight = rig_vector(&rig, width, 1);
        op.norm.scale.bias = i % 2 ? rig_vector(&rig, width, 1) : 0;
        rig_op(&rig, op);
        // A lane sums a sixteenth of the row, and no normalized value of these inputs reaches 4.
        check_rows(&rig, op.output, 5, (width / 16.0 + 12) * ROUNDOFF * 4);
    }
}

static void norms_match_by_parts_and_onto_a_scaled_embedding(void **state) {
    (void)state;
    static const int parts[][2] = {{8, 3}, {24, 5}, {128, 17}, {100, 1}}; // width and count
    for (size_t i = 0; i < 2 * COUNT_OF(parts); i++) {
        Rig rig;
        rig_start(&rig, i);
        int part = parts[i / 2][0], width = part * parts[i / 2][1];
        Op op = {OP_NORM, .norm = {.kind = i % 2 ? NORM_LAYER : NORM_RMS, .epsilon = 0.01f},
                 .accumulate = i % 3 == 0};
        op.input = add_input(&rig, 5, width);
        op.output = add_input(&rig, 5, width);
        rig.ops[1].embed.scale = 1.7f;
        op.norm.scale.weight = rig_vector(&rig, part, 1);
        op.norm.scale.bias = i % 2 ? rig_vector(&rig, part, 1) : 0;
        rig_op(&rig, op);
        check_rows(&rig, op.output, 5, (part + 16.0) * ROUNDOFF * 4); // one lane may sum a part
    }
}

// ---- Sampling ----

enum { VOCABULARY = 1003, DRAWS = 64 };

static void open_sampler(Rig *rig, const float *logits, int row_count, int size) {
    int input = rig_input(rig, logits, row_count, size), selected = rig_activation(rig, size);
    rig->activations[selected].selected = true;
    rig_op(rig, (Op){OP_SELECT_ROWS, .selected = true, .input = input, .output = selected});
    rig_op(rig, (Op){OP_SAMPLE, .selected = true, .input = selected});
    rig_open(rig, (Capacity){2 * DRAWS, DRAWS, 2, 1});
}

static void check_samples(const Sample *samples, const Sample *expected, int count, int size) {
    // A sum over the vocabulary, and logits of at most 8.
    const float tolerance = (float)((size / 16.0 + 64) * ROUNDOFF);
    for (int i = 0; i < count; i++) {
        assert_int_equal(samples[i].token, expected[i].token);
        assert_float_equal(samples[i].logprob, expected[i].logprob, tolerance);
        assert_int_equal(samples[i].top_count, expected[i].top_count);
        for (int k = 0; k < expected[i].top_count; k++) {
            assert_int_equal(samples[i].top[k].token, expected[i].top[k].token);
            assert_float_equal(samples[i].top[k].logprob, expected[i].top[k].logprob, tolerance);
        }
    }
}

static void sampling_picks_what_sorting_picks(void **state) {
    (void)state;
    static const Sampling settings[] = {
        {0, 0, 1, 0, true, 20},      {1, 0, 1, 0, true, 0},     {0.7f, 40, 1, 0, false, 0},
        {1.5f, 0, 0.9f, 0, true, 3}, {1, 0, 1, 0.1f, false, 0}, {0.8f, 100, 0.55f, 0.05f, false, 0},
        {1, 1, 1, 0, false, 0},      {1, 0, 0, 0, false, 0},    {1e-44f, 5000, 1, 1, false, 0},
    };
    Rig rig;
    rig_start(&rig, 1);
    float *logits = rig_numbers(&rig, (size_t)DRAWS * VOCABULARY, 8);
    for (int i = 0; i < DRAWS * VOCABULARY / 2; i++) logits[i] = roundf(logits[i]); // many ties
    open_sampler(&rig, logits, DRAWS, VOCABULARY);
    const int32_t *tokens = rig_counting(&rig, DRAWS + 2);
    uint32_t masks[2][DIVIDE_UP(VOCABULARY, 32)] = {0};
    for (size_t i = 0; i < COUNT_OF(masks[0]); i++)
        masks[0][i] = (uint32_t)random_next(&rig.random);
    Adjustment adjustments[VOCABULARY / 2];
    for (int i = 0; i < VOCABULARY / 2; i++)
        adjustments[i] = (Adjustment){2 * i, i % 5 ? (float)(i % 3) : -INFINITY, 1.25f, 0.5f};
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        Run runs[DRAWS];
        Steer steers[DRAWS];
        for (int k = 0; k < DRAWS; k++) {
            // Some runs have a row before the one that is sampled; some know their next token.
            int row_count = k % 4 == 1 ? 2 : 1;
            runs[k] = (Run){
                tokens + k - (row_count - 1), row_count + (k % 8 == 0),        0, row_count, 1,
                .sampling = settings[i],      .seed = random_next(&rig.random)};
            steers[k] =
                (Steer){adjustments, k % 3 ? 0 : VOCABULARY / 2, k % 5 ? NULL : masks[k == 5]};
            runs[k].steers = &steers[k];
        }
        Sample expected[DRAWS], samples[DRAWS];
        rig_run(&rig, 0, runs, DRAWS, expected);
        assert_int_equal(expected[8].token, 9);
        assert_int_equal(expected[5].token, SAMPLE_NONE_ALLOWED);
        for (int device = 1; device < rig.device_count; device++) {
            rig_run(&rig, device, runs, DRAWS, samples);
            check_samples(samples, expected, DRAWS, VOCABULARY);
        }
    }
    rig_end(&rig);
}

static void draws_follow_the_probabilities(void **state) {
    (void)state;
    enum { ROUNDS = 50, TOTAL = ROUNDS * DRAWS };
    static const double shares[] = {0.5, 0.3, 0.15, 0.05};
    Rig rig;
    rig_start(&rig, 2);
    float logits[VOCABULARY];
    for (int i = 0; i < VOCABULARY; i++) logits[i] = i < 4 ? (float)log(shares[i]) * 0.5f : -100;
    open_sampler(&rig, logits, 1, VOCABULARY);
    int counts[VOCABULARY] = {0};
    for (int round = 0; round < ROUNDS; round++) {
        Run runs[DRAWS];
        Sample samples[DRAWS];
        for (int k = 0; k < DRAWS; k++) { // neighbouring seeds, as users give them
            runs[k] = (Run){rig_counting(&rig, 1),
                            1,
                            0,
                            1,
                            1,
                            .sampling = {0.5f, .top_p = 0.9f},
                            .seed = (uint64_t)round * DRAWS + k};
        }
        rig_run(&rig, 1, runs, DRAWS, samples);
        for (int k = 0; k < DRAWS; k++) counts[samples[k].token]++;
    }
    assert_int_equal(counts[0] + counts[1] + counts[2], TOTAL);
    for (int i = 0; i < 3; i++) {
        double share = shares[i] / 0.95, deviation = sqrt(TOTAL * share * (1 - share));
        assert_true(fabs(counts[i] - TOTAL * share) < 4 * deviation);
    }
    rig_end(&rig);
}

// As wide as a real vocabulary, which a GPU spreads over blocks and narrows in more rounds. One row
// is flat, and in the other a few tokens are far likelier than the rest.
static void sampling_matches_on_a_large_vocabulary(void **state) {
    (void)state;
    enum { SIZE = 140001, RUNS = 4 };
    static const Sampling settings[] = {{0, 0, 1, 0, true, 20},   {1, 0, 1, 0, true, 0},
                                        {1, 3000, 0.9f},          {0.5f, 0, 0.5f},
                                        {0.7f, 40, 0.95f, 0.05f}, {2, 0, 1, 0.01f}};
    Rig rig;
    rig_start(&rig, 4);
    float *logits = rig_numbers(&rig, 2 * SIZE, 8);
    for (int i = 0; i < SIZE; i++) logits[SIZE + i] -= i % 1000 ? 30 : 0;
    open_sampler(&rig, logits, 2, SIZE);
    uint32_t *mask = ARENA_NEW(&rig.arena, uint32_t, DIVIDE_UP(SIZE, 32));
    mask[300] = mask[SIZE / 32 - 1] = 0x01010101, mask[SIZE / 32] = 1;
    const Adjustment adjustments[] = {{4095, 3, 1}, {4096, 20, 1}, {SIZE - 1, 9, 1}};
    const Steer steers[RUNS] = {[2] = {.allowed = mask}, {adjustments, COUNT_OF(adjustments)}};
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        Run runs[RUNS];
        for (int k = 0; k < RUNS; k++) {
            runs[k] = (Run){rig_counting(&rig, 2) + k % 2,
                            1,
                            0,
                            1,
                            1,
                            .sampling = settings[i],
                            .seed = random_next(&rig.random),
                            .steers = &steers[k]};
        }
        Sample expected[RUNS], samples[RUNS];
        rig_run(&rig, 0, runs, RUNS, expected);
        for (int device = 1; device < rig.device_count; device++) {
            rig_run(&rig, device, runs, RUNS, samples);
            check_samples(samples, expected, RUNS, SIZE);
        }
    }
    rig_end(&rig);
}

static void a_batch_under_way_gives_the_next_its_tokens(void **state) {
    (void)state;
    enum { ROWS = 3 };
    Rig rig;
    rig_start(&rig, 5);
    float *logits = rig_numbers(&rig, ROWS * VOCABULARY, 1);
    for (int row = 0; row < ROWS; row++) logits[row * VOCABULARY + (row + 1) % ROWS] = 2;
    open_sampler(&rig, logits, ROWS, VOCABULARY);
    const int32_t *tokens = rig_counting(&rig, 2);
    for (int i = 0; i < rig.device_count; i++) {
        Device *device = rig.devices[i];
        if (!device->functions->wait) continue;
        Run first[] = {{tokens, 1, 0, 1, 1}, {tokens + 1, 1, 0, 1, 1}};
        Run second[] = {{tokens, 1, 1, 1, 1, .earlier_output = 2},
                        {tokens, 1, 1, 1, 1, .earlier_output = 1}};
        Sample samples[4];
        Batch batches[] = {{first, 2, 2, 2, samples}, {second, 2, 2, 2, samples + 2}};
        Error error;
        for (int k = 0; k < 2; k++)
            assert_true(device->functions->submit(device, &batches[k], NULL, &error));
        for (int k = 0; k < 2; k++)
            assert_true(device->functions->wait(device, &batches[k], &error));
        static const int32_t expected[] = {1, 2, 0, 2};
        for (int k = 0; k < 4; k++) assert_int_equal(samples[k].token, expected[k]);
    }
    rig_end(&rig);
}

static void logits_that_are_not_finite_fail_the_sample(void **state) {
    (void)state;
    Rig rig;
    rig_start(&rig, 3);
    float *logits = rig_numbers(&rig, 2 * VOCABULARY, 1);
    logits[500] = NAN;
    logits[2 * VOCABULARY - 1] = INFINITY;
    open_sampler(&rig, logits, 2, VOCABULARY);
    for (int device = 0; device < rig.device_count; device++) {
        Sample samples[2];
        rig_run(&rig, device, &(Run){rig_counting(&rig, 2), 2, 0, 2, 2, .causal = true}, 1,
                samples);
        assert_int_equal(samples[0].token, SAMPLE_FAILED);
        assert_int_equal(samples[1].token, SAMPLE_FAILED);
    }
    rig_end(&rig);
}

// Arguments name the tests to run and those to leave out, with * for any text. The second may list
// several, as in @(matmul*|codes*).
// ---- Inputs in FP8 and FP4 ----
//
// The weights are the identity, so the output is the input as the card has rounded it.

enum { ROUNDED_ROWS = 10, ROUNDED_WIDTH = 384, NAN_ROW = 3 };

static float e2m1_size(int code) {
    return MXFP4_TABLE[code] / 2;
}

static float e4m3_size(int code) {
    return e4m3_widen((uint8_t)code);
}

// Of two that are as near, the one with the even code.
static float nearest(float value, float size_of(int code), int code_count) {
    int code = 0;
    for (; code + 1 < code_count; code++) {
        float middle = (size_of(code) + size_of(code + 1)) / 2;
        if (fabsf(value) < middle || (fabsf(value) == middle && code % 2 == 0)) break;
    }
    return copysignf(size_of(code), value);
}

static float rounded(GpuFeatures feature, float value, float largest) {
    if (feature == FEATURE_FP8)
        return nearest(value * (E4M3_LARGEST / largest), e4m3_size, E4M3_NAN) * largest /
               E4M3_LARGEST;
    float scale = 0x1p-100f;
    while (largest > 6 * scale) scale *= 2;
    return nearest(value / scale, e2m1_size, 8) * scale;
}

static int add_identity(Rig *rig, Format format) {
    float *values = rig_numbers(rig, ROUNDED_WIDTH * ROUNDED_WIDTH, 0);
    for (int i = 0; i < ROUNDED_WIDTH; i++) values[i * ROUNDED_WIDTH + i] = 1;
    int weight =
        rig_weight(rig, (Weight){WEIGHT_MATRIX, format, ROUNDED_WIDTH, ROUNDED_WIDTH}, values);
    BlockMXFP4 *blocks = rig->weight_data[weight]; // which has no encoder
    for (int at = 0; format == FORMAT_MXFP4 && at < ROUNDED_WIDTH * ROUNDED_WIDTH;
         at += BLOCK_WIDTH, blocks++) {
        blocks->exponent = 128;
        for (int i = 0; i < 16; i++)
            blocks->nibbles[i] = (uint8_t)(values[at + i] + 16 * values[at + i + 16]);
    }
    return weight;
}

// With few bits, so that there are ties. Rows and groups differ in size.
static float *inputs_to_round(Rig *rig) {
    float *inputs = rig_numbers(rig, ROUNDED_ROWS * ROUNDED_WIDTH, 64);
    for (int i = 0; i < ROUNDED_ROWS * ROUNDED_WIDTH; i++) {
        int row = i / ROUNDED_WIDTH, group = i / BLOCK_WIDTH;
        inputs[i] = ldexpf(roundf(inputs[i] * (float)(5 + group % 4) / 8),
                           12 * (row - ROUNDED_ROWS / 2) - group % 3 * 7);
    }
    inputs[NAN_ROW * ROUNDED_WIDTH + 77] = NAN;
    return inputs;
}

// Without the feature inputs become halves, which hold these.
static void expect_rounded(GpuFeatures feature, const float *inputs, const float *outputs) {
    int block_width = feature == FEATURE_FP4 ? BLOCK_WIDTH : FP8_BLOCK_WIDTH;
    for (int i = 0; i < ROUNDED_ROWS * ROUNDED_WIDTH; i++) {
        if (i / ROUNDED_WIDTH == NAN_ROW) {
            assert_true(isnan(outputs[i]));
            continue;
        }
        float largest = 0;
        for (int k = 0; k < block_width; k++)
            largest = fmaxf(largest, fabsf(inputs[i - i % block_width + k]));
        float expected = feature ? rounded(feature, inputs[i], largest) : inputs[i];
        // FP8's two scales are rounded, and so are the products with them, here and on the card.
        if (!(fabsf(outputs[i] - expected) <= 6 * ROUNDOFF * fabsf(expected)))
            fail_msg("%.9g of at most %.9g became %.9g, not %.9g", inputs[i], largest, outputs[i],
                     expected);
    }
}

static void check_rounding(Format format) {
    Rig rig;
    rig_start(&rig, format);
    rig.has_fp4_twins = format == FORMAT_MXFP4;
    const float *inputs = inputs_to_round(&rig);
    Op op = {OP_MATMUL, .input = rig_input(&rig, inputs, ROUNDED_ROWS, ROUNDED_WIDTH)};
    op.output = rig_activation(&rig, ROUNDED_WIDTH);
    op.matmul.matrix.weight = add_identity(&rig, format);
    rig_op(&rig, op);
    rig_open(&rig, (Capacity){ROUNDED_ROWS, 1, ROUNDED_ROWS, 1});
    for (int i = 0; i < rig.device_count; i++) {
        GpuFeatures feature =
            rig_features(&rig, i) & (format == FORMAT_FP8 ? FEATURE_FP8 : FEATURE_FP4);
        if (format == FORMAT_MXFP4 && !feature) continue;
        rig_run(&rig, i,
                &(Run){rig_counting(&rig, ROUNDED_ROWS), ROUNDED_ROWS, .row_count = ROUNDED_ROWS},
                1, NULL);
        expect_rounded(feature, inputs, rig_read(&rig, i, op.output, ROUNDED_ROWS));
    }
    rig_end(&rig);
}

static void matmul_in_fp8_and_fp4_rounds_inputs_to_the_nearest(void **state) {
    (void)state;
    rig_require_fp8();
    check_rounding(FORMAT_FP8);
    check_rounding(FORMAT_MXFP4);
}

int main(int argc, char *argv[]) {
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    struct CMUnitTest tests[] = {
        cmocka_unit_test(embedding_gives_back_every_format_exactly),
        cmocka_unit_test(matmul_matches_at_every_tile_edge),
        cmocka_unit_test(matmul_of_f16_takes_inputs_of_any_size),
        cmocka_unit_test(matmuls_share_an_input_and_feed_each_other),
        cmocka_unit_test(matmul_feeds_forward_with_the_same_bits_at_any_batch_size),
        cmocka_unit_test(matmul_sums_never_overflow),
        cmocka_unit_test(bfloats_lose_no_weight),
        cmocka_unit_test(bfloats_round_inputs_to_the_nearest),
        cmocka_unit_test(bfloats_have_the_same_bits_among_denormals),
        cmocka_unit_test(matmul_takes_every_e4m3_scale_and_zero_point),
        cmocka_unit_test(matmul_in_fp8_and_fp4_is_right_and_exact),
        cmocka_unit_test(matmul_in_fp8_and_fp4_takes_experts),
        cmocka_unit_test(matmul_in_fp8_and_fp4_rounds_inputs_to_the_nearest),
        cmocka_unit_test(matmul_fuses_bias_function_gate_and_residual),
        cmocka_unit_test(matmul_applies_sigmoids_caps_clamped_gates_and_gelu),
        cmocka_unit_test(matmul_of_experts_is_right_and_exact_in_every_format),
        cmocka_unit_test(matmul_of_experts_takes_any_load),
        cmocka_unit_test(matmul_of_experts_feeds_the_next_on_outputs),
        cmocka_unit_test(routes_match_with_ties_and_nans),
        cmocka_unit_test(routes_match_by_sigmoids_with_biases_and_groups),
        cmocka_unit_test(routes_take_the_best_groups_and_leave_the_bias_out_of_shares),
        cmocka_unit_test(matmul_of_experts_may_have_no_gate),
        cmocka_unit_test(matmul_of_heads_is_right_and_exact),
        cmocka_unit_test(matmul_applies_factors_before_the_bias_and_squares_a_relu),
        cmocka_unit_test(norms_of_parts_may_each_have_their_own_weights),
        cmocka_unit_test(permutation_feeds_a_matmul),
        cmocka_unit_test(multiplication_takes_a_view_a_channel_or_a_weight),
        cmocka_unit_test(multiplication_applies_a_function_as_a_gated_matmul_does),
        cmocka_unit_test(pooling_takes_the_last_row_the_first_or_the_mean_of_two_parts),
        cmocka_unit_test(adapters_change_only_their_own_rows_whatever_shares_the_batch),
        cmocka_unit_test(pictures_replace_or_add_to_only_their_own_rows),
        cmocka_unit_test(rescaling_takes_any_of_its_weights),
        cmocka_unit_test(matmul_of_rounded_weights_is_right_and_exact),
        cmocka_unit_test(attention_sees_the_positions_stored_ahead_of_its_run),
        cmocka_unit_test(rotation_turns_by_the_coordinates_of_pictures),
        cmocka_unit_test(recurrence_is_right_and_exact_however_it_is_cut),
        cmocka_unit_test(recurrence_scans_exactly_however_it_is_cut),
        cmocka_unit_test(recurrence_may_only_convolve),
        cmocka_unit_test(norms_match_at_any_width),
        cmocka_unit_test(norms_match_by_parts_and_onto_a_scaled_embedding),
        cmocka_unit_test(attention_matches_across_pages_and_spans_over_stale_nans),
        cmocka_unit_test(attention_matches_with_sinks_and_shared_layers),
        cmocka_unit_test(attention_is_the_same_for_runs_that_share_pages),
        cmocka_unit_test(attention_keeps_to_its_window),
        cmocka_unit_test(attention_sees_its_whole_run_when_not_causal),
        cmocka_unit_test(attention_caps_its_scores),
        cmocka_unit_test(attention_adds_a_bias_by_distance),
        cmocka_unit_test(attention_keeps_to_its_window_both_ways),
        cmocka_unit_test(attention_reads_a_latent_exactly_however_it_is_cut),
        cmocka_unit_test(cross_attention_keeps_to_its_mask_alone_and_in_a_crowd),
        cmocka_unit_test(cross_attention_of_an_encoder_is_exact_however_it_is_split),
        cmocka_unit_test(rotation_scales_queries_by_their_temperature),
        cmocka_unit_test(rotation_matches_in_both_pairings_and_on_part_of_a_head),
        cmocka_unit_test(rotation_follows_each_op_s_own_fields),
        cmocka_unit_test(codes_match_across_pages_and_spans_over_stale_nans), // tier: test
        cmocka_unit_test(codes_match_at_other_head_sizes_and_in_mixed_types),
        cmocka_unit_test(codes_match_with_windows_and_rotation),
        cmocka_unit_test(codes_are_chosen_as_the_reference_chooses_them),
        cmocka_unit_test(codes_spoil_only_the_rows_that_see_a_nan),
        cmocka_unit_test(shorts_lose_less_than_the_worst_rounding_to_halves),
        cmocka_unit_test(shorts_spoil_only_the_rows_that_see_a_nan),
        cmocka_unit_test(sampling_picks_what_sorting_picks),
        cmocka_unit_test(draws_follow_the_probabilities),
        cmocka_unit_test(sampling_matches_on_a_large_vocabulary),
        cmocka_unit_test(a_batch_under_way_gives_the_next_its_tokens),
        cmocka_unit_test(logits_that_are_not_finite_fail_the_sample),
        cmocka_unit_test(join_takes_inputs_of_any_width),
        cmocka_unit_test(draft_pass_recalls_features_and_draws_from_its_own_vocabulary),
        cmocka_unit_test(draft_pass_gives_the_same_bits_in_stages_and_chunks),
        cmocka_unit_test(draft_attends_only_to_the_positions_before_its_own),
    };
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(tests); i++) {
        if (argc <= 2 || fnmatch(argv[2], tests[i].name, FNM_EXTMATCH)) tests[count++] = tests[i];
    }
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0); // clearing huge pages would take half of the time
    Error error;
    rig_workers = workers_create(3, &error);
    devices_hold();
    int failed_count = testing_run(tests, count, NULL, NULL);
    devices_let_go();
    workers_destroy(rig_workers);
    return failed_count;
}
