// Cuts a program into stages, each on one device. A pure function, for any thread.
//
// Each device gets a program of its own, its share, with its stages one after another. Weights,
// activations and cache layers keep their numbers there, and those that it does not use are empty.
// So a page is the same page on every device, and each holds its own layers of it.
#pragma once

#include "base/arena.h"
#include "kernels/device.h"

typedef struct {
    int device;
    int first_op,
        end_op; // in its share; it starts with its OP_RECEIVEs, and ends with its OP_SENDs
} Stage;

typedef struct {
    Program shares[MAX_SHARES];
    Op *ops[MAX_SHARES];          // those of the shares
    uint8_t *sources[MAX_SHARES]; // for each OP_RECEIVE among them, the device that sends it
    Stage *stages;
    int stage_count;
} Cut;

// `op_devices` has each op's device, and each device has an op. Ops that use one cache layer, or
// one layer of the recurrence, are on one device. The cut lives in `arena`, also if it fails.
bool cut_program(Cut *cut, const Program *program, const uint8_t *op_devices, int device_count,
                 Arena *arena, Error *error);

// What each device has to hold, if the longest batch goes through in so many chunks.
Capacity cut_capacity(const Capacity *whole, int chunk_count);
