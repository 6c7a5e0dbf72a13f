// A model: the program that a checkpoint describes, and where each of its weights comes from.
//
// A model owns its program and never changes or moves once built. Its sources point into the
// checkpoint, which has to stay open until the weights are uploaded.
#pragma once

#include "base/meter.h"
#include "engine/model/config.h"
#include "engine/model/readout.h"
#include "kernels/device.h"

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
    float factor;
    // If not 0, its rows are heads of this size that are paired the other way than the model's.
    int head_size;
} AdapterPart;

typedef struct {
    const Tensor *tensor; // if NULL, it is of adapters, or `frequencies`, or ones
    const float *frequencies;
    Rows rows;
    int expert_count; // 1 for any other weight
    // If each expert has a tensor of its own, 1 more than where they start in `expert_tensors`.
    int expert_list;
    int adapter_list; // the same for `adapter_parts`; each adapter then counts as an expert
    bool transposed;  // the tensor's columns are the weight's rows
    Conversion conversion;
} WeightSource;

typedef struct {
    ModelConfig config;
    Program program;
    int32_t vocabulary_size;
    int layer_starts[MAX_LAYERS + 1]; // each one's first op, and then the output head's
    // A stage may start with this layer or an earlier one, or with the head. Later layers read what
    // this one or a later one stores.
    int last_free_layer;
    bool generates; // it has an output matrix, and a program that samples
    int logits;     // the activation that holds them
    Readout readout;
    int readout_activation;
    bool tells_parts_apart;           // of a pair; otherwise no run may have a second one
    Buffer ops, weights, activations; // behind `program`
    Buffer cache_layers;
    Buffer sources;        // a WeightSource for each weight
    Buffer expert_tensors; // of `const Tensor *`
    Buffer adapter_parts;
} Model;

// Stands for every weight byte.
typedef struct {
    uint64_t bits[2];
} WeightsDigest;

// Zero, or NULL, picks the default.
typedef struct {
    const char *quantize; // the format that float matrices are given
    int context_size;     // as config_read takes it
    const char *pooling;  // as readout_read takes it
} ModelOptions;

// Free the model even if this fails.
bool model_build(Model *model, const Checkpoint *checkpoint, const ModelOptions *options,
                 Error *error);
void model_free(Model *model);

// Reads, converts and uploads all weights to a device that is prepared for the model's program.
bool model_upload(const Model *model, const Checkpoint *checkpoint, Device *device,
                  Workers *workers, Meter *meter, WeightsDigest *digest, Error *error);
