// Lists the weights that are computed as derivation.h says.
#include "engine/model/weights/internal.h"

enum { MOST_DERIVED_VALUES = 1 << 28 };

// False after a fault.
static bool find_origin(Weights *weights, SourceTensor origin, Derivation derivation,
                        WeightSource *source) {
    derivation.part_count = derivation.part_count ?: 1;
    *source = (WeightSource){.expert_count = 1, .derivation = derivation};
    if (origin.name) {
        source->tensor = weights_require(weights, origin.name, 0, PART_WEIGHT);
        if (!source->tensor) return false;
        Tensor checked = *source->tensor;
        if (origin.may_be_whole && tensor_is_whole(&checked)) checked.unsupported_type = NULL;
        if (!weights_has_shape(weights, &checked, origin.row_count, origin.width)) return false;
    }
    double count = (double)derivation.part_count * derivation.row_count * derivation.width;
    return weights_ok(weights) &&
           ((count >= 1 && count <= MOST_DERIVED_VALUES) ||
            error_set(weights->error, ERROR_UNSUPPORTED,
                      "the model needs a table of %.0f numbers; the most is %d", count,
                      MOST_DERIVED_VALUES));
}

int weights_derived_vector(Weights *weights, SourceTensor origin, Derivation derivation) {
    WeightSource source;
    if (!find_origin(weights, origin, derivation, &source)) return 0;
    return weights_add_floats(
        weights, source.derivation.part_count * derivation.row_count * derivation.width, source);
}

static Format derived_format(const Weights *weights, const WeightSource *source,
                             Precision precision) {
    const Tensor *tensor = source->tensor;
    if (!tensor || precision == PRECISION_STORED) return FORMAT_F32;
    int width = source->derivation.width;
    Format format = format_is_float(tensor->format) && !tensor->scales.kind
                        ? weights_quantized_format(weights, source, width, precision)
                        : FORMAT_Q8_0;
    if (format == FORMAT_FP8) format = FORMAT_Q8_0;
    bool needs_floats = precision == PRECISION_FLOAT || width % FORMATS[format].block_width;
    return needs_floats && !format_is_float(format) ? FORMAT_F16 : format;
}

int weights_derived_matrix(Weights *weights, SourceTensor origin, Derivation derivation,
                           Precision precision) {
    WeightSource source;
    if (!find_origin(weights, origin, derivation, &source)) return 0;
    source.expert_count = source.derivation.part_count;
    if (source.expert_count > 1 && derivation.row_count % EXPERT_ROW_MULTIPLE) {
        error_set(weights->error, ERROR_UNSUPPORTED,
                  "heads of %d channels are not supported; they must be a multiple of %d",
                  derivation.row_count, EXPERT_ROW_MULTIPLE);
    }
    return weights_add(weights,
                       (Weight){WEIGHT_MATRIX, derived_format(weights, &source, precision),
                                source.expert_count * derivation.row_count, derivation.width},
                       source);
}

static bool derive_taps(const Derivation *taps, DerivationInput *input, int part, float *output) {
    (void)part;
    size_t width = (size_t)taps->width, count = input->tensor->width;
    const float *stored = derivation_read(input, 0, taps->width);
    for (size_t i = 0; stored && i < width * count; i++)
        output[(TAP_COUNT - count + i % count) * width + i / count] = stored[i];
    return stored != NULL;
}

int weights_padded_taps(Weights *weights, const char *name, int width, int tap_count) {
    if (tap_count > TAP_COUNT && weights_ok(weights)) {
        error_set(weights->error, ERROR_UNSUPPORTED,
                  "a convolution over %d positions is not supported; the most is %d", tap_count,
                  TAP_COUNT);
    }
    return weights_derived_vector(weights, (SourceTensor){name, width, tap_count},
                                  (Derivation){derive_taps, 1, TAP_COUNT, width});
}
