// What each op means, one row at a time.
#include <math.h>

#include "base/common.h"
#include "kernels/reference/reference.h"

static int width_of(const Reference *reference, int activation) {
    return reference->program->activations[activation].width;
}

static const float *matrix_row(Reference *reference, int weight, int row) {
    const Weight *shape = &reference->program->weights[weight];
    size_t row_bytes = format_row_bytes(shape->format, (size_t)shape->width);
    format_decode(shape->format, reference->weights[weight] + row * row_bytes, (size_t)shape->width,
                  reference->decoded);
    return reference->decoded;
}

static int32_t token_of(const Reference *reference, const Row *row) {
    if (!row->run->earlier_output) return run_token(row->run, row->position);
    const Sample *earlier = reference_samples(reference, reference->submitted_count - 1);
    return MAX(earlier[row->run->earlier_output - 1].token, 0);
}

static void embed(Reference *reference, const Op *op, int row) {
    const Row *place = &reference->rows[row];
    float *output = reference_row(reference, op->output, row);
    int width = width_of(reference, op->output);
    memcpy(output, matrix_row(reference, op->embed.table, token_of(reference, place)),
           width * sizeof(float));
    for (int i = 0; i < width; i++) output[i] *= op->embed.scale ?: 1;
    if (!op->embed.positions) return;
    const float *learned = matrix_row(reference, op->embed.positions, place->position);
    for (int i = 0; i < width; i++) output[i] += learned[i];
}

static void add_part(Reference *reference, const Op *op, int row) {
    const float *values = matrix_row(reference, op->embed.table, row_part(&reference->rows[row]));
    float *output = reference_row(reference, op->output, row);
    for (int i = 0; i < width_of(reference, op->output); i++) output[i] += values[i];
}

// The part starts at element `first` of the op's weights.
static void norm_part(const Reference *reference, const Op *op, const float *input, int first,
                      int width, float *output) {
    double mean = 0, variance = 0;
    for (int i = 0; op->norm.kind == NORM_LAYER && i < width; i++) mean += (double)input[i] / width;
    for (int i = 0; i < width; i++) variance += (input[i] - mean) * (input[i] - mean) / width;
    for (int i = 0; i < width; i++) {
        double normal = (input[i] - mean) / sqrt(variance + op->norm.epsilon);
        double value = normal * reference_vector(reference, op->norm.scale.weight, first + i) +
                       reference_vector(reference, op->norm.scale.bias, first + i);
        output[i] = (float)(op->accumulate ? output[i] + value : value);
    }
}

static void norm(Reference *reference, const Op *op, int row) {
    int weight_width = reference->program->weights[op->norm.scale.weight].width;
    int width = op->norm.part_width ?: weight_width;
    for (int start = 0; start < width_of(reference, op->input); start += width) {
        norm_part(reference, op, reference_row(reference, op->input, row) + start,
                  start % weight_width, width, reference_row(reference, op->output, row) + start);
    }
}

// Not for floats or FP8, where it is a device's own choice what it rounds to.
void reference_round_input(Format format, const float *input, int width, double *rounded) {
    bool stays = format_is_float(format) || format == FORMAT_FP8;
    int block_width = stays ? 1 : format_input_block_width(format);
    for (int start = 0; start < width; start += block_width) {
        float largest = 0;
        for (int i = start; i < start + block_width; i++) largest = fmaxf(largest, fabsf(input[i]));
        float inverse = largest < INPUT_SMALLEST_MAGNITUDE ? 0 : 127 / largest;
        for (int i = start; i < start + block_width; i++) {
            double code = rintf(input[i] * inverse);
            rounded[i] = stays ? input[i] : code * (largest / 127);
        }
    }
}

static double clamp(double x, double low, double high) {
    return x < low ? low : x > high ? high : x;
}

