// Reads the rows of a tensor whose scales are stored apart from it. Any thread may call this.
#pragma once

#include "engine/load/loader.h"

// As checkpoint_read, for rows that the tensor has.
bool scaled_read(const WeightFile *files, const Tensor *tensor, size_t first_row, size_t row_count,
                 void *rows, Error *error);
// Puts the nibbles of whole blocks of MXFP4 in GGUF's order, from a folder's.
void scaled_reorder_mxfp4(uint8_t *blocks, size_t size);
