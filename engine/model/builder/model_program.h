// One of a model's programs, with all that the engine needs to know about it. It owns its memory.
#pragma once

#include "engine/drafts/options.h"
#include "engine/model/weights/sources.h"

// The program's second pass.
typedef struct {
    DraftKind kind;
    int32_t vocabulary_size; // of the tokens that it takes and gives
    int logits;
    // Those from here on are its own. So are the few weights that make EAGLE-3's features.
    int first_weight, first_cache_layer;
} DraftPass;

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
    DraftPass draft;
} ModelProgram;

// Points `program` at the buffers, after they have changed.
void model_program_link(ModelProgram *result);
void model_program_free(ModelProgram *program);

// Of its cache layers, those that are not a drafter's or a memory's. The others stay f16.
static inline int model_own_layer_count(const ModelProgram *own) {
    const Program *program = &own->program;
    int count = own->draft.kind ? own->draft.first_cache_layer : program->cache_layer_count;
    while (count && program->groups[program->cache_layers[count - 1].group].memory_size) count--;
    return count;
}