static double apply(Function function, float limit, double x) {
    switch (function) {
    case FUNCTION_SILU: return x / (1 + exp(-x));
    case FUNCTION_GELU_TANH: return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
    case FUNCTION_GELU: return x / 2 * erfc(-x * M_SQRT1_2);
    case FUNCTION_SIGMOID: return 1 / (1 + exp(-x));
    case FUNCTION_SOFT_CAP: return limit * tanh(x / limit);
    case FUNCTION_CLAMPED_GATE:
        x = clamp(x, -INFINITY, limit);
        return x / (1 + exp(-CLAMPED_GATE_SLOPE * x));
    case FUNCTION_RELU_SQUARED: return x < 0 ? 0 : x * x;
    default: return x;
    }
}

static double factor_of(const Reference *reference, int factors, int index) {
    return factors ? reference_vector(reference, factors, index) : 1;
}

// Element `index` of weight · input * factors + bias, for the rounded input in `numbers`.
static double project(Reference *reference, Affine matrix, int index) {
    const float *values = matrix_row(reference, matrix.weight, index);
    double sum = 0;
    for (int i = 0; i < reference->program->weights[matrix.weight].width; i++) {
        sum += values[i] * reference->numbers[i];
    }
    return sum * factor_of(reference, matrix.factors, index) +
           reference_vector(reference, matrix.bias, index);
}

// Makes `width` outputs, with the weights' rows from `first` on.
static void multiply_rows(Reference *reference, const Op *op, const float *input, int first,
                          int width, float *output) {
    const Weight *weights = reference->program->weights;
    int input_width = weights[op->matmul.matrix.weight].width;
    reference_round_input(weights[op->matmul.matrix.weight].format, input, input_width,
                          reference->numbers);
    for (int i = 0; i < width; i++) {
        double value = apply(op->matmul.function, op->matmul.limit,
                             project(reference, op->matmul.matrix, first + i));
        output[i] = (float)(op->accumulate ? output[i] + value : value);
    }
    if (!op_is(op, OP_IS_GATED)) return;
    reference_round_input(weights[op->matmul.up.weight].format, input, input_width,
                          reference->numbers);
    for (int i = 0; i < width; i++) {
        double factor = project(reference, op->matmul.up, first + i);
        if (op->matmul.function == FUNCTION_CLAMPED_GATE)
            factor = clamp(factor, -op->matmul.limit, op->matmul.limit) + 1;
        output[i] *= (float)factor;
    }
}

static void matmul(Reference *reference, const Op *op, int row) {
    multiply_rows(reference, op, reference_row(reference, op->input, row), 0,
                  width_of(reference, op->output), reference_row(reference, op->output, row));
}

static void expert_up(Reference *reference, const Op *op, int row) {
    Experts experts = op_experts(reference->program, op);
    const float *routes = reference_row(reference, op->matmul.routes, row);
    for (int rank = 0; rank < experts.chosen_count; rank++) {
        multiply_rows(reference, op, reference_row(reference, op->input, row),
                      (int)routes[rank] * experts.row_count, experts.row_count,
                      reference_row(reference, op->output, row) + rank * experts.row_count);
    }
}

static void expert_down(Reference *reference, const Op *op, int row) {
    Experts experts = op_experts(reference->program, op);
    const Weight *weight = &reference->program->weights[op->matmul.matrix.weight];
    const float *routes = reference_row(reference, op->matmul.routes, row);
    float *output = reference_row(reference, op->output, row);
    if (!op->accumulate) memset(output, 0, experts.row_count * sizeof(float));
    for (int rank = 0; rank < experts.chosen_count; rank++) {
        reference_round_input(weight->format,
                              reference_row(reference, op->input, row) + rank * weight->width,
                              weight->width, reference->numbers);
        for (int i = 0, first = (int)routes[rank] * experts.row_count; i < experts.row_count; i++) {
            double value = project(reference, op->matmul.matrix, first + i);
            output[i] = (float)(output[i] + routes[experts.chosen_count + rank] * value);
        }
    }
}

static void head_matmul(Reference *reference, const Op *op, int row) {
    Experts heads = op_experts(reference->program, op);
    int width = reference->program->weights[op->matmul.matrix.weight].width;
    for (int head = 0; head < heads.count; head++) {
        multiply_rows(reference, op, reference_row(reference, op->input, row) + head * width,
                      head * heads.row_count, heads.row_count,
                      reference_row(reference, op->output, row) + head * heads.row_count);
    }
}

