// LoRA adapters, while programs are built. An adapter adds B · A · input to some of the model's
// products. All adapters' A make one weight, at the largest rank, and so do their B.
#pragma once

#include "engine/model/weights/weights.h"

typedef struct {
    Weights *weights;
    Arena arena;
    struct Adapter *items; // for each of the checkpoint's
} Adapters;

typedef struct {
    int lower, raise; // the weights of A and B, or 0 if no adapter changes the product
    int rank;
} Adaptation;

// These keep a fault in the error of `weights`.
void adapters_start(Adapters *adapters, Weights *weights);
// From here on, their tensors are found by this convention, as for another part of the model.
void adapters_use_convention(Adapters *adapters, const Convention *convention);
// For the matrix that weights_matrix would find. `adapters` may be NULL.
Adaptation adapters_add(Adapters *adapters, const char *name, Rows rows, int width);
// Refuses an adapter that has a tensor which nothing took, and frees what was held.
void adapters_finish(Adapters *adapters);

// Such tensors are left out, so that adapter is right only for text.
bool adapter_changes_tower(const Checkpoint *adapter);
