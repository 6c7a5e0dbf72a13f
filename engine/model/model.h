// A model: the program that a checkpoint describes, and where each of its weights comes from.
//
// A model owns its program and never changes once built. Its sources point into the checkpoint,
// which has to stay open until the weights are uploaded.
#pragma once

#include "base/meter.h"
#include "engine/model/config.h"
#include "kernels/device.h"

typedef struct {
    const Tensor *tensor; // NULL for the rotation's frequencies
    int first_row;        // a weight may be a part of its tensor: rows, or a vector's elements
    bool transposed;      // the tensor's columns are the weight's rows
    bool lacks_one;       // a vector, to which 1 is to be added
    LayerKind rotation;   // whose frequencies they are
} WeightSource;

typedef struct {
    ModelConfig config;
    Program program;
    int32_t vocabulary_size;
    int logits;                       // the activation that holds them
    Buffer ops, weights, activations; // behind `program`
    Buffer cache_layers;
    Buffer sources; // a WeightSource for each weight
} Model;

// Stands for every weight byte.
typedef struct {
    uint64_t bits[2];
} WeightsDigest;

// `quantize` names the format that float matrices are given, or is NULL. `context_size` is as
// config_read takes it. Free the model even if this fails.
bool model_build(Model *model, const Checkpoint *checkpoint, const char *quantize, int context_size,
                 Error *error);
void model_free(Model *model);

// Reads, converts and uploads all weights to a device that is prepared for the model's program.
bool model_upload(const Model *model, const Checkpoint *checkpoint, Device *device,
                  Workers *workers, Meter *meter, WeightsDigest *digest, Error *error);