static void adapt(Reference *reference, const Op *op, int row) {
    int adapter = reference->rows[op->selected ? reference->output_rows[row] : row].run->adapter;
    if (!adapter) return;
    multiply_rows(reference, op, reference_row(reference, op->input, row),
                  (adapter - 1) * op_experts(reference->program, op).row_count,
                  width_of(reference, op->output), reference_row(reference, op->output, row));
}

// Marks the largest of the values that are not marked yet, and returns its index.
static int choose_next(const float *values, int count, bool *is_chosen) {
    int best = -1;
    for (int i = 0; i < count; i++) {
        if (is_chosen[i]) continue;
        if (best < 0 || fmaxf(values[i], -INFINITY) > fmaxf(values[best], -INFINITY)) best = i;
    }
    is_chosen[best] = true;
    return best;
}

static void keep_best_groups(const RouteOp *route, float *merits, int count) {
    int size = count / route->group_count;
    float sums[MAX_EXPERTS] = {0};
    bool is_summed[MAX_EXPERTS] = {0}, is_kept[MAX_EXPERTS] = {0};
    for (int first = 0; first < count; first += size) {
        for (int rank = 0; rank < MIN(2, size); rank++) {
            int best = first + choose_next(merits + first, size, is_summed + first);
            sums[first / size] += fmaxf(merits[best], -INFINITY);
        }
    }
    for (int rank = 0; rank < route->chosen_group_count; rank++)
        choose_next(sums, route->group_count, is_kept);
    for (int i = 0; i < count; i++) merits[i] = is_kept[i / size] ? merits[i] : -INFINITY;
}

// Experts are chosen by their merits, and their shares follow from their scores.
static void route(Reference *reference, const Op *op, int row) {
    const RouteOp *own = &op->route;
    const float *logits = reference_row(reference, op->input, row);
    float *output = reference_row(reference, op->output, row);
    int count = width_of(reference, op->input), chosen_count = width_of(reference, op->output) / 2;
    float largest = -INFINITY, merits[MAX_EXPERTS] = {0};
    double scores[MAX_EXPERTS] = {0};
    for (int i = 0; i < count; i++) largest = fmaxf(largest, logits[i]);
    for (int i = 0; i < count; i++) {
        scores[i] = own->is_sigmoid ? apply(FUNCTION_SIGMOID, 0, logits[i])
                                    : exp((double)logits[i] - largest);
        merits[i] = own->is_sigmoid ? (float)scores[i] + reference_vector(reference, own->bias, i)
                                    : logits[i];
    }
    if (own->chosen_group_count < own->group_count) keep_best_groups(own, merits, count);
    bool is_chosen[MAX_EXPERTS] = {0};
    for (int rank = 0; rank < chosen_count; rank++)
        output[rank] = (float)choose_next(merits, count, is_chosen);

    double total = !own->is_sigmoid ? 0 : own->among_chosen ? ROUTE_SMALLEST_TOTAL : 1;
    for (int i = 0; i < count; i++)
        total += scores[i] * (own->among_chosen ? is_chosen[i] : !own->is_sigmoid);
    for (int rank = 0; rank < chosen_count; rank++) {
        int expert = (int)output[rank];
        output[chosen_count + rank] =
            (float)(scores[expert] / total * factor_of(reference, own->scales, expert));
    }
}

static void picture(Reference *reference, const Op *op, int row) {
    const float *features = row_features(&reference->rows[row]);
    float *output = reference_row(reference, op->output, row);
    for (int i = 0; features && i < width_of(reference, op->output); i++)
        output[i] = (op->accumulate ? output[i] : 0) + features[op->picture.offset + i];
}

