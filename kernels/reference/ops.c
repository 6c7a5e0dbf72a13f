// What each op means, one row at a time.
#include <math.h>

#include "base/common.h"
#include "kernels/reference/reference.h"

static int width_of(const Reference *reference, int activation) {
    return reference->program->activations[activation].width;
}

// Element `index` of a vector, or 0 if the op has no such vector.
static float vector_at(const Reference *reference, int weight, int index) {
    return weight ? ((const float *)reference->weights[weight])[index] : 0;
}

static const float *matrix_row(Reference *reference, int weight, int row) {
    const Weight *shape = &reference->program->weights[weight];
    size_t row_bytes = format_row_bytes(shape->format, (size_t)shape->width);
    format_decode(shape->format, reference->weights[weight] + row * row_bytes, (size_t)shape->width,
                  reference->decoded);
    return reference->decoded;
}

static int32_t token_of(const Reference *reference, const Row *row) {
    if (!row->run->earlier_output) return row->run->tokens[row->position];
    const Sample *earlier = reference_samples(reference, reference->submitted_count - 1);
    return MAX(earlier[row->run->earlier_output - 1].token, 0);
}

static void embed(Reference *reference, const Op *op, int row) {
    const Row *place = &reference->rows[row];
    float *output = reference_row(reference, op->output, row);
    int width = width_of(reference, op->output);
    memcpy(output, matrix_row(reference, op->weight, token_of(reference, place)),
           width * sizeof(float));
    for (int i = 0; i < width; i++) output[i] *= op_scale(op);
    if (!op->second_weight) return;
    const float *learned = matrix_row(reference, op->second_weight, place->position);
    for (int i = 0; i < width; i++) output[i] += learned[i];
}

static void norm_part(const Reference *reference, const Op *op, const float *input, int width,
                      float *output) {
    double mean = 0, variance = 0;
    for (int i = 0; op->norm == NORM_LAYER && i < width; i++) mean += (double)input[i] / width;
    for (int i = 0; i < width; i++) variance += (input[i] - mean) * (input[i] - mean) / width;
    for (int i = 0; i < width; i++) {
        double normal = (input[i] - mean) / sqrt(variance + op->epsilon);
        double value =
            normal * vector_at(reference, op->weight, i) + vector_at(reference, op->bias, i);
        output[i] = (float)(op->accumulate ? output[i] + value : value);
    }
}

static void norm(Reference *reference, const Op *op, int row) {
    int width = reference->program->weights[op->weight].width;
    for (int start = 0; start < width_of(reference, op->input); start += width) {
        norm_part(reference, op, reference_row(reference, op->input, row) + start, width,
                  reference_row(reference, op->output, row) + start);
    }
}

void reference_round_input(Format format, const float *input, int width, double *rounded) {
    int block_width = (int)FORMATS[format].block_width;
    for (int start = 0; start < width; start += block_width) {
        float largest = 0;
        for (int i = start; i < start + block_width; i++) largest = fmaxf(largest, fabsf(input[i]));
        float inverse = largest < INPUT_SMALLEST_MAGNITUDE ? 0 : 127 / largest;
        for (int i = start; i < start + block_width; i++) {
            double code = rintf(input[i] * inverse);
            rounded[i] = format_is_float(format) ? input[i] : code * (largest / 127);
        }
    }
}

static double apply(Function function, double x) {
    switch (function) {
    case FUNCTION_SILU: return x / (1 + exp(-x));
    case FUNCTION_GELU_TANH: return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
    default: return x;
    }
}

// Element `index` of weight · input + bias, for the rounded input in `numbers`.
static double project(Reference *reference, int weight, int bias, int index) {
    const float *values = matrix_row(reference, weight, index);
    double sum = vector_at(reference, bias, index);
    for (int i = 0; i < reference->program->weights[weight].width; i++) {
        sum += values[i] * reference->numbers[i];
    }
    return sum;
}

static void matmul(Reference *reference, const Op *op, int row) {
    const Weight *weights = reference->program->weights;
    const float *input = reference_row(reference, op->input, row);
    float *output = reference_row(reference, op->output, row);
    int input_width = width_of(reference, op->input), width = width_of(reference, op->output);
    reference_round_input(weights[op->weight].format, input, input_width, reference->numbers);
    for (int i = 0; i < width; i++) {
        double value = apply(op->function, project(reference, op->weight, op->bias, i));
        output[i] = (float)(op->accumulate ? output[i] + value : value);
    }
    if (op->kind != OP_GATED_MATMUL) return;
    reference_round_input(weights[op->second_weight].format, input, input_width,
                          reference->numbers);
    for (int i = 0; i < width; i++) {
        output[i] *= (float)project(reference, op->second_weight, op->second_bias, i);
    }
}

static void select_rows(Reference *reference, const Op *op, int output) {
    memcpy(reference_row(reference, op->output, output),
           reference_row(reference, op->input, reference->output_rows[output]),
           width_of(reference, op->input) * sizeof(float));
}

static void sample(Reference *reference, const Op *op, int output) {
    reference_sample(reference_row(reference, op->input, output), width_of(reference, op->input),
                     &reference->rows[reference->output_rows[output]], reference->candidates,
                     &reference_samples(reference, reference->submitted_count)[output]);
}

void reference_compute(Reference *reference, const Op *op, int row) {
    static void (*const functions[OP_KIND_COUNT])(Reference *, const Op *, int) = {
        [OP_EMBED] = embed,
        [OP_NORM] = norm,
        [OP_MATMUL] = matmul,
        [OP_GATED_MATMUL] = matmul,
        [OP_STORE_KV] = reference_store_kv,
        [OP_ATTENTION] = reference_attention,
        [OP_SELECT_ROWS] = select_rows,
        [OP_SAMPLE] = sample,
    };
    functions[op->kind](reference, op, row);
}
