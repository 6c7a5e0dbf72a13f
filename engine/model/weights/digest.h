// What stands for a weight's bytes in the names of pages. Pure functions, for any thread.
//
// It is a sum over bands of UPLOAD_ROW_MULTIPLE rows, each hashed with its place. So workers may
// take the rows in any order, and in chunks of any size.
#pragma once

#include "kernels/ops/program.h"

// Start from zeroes.
typedef struct {
    uint64_t bits[2];
} WeightDigest;

// Of some rows, given as a device's `upload` takes them.
WeightDigest digest_of_rows(const Weight *weight, int first_row, int row_count, const void *rows);

static inline void digest_add(WeightDigest *sum, WeightDigest part) {
    sum->bits[0] += part.bits[0];
    sum->bits[1] += part.bits[1];
}
