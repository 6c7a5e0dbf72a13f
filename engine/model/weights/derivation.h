// How a weight is computed, if no tensor has it as it is. The computing is done at every upload, on
// any worker, and may run on several at once.
#pragma once

#include "engine/load/checkpoint.h"

typedef struct Derivation Derivation;

// The tensor that a weight is derived from.
typedef struct {
    const Checkpoint *checkpoint;
    const Tensor *tensor;
    Buffer *stored, *floats;
    Error *error;
} DerivationInput;

// Fills one part of the weight, which starts as zeroes. A fault goes to the input's error.
typedef bool Derive(const Derivation *derivation, DerivationInput *input, int part, float *output);

struct Derivation {
    Derive *derive;
    // The weight has so many parts, such as heads, one after another; 0 stands for 1. Several parts
    // of a matrix each have a multiple of EXPERT_ROW_MULTIPLE rows.
    int part_count;
    int row_count, width; // of each part
    // Whatever else `derive` needs. It gets no pointer, since the settings are freed in sleep.
    int sizes[4];
    double numbers[2];
};

// Some of the tensor's rows, decoded, which last until the next call. NULL after a fault.
const float *derivation_read(DerivationInput *input, int first_row, int row_count);
