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
    if (!op->second_weight) return;
    const float *learned = matrix_row(reference, op->second_weight, place->position);
    for (int i = 0; i < width; i++) output[i] += learned[i];
}

static void norm(Reference *reference, const Op *op, int row) {
    const float *input = reference_row(reference, op->input, row);
    float *output = reference_row(reference, op->output, row);
    int width = width_of(reference, op->input);
    double mean = 0, variance = 0;
    for (int i = 0; op->norm == NORM_LAYER && i < width; i++) mean += (double)input[i] / width;
    for (int i = 0; i < width; i++) variance += (input[i] - mean) * (input[i] - mean) / width;
    for (int i = 0; i < width; i++) {
        double normal = (input[i] - mean) / sqrt(variance + op->epsilon);
        output[i] = (float)(normal * vector_at(reference, op->weight, i) +
                            vector_at(reference, op->bias, i));
    }
}

// The numbers that a weight of `format` sees of its input: see INPUT_SMALLEST_MAGNITUDE.
static void round_input(Format format, const float *input, int width, double *rounded) {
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

// Element `index` of weight · input + bias, for the input that round_input left in `numbers`.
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
    round_input(weights[op->weight].format, input, input_width, reference->numbers);
    for (int i = 0; i < width; i++) {
        double value = apply(op->function, project(reference, op->weight, op->bias, i));
        output[i] = (float)(op->accumulate ? output[i] + value : value);
    }
    if (op->kind != OP_GATED_MATMUL) return;
    round_input(weights[op->second_weight].format, input, input_width, reference->numbers);
    for (int i = 0; i < width; i++) {
        output[i] *= (float)project(reference, op->second_weight, op->second_bias, i);
    }
}

static void rotate(const Reference *reference, const Op *op, float *head, int position) {
    int count = reference->program->weights[op->weight].width;
    for (int i = 0; i < count; i++) {
        float *x = &head[op->pairing == PAIRING_HALVES ? i : 2 * i];
        float *y = &head[op->pairing == PAIRING_HALVES ? i + count : 2 * i + 1];
        // Models are trained with the angle rounded to a float.
        double angle = (float)position * vector_at(reference, op->weight, i);
        double turned_x = *x * cos(angle) - *y * sin(angle);
        *y = (float)(*x * sin(angle) + *y * cos(angle));
        *x = (float)turned_x;
    }
}

// The keys of all KV heads at `position`; their values follow.
static uint16_t *cached(const Reference *reference, const Op *op, const Run *run, int position) {
    const CacheLayer *layer = &reference->program->cache_layers[op->layer];
    size_t page = (size_t)run->pages[layer->group][position / PAGE_TOKENS];
    size_t token_size = (size_t)2 * layer->kv_head_count * layer->head_size;
    return reference->pages + page * reference->page_size + reference->layer_offsets[op->layer] +
           position % PAGE_TOKENS * token_size;
}

static void store_kv(Reference *reference, const Op *op, int row) {
    const CacheLayer *layer = &reference->program->cache_layers[op->layer];
    const Row *place = &reference->rows[row];
    float *queries = reference_row(reference, op->input, row);
    float *keys = reference_row(reference, op->keys, row);
    const float *values = reference_row(reference, op->values, row);
    for (int head = 0; op->weight && head < layer->head_count; head++) {
        int start = head * layer->head_size;
        rotate(reference, op, queries + start, place->position);
        if (head < layer->kv_head_count) rotate(reference, op, keys + start, place->position);
    }
    uint16_t *stored = cached(reference, op, place->run, place->position);
    int width = layer->kv_head_count * layer->head_size;
    for (int i = 0; i < width; i++) {
        stored[i] = half_from_float(keys[i]);
        stored[width + i] = half_from_float(values[i]);
    }
}

static void attend(Reference *reference, const Op *op, int row, int head) {
    const CacheLayer *layer = &reference->program->cache_layers[op->layer];
    const Row *place = &reference->rows[row];
    int size = layer->head_size, end = row_visible_end(place);
    int first = group_first_visible(&reference->program->groups[layer->group], place->position);
    int key_start = head / (layer->head_count / layer->kv_head_count) * size;
    int value_start = key_start + layer->kv_head_count * size;
    const float *query = reference_row(reference, op->input, row) + head * size;

    double *scores = reference->numbers, largest = -INFINITY;
    for (int position = first; position < end; position++) {
        const uint16_t *key = cached(reference, op, place->run, position) + key_start;
        double score = 0;
        for (int i = 0; i < size; i++) score += (double)query[i] * half_to_float(key[i]);
        scores[position] = score * op->scale;
        largest = fmax(largest, scores[position]);
    }
    double total = 0, sums[MAX_HEAD_SIZE] = {0};
    for (int position = first; position < end; position++) {
        const uint16_t *value = cached(reference, op, place->run, position) + value_start;
        double share = exp(scores[position] - largest);
        total += share;
        for (int i = 0; i < size; i++) sums[i] += share * half_to_float(value[i]);
    }
    float *output = reference_row(reference, op->output, row) + head * size;
    for (int i = 0; i < size; i++) output[i] = (float)(sums[i] / total);
}

static void attention(Reference *reference, const Op *op, int row) {
    int head_count = reference->program->cache_layers[op->layer].head_count;
    for (int head = 0; head < head_count; head++) attend(reference, op, row, head);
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
        [OP_STORE_KV] = store_kv,
        [OP_ATTENTION] = attention,
        [OP_SELECT_ROWS] = select_rows,
        [OP_SAMPLE] = sample,
    };
    functions[op->kind](reference, op, row);
}
