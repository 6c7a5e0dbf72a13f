// Draws a token by top-k, top-p and min-p, without sorting. Pure functions on the caller's memory.
#pragma once

#include <stddef.h>

#include "kernels/ops/sampling.h"

size_t draw_scratch_bytes(int count);
// `weights` are those of the logits at the temperature, the likeliest's being 1. `random` is in
// [0, 1).
int32_t draw_token(const float *logits, const float *weights, int count, const Sampling *sampling,
                   double random, void *scratch);
