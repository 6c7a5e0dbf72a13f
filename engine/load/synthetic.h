// A made-up checkpoint of any shape, for benchmarks and tests. It looks like a GGUF file but
// stores nothing: each read makes seeded random blocks, the same for a row however reads are cut.
// Matrices have a mean near 0 and a deviation near 1/sqrt(their width); norms are near 1.
//
// Close it with checkpoint_close. Any number of threads may read at once.
#pragma once

#include "engine/load/checkpoint.h"

typedef struct {
    int layer_count, width, hidden_width;
    int head_count, kv_head_count, head_size;
    int vocabulary_size, context_size;
    bool tied; // the embedding is the output matrix too
    // With neither of these it is a Llama, with experts a Qwen3-MoE, and with the rest a Qwen3.5.
    int expert_count, chosen_count;
    int delta_key_head_count, delta_value_head_count, delta_head_size;
} Shape;

// "1B" (Llama 3.2), "8B" (Llama 3.1), "30B-A3B" (Qwen3) or "4B-hybrid" (Qwen3.5), in any letter
// case. NULL for any other name.
const Shape *synthetic_shape(const char *name, Error *error);

// `format` names the Format of every matrix, or one of the mixes Q4_K_M and Q5_K_M, in any letter
// case. NULL is Q4_K_M. The shape's numbers must be positive.
Checkpoint *synthetic_open(const Shape *shape, const char *format, Error *error);
