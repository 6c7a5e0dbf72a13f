// Matrices: their format, their experts, and the bias, factors and order that go with them.
#include "engine/model/weights/internal.h"

// What --quantize makes of a matrix. A width that is no multiple of 256 takes blocks of 32 with
// more bits. Unless a format is asked for, a folder's FP8 stays FP8 if it fits that format's
// blocks, and otherwise becomes Q8_0, which is about as large.
Format weights_quantized_format(const Weights *weights, const WeightSource *source, int width,
                                Precision precision) {
    const Tensor *tensor = source->tensor;
    Format stored = tensor->format;
    bool converts = weights->quantizes || tensor->scales.kind == SCALING_FP8;
    // A product with BF16 would round its input too.
    if (precision == PRECISION_STORED && stored == FORMAT_BF16) return FORMAT_F32;
    if (!converts || !format_is_float(stored) || precision == PRECISION_STORED) return stored;
    Format format = weights->quantizes ? weights->quantize : FORMAT_Q8_0;
    if ((!weights->quantizes || format == FORMAT_FP8) && tensor_fits_fp8(tensor) &&
        !source->transposed)
        return FORMAT_FP8;
    if (precision == PRECISION_VOCABULARY && !format_is_float(format) && format != FORMAT_Q8_0)
        format = format == FORMAT_FP8 ? FORMAT_Q8_0 : FORMAT_Q6_K;
    if (width % FORMATS[format].block_width)
        format = format == FORMAT_Q4_K ? FORMAT_Q5_0 : FORMAT_Q8_0;
    return width % FORMATS[format].block_width ? stored : format;
}

// Its tensor is NULL after a fault.
static WeightSource find_matrix(Weights *weights, const char *name, Rows rows, int expert_count) {
    unsigned storage = weights_storage(weights, name);
    const Tensor *tensor = weights_require(weights, name, 0, PART_WEIGHT);
    return (WeightSource){tensor, .rows = stored_rows(rows, storage), .expert_count = expert_count,
                          .transposed = tensor && storage & STORED_TRANSPOSED &&
                                        format_is_float(tensor->format)};
}

// A tensor may hold several matrices, one after another.
static bool has_matrices(Weights *weights, const Tensor *tensor, const WeightSource *source,
                         int matrix_count, int width) {
    int row_count = source->rows.total * source->rows.repeat_count;
    return weights_has_shape(weights, tensor,
                             matrix_count * (source->transposed ? width : row_count),
                             source->transposed ? row_count : width);
}

static bool is_apart(const Weights *weights, const char *name) {
    Text spelling = weights_spelling(weights, name);
    return memchr(spelling.data, '@', spelling.size);
}

static int source_row_count(const WeightSource *source) {
    return source->expert_count * source->rows.repeat_count * source->rows.count;
}

// For experts that each have a tensor of their own, with a matrix so wide or with a bias.
static bool list_experts(Weights *weights, const char *name, Part part, WeightSource *source,
                         int width) {
    Buffer *list = &weights->list->expert_tensors;
    source->expert_list = 1 + (int)BUFFER_COUNT(list, const Tensor *);
    for (int expert = 0; expert < source->expert_count; expert++) {
        const Tensor *tensor = weights_require(weights, name, expert, part);
        if (!tensor) {
            return weights_ok(weights) &&
                   error_set(weights->error, ERROR_INVALID, "expert %d lacks a bias like %.*s",
                             expert, TEXT_ARGS(source->tensor->name));
        }
        if (part == PART_BIAS ? !weights_has_shape(weights, tensor, 1, width)
                              : !has_matrices(weights, tensor, source, 1, width))
            return false;
        if (tensor->format != source->tensor->format) {
            return error_set(weights->error, ERROR_UNSUPPORTED,
                             "the tensor %.*s is %s, and that of the first expert %s",
                             TEXT_ARGS(tensor->name), FORMATS[tensor->format].name,
                             FORMATS[source->tensor->format].name);
        }
        weights_append(weights, list, &tensor, 1, sizeof(const Tensor *));
    }
    return weights_ok(weights);
}

static int add_matrix_bias(Weights *weights, const char *name, const WeightSource *matrix) {
    Rows rows = matrix->rows;
    if (!matrix->expert_list) return weights_add_bias(weights, name, rows, matrix->expert_count);
    WeightSource source = {weights_require(weights, name, 0, PART_BIAS), .rows = rows,
                           .expert_count = matrix->expert_count};
    return source.tensor &&
                   list_experts(weights, name, PART_BIAS, &source, rows.total * rows.repeat_count)
               ? weights_add_floats(weights, source_row_count(&source), source)
               : 0;
}