static void rescale(Reference *reference, const Op *op, int row) {
    const RescaleOp *own = &op->rescale;
    const float *input = reference_row(reference, op->input, row);
    float *output = reference_row(reference, op->output, row);
    for (int i = 0; i < width_of(reference, op->output); i++) {
        output[i] = (float)clamp(input[i] * factor_of(reference, own->scale, i) +
                                     reference_vector(reference, own->bias, i),
                                 own->low ? reference_vector(reference, own->low, 0) : -INFINITY,
                                 own->high ? reference_vector(reference, own->high, 0) : INFINITY);
    }
}

static void permute(Reference *reference, const Op *op, int row) {
    const float *input = reference_row(reference, op->input, row);
    float *output = reference_row(reference, op->output, row);
    for (int i = 0; i < width_of(reference, op->output); i++)
        output[i] = input[(int)reference_vector(reference, op->permute.order, i)];
}

static void join(Reference *reference, const Op *op, int row) {
    float *output = reference_row(reference, op->output, row);
    int width = width_of(reference, op->input);
    for (int i = 0; i < width_of(reference, op->output); i++)
        output[i] = i < width ? reference_row(reference, op->input, row)[i]
                              : reference_row(reference, op->join.second, row)[i - width];
}

static void recall(Reference *reference, const Op *op, int row) {
    memcpy(reference_row(reference, op->output, row),
           reference_row(reference, op->input, row_recalled(&reference->rows[row])),
           width_of(reference, op->output) * sizeof(float));
}

static void multiply(Reference *reference, const Op *op, int row) {
    const float *factors = op->multiply.weight
                               ? (const float *)reference->weights[op->multiply.weight]
                               : reference_row(reference, op->input, row) + op->multiply.offset;
    bool is_single = op->multiply.weight || width_of(reference, op->input) == 1;
    float *output = reference_row(reference, op->output, row);
    for (int i = 0; i < width_of(reference, op->output); i++)
        output[i] = (float)apply(op->multiply.function, 1, output[i]) * factors[is_single ? 0 : i];
}

static void select_rows(Reference *reference, const Op *op, int output) {
    int last = reference->output_rows[output];
    int first = last - row_pooled_before(&reference->rows[last], op->select_rows.pooling);
    int count = op->select_rows.pooling == POOLING_MEAN ? last - first + 1 : 1;
    for (int i = 0; i < width_of(reference, op->input); i++) {
        double sum = reference_row(reference, op->input, first)[i];
        for (int k = 1; k < count; k++) sum += reference_row(reference, op->input, first + k)[i];
        reference_row(reference, op->output, output)[i] = (float)(sum / count);
    }
}

static void sample(Reference *reference, const Op *op, int output) {
    reference_sample(reference_row(reference, op->input, output), width_of(reference, op->input),
                     &reference->rows[reference->output_rows[output]], reference->candidates,
                     &reference_samples(reference, reference->submitted_count)[output]);
}

void reference_compute(Reference *reference, const Op *op, int row) {
    static void (*const functions[OP_KIND_COUNT])(Reference *, const Op *, int) = {
        [OP_EMBED] = embed,
        [OP_ADD_PART] = add_part,
        [OP_NORM] = norm,
        [OP_MATMUL] = matmul,
        [OP_GATED_MATMUL] = matmul,
        [OP_STORE_KV] = reference_store_kv,
        [OP_ATTENTION] = reference_attention,
        [OP_SELECT_ROWS] = select_rows,
        [OP_SAMPLE] = sample,
        [OP_MULTIPLY] = multiply,
        [OP_ROUTE] = route,
        [OP_EXPERT_UP] = expert_up,
        [OP_EXPERT_DOWN] = expert_down,
        [OP_CONVOLVE] = reference_convolve,
        [OP_DELTA] = reference_delta,
        [OP_SCAN] = reference_scan,
        [OP_ADAPT] = adapt,
        [OP_EXPERT_PLAIN_UP] = expert_up,
        [OP_HEAD_MATMUL] = head_matmul,
        [OP_PERMUTE] = permute,
        [OP_PICTURE] = picture,
        [OP_RESCALE] = rescale,
        [OP_JOIN] = join,
        [OP_RECALL] = recall,
        [OP_SCORES] = reference_scores,
    };
    functions[op->kind](reference, op, row);
}
