// LoRA adapters, while a program is built. An adapter adds B · A · input to some of the model's
// products. All adapters' A make one weight, at the largest rank, and so do their B.
#pragma once

#include "engine/model/builder.h"

typedef struct {
    Builder *builder;
    Arena arena;
    struct Adapter *items; // for each of the checkpoint's
} Adapters;

typedef struct {
    int lower, raise; // weights, or 0 if no adapter changes the product
    int rank;
} Adaptation;

// These keep a fault in the builder's error.
void adapters_start(Adapters *adapters, Builder *builder);
// For some rows of the matrix for `role`, in the builder's layer.
Adaptation adapters_add(Adapters *adapters, Role role, Rows rows, int width);
// Refuses an adapter that has a tensor which nothing took, and frees what was held.
void adapters_finish(Adapters *adapters);
