// Cuts a program into stages, each on one device. A pure function, for any thread.
//
// Each device gets a program of its own, its share, with its stages one after another. Weights,
// activations and cache layers keep their numbers there, and those that it does not use are empty.
// So a page is the same page on every device, and each holds its own layers of it.
//
// A drafter's features have to outlast their batch, which may be longer than a device has room for.
// So they wait on the host, in the stash: an OP_SEND follows the op that writes them, and an
// OP_RECEIVE takes the place of OP_RECALL. Both have `hand_over.stash`.
#pragma once

#include "base/arena.h"
#include "kernels/device.h"

typedef struct {
    int device;
    // In its share. It starts with its OP_RECEIVEs, and ends with its OP_SENDs to other stages.
    int first_op, end_op;
    bool is_new; // it is its device's first of the pass
} Stage;

// The stages of one pass of the program.
typedef struct {
    Stage *stages;
    int stage_count;
    bool is_chain; // no device has two, so each can work on another chunk at the same time
} CutPass;

typedef struct {
    Program shares[MAX_SHARES];
    Op *ops[MAX_SHARES];          // those of the shares
    uint8_t *sources[MAX_SHARES]; // for each OP_RECEIVE among them, the device that sends it
    Stage *stages;
    int stage_count;
    CutPass passes[2]; // the model's, and the drafter's
    int features;      // the activation that OP_RECALL reads, or 0
} Cut;

// `op_devices` has each op's device, and each device has an op of the first pass. Ops that use one
// cache layer, or one layer of the recurrence, are on one device. The cut lives in `arena`, also if
// it fails.
bool cut_program(Cut *cut, const Program *program, const uint8_t *op_devices, int device_count,
                 Arena *arena, Error *error);

// What each device has to hold, if the longest batch goes through in so many chunks.
Capacity cut_capacity(const Capacity *whole, int chunk_count);
