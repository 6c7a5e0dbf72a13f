// A model's sizes and constants, read from its files and checked.
#pragma once

#include "engine/model/architecture.h"

// No dimension of a model may be larger, which keeps every product of two within 64 bits.
enum { MAX_DIMENSION = 1 << 24 };

enum { MAX_LAYERS = 1024 };

typedef enum { LAYER_FULL, LAYER_WINDOWED, LAYER_KIND_COUNT } LayerKind;

typedef struct {
    int count;       // of rotated pairs in a head; 0 with learned positions
    float magnitude; // what they are multiplied by; 0 stands for 1
    float frequencies[MAX_HEAD_SIZE / 2];
} Rotation;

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
    Rotation rotations[LAYER_KIND_COUNT]; // if the second is empty, all layers have the first
    float attention_scale;
    int window;
    uint8_t kinds[MAX_LAYERS]; // each a LayerKind
} ModelConfig;

// `context_size` is the longest sequence that is asked for, or 0 for the model's own.
bool config_read(const Checkpoint *checkpoint, int context_size, ModelConfig *config, Error *error);
