// Lists a program's weights, and finds each in the checkpoint. Nothing is read yet.
//
// Tensors are named as in convention.h. After a fault these keep the first error and return weight
// 0, so that the code that describes a model needs no checks.
#pragma once

#include "engine/model/weights/sources.h"
#include "engine/model/weights/tensors.h"

typedef struct {
    const ModelConfig *config;
    bool quantizes;
    Format quantize;
    bool avoids_fp8;
    int layer; // whose tensors the names stand for, or NO_LAYER
    WeightList *list;
    Error *error;
    bool may_round; // as in Weight, for all matrices of 16-bit floats
} Weights;

// What --quantize may make of a matrix.
typedef enum {
    PRECISION_USUAL,
    PRECISION_VOCABULARY, // at least 6 bits, since the answers depend most on these
    PRECISION_STORED,     // it is small, and a rounding error in it counts for much
    PRECISION_FLOAT, // F16 in place of any quantized format, whose input would be rounded to int8
} Precision;

// `name` is the value of --quantize, or NULL.
bool weights_set_quantize(Weights *weights, const char *name);
// The weights that are added from now on go to `list`, which is empty.
void weights_start(Weights *weights, WeightList *list);
void weight_list_free(WeightList *list);

static inline bool weights_ok(const Weights *weights) {
    return weights->error->kind == ERROR_NONE;
}

// Appends to one of the list's buffers. Returns the index of the first item, or 0 after a fault.
int weights_append(Weights *weights, Buffer *buffer, const void *items, size_t count, size_t size);
int weights_add(Weights *weights, Weight shape, WeightSource source);

// The spelling that the checkpoint uses, or else the convention's first.
Text weights_spelling(const Weights *weights, const char *name);
// NULL if the checkpoint has none.
const Tensor *weights_tensor(const Weights *weights, const char *name);
unsigned weights_storage(const Weights *weights, const char *name);
int weights_row_count(Weights *weights, const char *name);
// The rows of a tensor that hold `rows` of the matrix that it stores in this way.
Rows stored_rows(Rows rows, unsigned storage);

// A matrix for a product, whose input may have to be put in the order of its columns first.
typedef struct {
    Affine matrix;
    int order; // for OP_PERMUTE, or 0. Equal orders are one weight.
} OrderedMatrix;

// These four take the bias too, if the checkpoint has one.
OrderedMatrix weights_ordered_matrix(Weights *weights, const char *name, Rows rows, int width,
                                     Precision precision);
// It needs no factors and no order, as for a look-up. A tensor that has them becomes floats.
Affine weights_matrix(Weights *weights, const char *name, Rows rows, int width,
                      Precision precision);
// The same rows of each of the model's experts. They share their input, so those with an order of
// their own become Q8_0, or what --quantize says.
Affine weights_experts(Weights *weights, const char *name, Rows rows, int width);
// The scale is multiplied by `factor`.
Affine weights_norm(Weights *weights, const char *name, int width, double factor);

int weights_vector(Weights *weights, const char *name, int width);
// The same from a tensor that may have several rows.
int weights_flat_vector(Weights *weights, const char *name, int width);
// From a tensor with a row of `tap_count` for each channel. Older ones, up to TAP_COUNT, are 0.
int weights_padded_taps(Weights *weights, const char *name, int width, int tap_count);

static inline int weights_taps(Weights *weights, const char *name, int width) {
    return weights_padded_taps(weights, name, width, TAP_COUNT);
}

// The bias that goes with the tensor `name`, or 0 if it has none.
int weights_bias(Weights *weights, const char *name, int width);
// `width` times the same number, which is not 0.
int weights_constant(Weights *weights, int width, double value);
// The same table gives the same weight. It must last as long as the sources.
int weights_frequencies(Weights *weights, const float *table, int count);

// ---- Derived weights ----

// The tensor that one is computed from, and the shape that it must have. With no name, the
// derivation's own numbers are all that it needs.
typedef struct {
    const char *name;
    int row_count, width;
    bool may_be_whole; // it is one row, and may have integers
} SourceTensor;

// All of its rows, one after another.
int weights_derived_vector(Weights *weights, SourceTensor origin, Derivation derivation);
// From floats, it has their format or that of --quantize. From a quantized tensor it is Q8_0, or
// F16 if `precision` or its width rules that out. With PRECISION_STORED, or with no tensor, it is
// F32.
int weights_derived_matrix(Weights *weights, SourceTensor origin, Derivation derivation,
                           Precision precision);
