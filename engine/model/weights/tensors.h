// Finds a checkpoint's tensors by the names of convention.h. Pure functions.
#pragma once

#include "engine/model/config/config.h"

enum { NO_LAYER = -1, TENSOR_NAME_BYTES = 160 };

// One of the spellings of a tensor's name, in full, and without ".weight".
typedef struct {
    char text[TENSOR_NAME_BYTES];
} Spelled;

// `layer` may be NO_LAYER. `expert` stands for '@'.
Spelled tensor_spell(const Convention *convention, Text spelling, int layer, int expert);
// The tensor of that name, with `start` before it and `ending` after it. NULL if there is none.
const Tensor *tensor_find(const Checkpoint *checkpoint, const Convention *convention,
                          const char *start, const Spelled *name, const char *ending);
// Whether its format is known and its shape right. Otherwise it fills `error`.
bool tensor_check(const Tensor *tensor, size_t row_count, size_t width, Error *error);
