// Cuts a batch into chunks, which follow each other through a program's stages so that the devices
// work at once. A pure function. Devices are exact, so no cut changes a bit.
#pragma once

#include "kernels/ops/batch.h"

// Fills up to `most` chunks and returns how many. None has more rows than cut_capacity allows for
// batches of `most_rows`. The last has all outputs, in their order. Runs are causal, and
// `runs` has room for twice as many as the batch has, and `most` more.
int chunks_cut(const Batch *batch, int most_rows, int most, Batch *chunks, Run *runs);
