// Cuts a batch into chunks, which follow each other through a program's stages so that the devices
// work at once. A pure function. Devices are exact, so no cut changes a bit.
#pragma once

#include "kernels/ops/batch.h"

// Fills up to `most` chunks and returns how many. None has more rows than cut_capacity allows for
// batches of `most_rows`. The last has all outputs, in their order. Runs are causal unless
// `most` is 1, and `runs` has room for twice as many as the batch has, and `most` more.
//
// Each run's `recalled_row` tells where its first row has its features: the row that it had in the
// whole batch or, in a draft batch, the one that it recalls.
int chunks_cut(const Batch *batch, int most_rows, int most, Batch *chunks, Run *runs);
