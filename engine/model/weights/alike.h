// Tells whether two tensors hold one matrix, so that it need be loaded only once.
#pragma once

#include "engine/load/checkpoint.h"

// Compares a few rows, since training moves all of them. In two formats, they may differ by what
// rounding does. False after a fault, which goes to `error`.
bool tensors_are_alike(const Checkpoint *first_files, const Tensor *first,
                       const Checkpoint *second_files, const Tensor *second, Error *error);