// What a matrix's op can do beside the product.
typedef enum { APPLIES_FACTORS = 1, APPLIES_ORDER = 2 } Applies;

// What the source's tensors leave to the op.
static unsigned source_needs(const Weights *weights, const WeightSource *source) {
    unsigned needs = 0;
    for (int expert = 0; expert < source->expert_count; expert++) {
        const Tensor *tensor = weight_tensor(weights->list, source, expert);
        needs |= (tensor->has_factors ? APPLIES_FACTORS : 0) | (tensor->order ? APPLIES_ORDER : 0);
    }
    return needs;
}

static int add_order(Weights *weights, const Tensor *tensor) {
    for (int i = weight_list_count(weights->list); weights_ok(weights) && --i;) {
        const WeightSource *known = weight_source(weights->list, i);
        if (known->takes == TAKES_ORDER && known->tensor->order == tensor->order &&
            known->tensor->width == tensor->width)
            return i;
    }
    return weights_add_floats(weights, (int)tensor->width,
                              (WeightSource){tensor, .takes = TAKES_ORDER});
}

// For a quantized tensor that cannot stay as it is. Only experts are too large for floats.
static Format decoded_format(const Weights *weights, const WeightSource *source, int width,
                             Precision precision) {
    if (source->expert_count == 1) return precision == PRECISION_STORED ? FORMAT_F32 : FORMAT_F16;
    bool is_chosen = weights->quantizes && weights->quantize != FORMAT_FP8 &&
                     width % FORMATS[weights->quantize].block_width == 0;
    return is_chosen ? weights->quantize : FORMAT_Q8_0;
}

static OrderedMatrix add_matrix(Weights *weights, const char *name, WeightSource source, int width,
                                Precision precision, unsigned applies) {
    unsigned needs = source_needs(weights, &source);
    source.is_decoded = needs & ~(precision == PRECISION_FLOAT ? 0 : applies);
    Format format = source.is_decoded
                        ? decoded_format(weights, &source, width, precision)
                        : weights_quantized_format(weights, &source, width, precision);
    if (format == FORMAT_FP8 && weights->avoids_fp8) format = FORMAT_Q8_0;
    if (precision == PRECISION_FLOAT && !format_is_float(format)) format = FORMAT_F16;
    int row_count = source_row_count(&source);
    bool is_product = applies != 0; // and no table that is looked up
    bool may_round =
        weights->may_round && is_product && (format == FORMAT_F16 || format == FORMAT_BF16);
    OrderedMatrix result = {{weights_add(
        weights, (Weight){WEIGHT_MATRIX, format, row_count, width, may_round}, source)}};
    result.matrix.bias = add_matrix_bias(weights, name, &source);
    if (source.is_decoded) return result;
    source.takes = TAKES_FACTORS;
    if (needs & APPLIES_FACTORS)
        result.matrix.factors = weights_add_floats(weights, row_count, source);
    if (needs & APPLIES_ORDER) result.order = add_order(weights, source.tensor);
    return result;
}

static OrderedMatrix add_one_matrix(Weights *weights, const char *name, Rows rows, int width,
                                    Precision precision, unsigned applies) {
    WeightSource source = find_matrix(weights, name, rows, 1);
    if (!has_matrices(weights, source.tensor, &source, 1, width)) return (OrderedMatrix){0};
    return add_matrix(weights, name, source, width, precision, applies);
}

OrderedMatrix weights_ordered_matrix(Weights *weights, const char *name, Rows rows, int width,
                                     Precision precision) {
    return add_one_matrix(weights, name, rows, width, precision, APPLIES_FACTORS | APPLIES_ORDER);
}

Affine weights_matrix(Weights *weights, const char *name, Rows rows, int width,
                      Precision precision) {
    return add_one_matrix(weights, name, rows, width, precision, 0).matrix;
}

Affine weights_experts(Weights *weights, const char *name, Rows rows, int width) {
    WeightSource source = find_matrix(weights, name, rows, weights->config->mixture.count);
    if (!source.tensor) return (Affine){0};
    bool ok = is_apart(weights, name)
                  ? list_experts(weights, name, PART_WEIGHT, &source, width)
                  : has_matrices(weights, source.tensor, &source, source.expert_count, width);
    return ok ? add_matrix(weights, name, source, width, PRECISION_USUAL, APPLIES_FACTORS).matrix
              : (Affine){0};
}
