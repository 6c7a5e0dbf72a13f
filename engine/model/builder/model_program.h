// One of a model's programs, with all that the engine needs to know about it. It owns its memory.
#pragma once

#include "engine/model/weights/sources.h"

typedef struct {
    Program program;
    WeightList weights;
    Buffer ops, activations, cache_layers; // behind `program`
    // An int for each op: its layer. The embedding counts as layer 0, and the head as one more
    // layer.
    Buffer op_layers;
    // The last layer that a stage may start with, apart from the head. Later layers share keys and
    // values with this one or with each other, so they have to be on its device.
    int last_free_layer;
    int32_t vocabulary_size;
    // The activations that can be read after a batch, or 0. With logits, the program also samples.
    int logits, readout;
    bool takes_pictures;
    bool tells_parts_apart; // it embeds which text of a pair each token is in
} ModelProgram;

void model_program_free(ModelProgram *program);
