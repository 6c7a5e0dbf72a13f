// Finds the gaps of an unfinished download: runs of zeros in a file that has its full length.
//
// Models have zeros of their own: biases, padding rows, a new layer's or a LoRA's matrix. Those are
// whole rows, while a download stops at any byte. So a long run of zeros is a gap if it
//
//   - starts or ends in the middle of a row of dense weights,
//   - borders on dense weights, and takes in a norm and two matrices,
//   - borders on dense weights, and is made of whole mebibytes of the file, or
//   - is all of a file's data.
//
// The loader's files own the memory. After the survey, any thread may read.
#pragma once

#include "engine/load/loader.h"

// Notes where the tensors of a finished loader lie, and samples its files for large gaps.
bool gaps_survey(Loader *loader, Error *error);
// As weight_file_read, but fails if a gap starts among these bytes.
bool gaps_read_checked(const WeightFile *file, uint64_t offset, size_t size, void *bytes,
                       Error *error);
