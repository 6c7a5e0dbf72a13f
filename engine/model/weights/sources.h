// Where each weight of a program comes from. The sources point into the checkpoint, which has to
// stay open until the weights are uploaded.
#pragma once

#include "engine/model/weights/derivation.h"
#include "kernels/ops/program.h"

// The rows of a tensor that make a weight, or its elements that make a vector: `count` from `first`
// on, out of each `total`.
typedef struct {
    int first, count, total;
    int repeat_count; // how many times `total` the tensor has, for each expert
} Rows;

#define SOME_ROWS(first, count, total) ((Rows){first, count, total, 1})
#define ALL_ROWS(count) SOME_ROWS(0, count, count)

// What is done to the numbers of a vector.
typedef struct {
    bool adds_one;
    bool is_logarithm; // of the negative of what is wanted
    float factor;      // applied last; 0 stands for 1
} Conversion;

// One adapter's matrix in a weight of OP_ADAPT. Zeroes fill the rest of its place.
typedef struct {
    const Tensor *tensor; // NULL if it has none
    Rows rows;
    float factor;
    // If not 0, its rows are heads of this size, whose channels are put in the order of `pairing`.
    int head_size;
    Pairing pairing;
} AdapterPart;

// What a vector takes from its tensor.
typedef enum { TAKES_VALUES, TAKES_FACTORS, TAKES_ORDER } Takes;

typedef struct {
    const Tensor *tensor; // NULL for adapters, and for what the settings alone give
    const float *frequencies;
    Rows rows;
    int expert_count; // 1 for any other weight
    // If each expert has a tensor of its own, 1 more than where they start in `expert_tensors`.
    int expert_list;
    int adapter_list; // the same for `adapter_parts`; each adapter then counts as an expert
    bool transposed;  // the tensor's columns are the weight's rows
    bool is_decoded;  // the tensor's factors and order are applied, and it is encoded anew
    bool is_copy;     // for drafts, so that the time to encode it counts more than its error
    Takes takes;
    Conversion conversion;
    Derivation derivation;        // if it has a function; each part then counts as an expert
    const Checkpoint *checkpoint; // the model's or its drafter's; weights_add fills it in
} WeightSource;

typedef struct {
    Buffer shapes, sources; // a Weight and a WeightSource for each
    Buffer expert_tensors;  // of `const Tensor *`
    Buffer adapter_parts;
} WeightList;

static inline int weight_list_count(const WeightList *list) {
    return (int)BUFFER_COUNT(&list->shapes, Weight);
}

static inline const Weight *weight_shape(const WeightList *list, int weight) {
    return &BUFFER_ITEMS(&list->shapes, Weight)[weight];
}

static inline const WeightSource *weight_source(const WeightList *list, int weight) {
    return &BUFFER_ITEMS(&list->sources, WeightSource)[weight];
}

// The tensor that has this expert's part of a weight.
static inline const Tensor *weight_tensor(const WeightList *list, const WeightSource *source,
                                          int expert) {
    if (!source->expert_list) return source->tensor;
    return BUFFER_ITEMS(&list->expert_tensors, const Tensor *)[source->expert_list - 1 + expert];
}
