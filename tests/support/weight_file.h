// Feeds bytes in memory to the readers of weight files.
#pragma once

#include "engine/load/loader.h"

typedef bool WeightFileReader(Loader *loader, const WeightFile *file, Error *error);

// Aborts if `reader` refuses `data` without naming the file, or accepts a tensor that cannot be
// read.
void fuzz_weight_file(WeightFileReader *reader, const uint8_t *data, size_t size);
