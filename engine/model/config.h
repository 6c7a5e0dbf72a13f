// A model's sizes and constants, read from its files and checked.
#pragma once

#include "engine/model/architecture.h"

// No dimension of a model may be larger, which keeps every product of two within 64 bits.
enum { MAX_DIMENSION = 1 << 24 };

typedef struct {
    const Architecture *architecture;
    const Names *names;
    int layer_count, width, hidden_width;
    int head_count, kv_head_count, head_size;
    int context_size;
    float norm_epsilon;
    Function function;
    bool tied; // the output matrix is the embedding
    Pairing pairing;
    int frequency_count; // of rotated pairs in a head; 0 with learned positions
    float frequencies[MAX_HEAD_SIZE / 2];
} ModelConfig;

bool config_read(const Checkpoint *checkpoint, ModelConfig *config, Error *error);
