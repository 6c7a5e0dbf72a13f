// Reads some rows of a weight from its source, and converts them to its format.
#pragma once

#include "engine/model/weights/sources.h"

// Rows of one expert, or one part of a derived matrix, or a whole vector.
typedef struct {
    int weight, first_row, row_count;
} Chunk;

// One thread's memory. Fill the first member, and leave the rest zeroes.
typedef struct {
    const WeightList *list;
    const Checkpoint *checkpoint; // of the chunk at hand
    Buffer stored, floats, encoded;
    Error error;
} Staging;

// The rows last until the next call. NULL after a fault, which is then in the staging's error.
const void *fetch_chunk(const Chunk *chunk, Staging *staging);
void staging_free(Staging *staging);
