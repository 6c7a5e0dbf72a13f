// A model's sizes and constants, read from its files and checked.
#pragma once

#include "engine/model/architecture.h"

// No dimension of a model may be larger, which keeps every product of two within 64 bits.
enum { MAX_DIMENSION = 1 << 24 };

enum { MAX_LAYERS = 1024 };

typedef enum { LAYER_FULL, LAYER_WINDOWED, LAYER_RECURRENT, LAYER_KIND_COUNT } LayerKind;

typedef struct {
    int count;       // of rotated pairs in a head; 0 with learned positions
    float magnitude; // what they are multiplied by; 0 stands for 1
    float frequencies[MAX_HEAD_SIZE / 2];
    // LongRoPE: a sequence of more tokens than this takes the second table at all of its positions.
    // 0 if there is only one table.
    int short_context;
    float long_frequencies[MAX_HEAD_SIZE / 2];
} Rotation;

// Of the layers of one kind.
typedef struct {
    int kv_count, size;
} Heads;

typedef struct {
    int count, chosen_count; // 0 without experts
    int width;               // hidden
    bool among_chosen;
} Mixture;

typedef struct {
    const Architecture *architecture;
    const Names *names;
    int defaults[KEY_COUNT]; // for the keys that its files leave out, or 0
    int layer_count, width, hidden_width;
    // The layers after these attend to the keys and values of the last earlier one of their kind.
    int storing_layer_count;
    int sharing_hidden_width; // of those later layers
    int extra_width;          // of each layer's part of the second embedding; 0 without one
    int head_count;
    Heads heads[LAYER_KIND_COUNT];
    bool values_may_be_keys; // in full layers that have no matrix for them
    Mixture mixture;
    Recurrence recurrence;
    int context_size;
    int first_position; // the row of the learned positions that a text starts with
    float norm_epsilon;
    Function function;
    float gate_limit; // of FUNCTION_CLAMPED_GATE
    float logit_cap;  // 0 for none
    bool tied;        // the output matrix is the embedding
    bool may_tie;     // it is if there is no other
    Pairing pairing;
    Rotation rotations[LAYER_KIND_COUNT]; // if the second is empty, all layers have the first
    float attention_scale;
    int window;
    uint8_t kinds[MAX_LAYERS]; // each a LayerKind
} ModelConfig;

// `context_size` is the longest sequence that is asked for, or 0 for the model's own.
bool config_read(const Checkpoint *checkpoint, int context_size, ModelConfig *config, Error *error);
