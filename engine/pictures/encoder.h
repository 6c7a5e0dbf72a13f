// The encoder runs a tower on a device of its own, one view at a time.
//
// One thread at a time, except that encoder_load may be called beside the others once it has
// succeeded.
#pragma once

#include "base/workers.h"
#include "engine/kv/names.h"
#include "engine/pictures/patches.h"
#include "engine/pieces/pieces.h"

// Set the first five, and zero the rest.
typedef struct {
    const Tower *tower;
    Checkpoint *checkpoint; // the tower's, which rests except during a load
    const char *device_name;
    Capacity capacity;
    Workers *workers;

    // What decides the features' bits, besides the pixels. It is known from the first load on.
    PageName root;
    bool has_root;

    Device *device; // NULL without weights
    bool is_suspended;
    Arena arena;
    float *positions;
    int32_t *tokens, *pages; // which a run has to have
    Sample *samples;         // likewise

    Patches patches; // of the last view
    Pieces pieces;
} Encoder;

// Reads the weights, unless the device has them. Other ones than the first time are
// ERROR_UNAVAILABLE.
bool encoder_load(Encoder *encoder, Error *error);
// These two drop the view. The first keeps the weights in host memory if it can.
void encoder_suspend(Encoder *encoder);
void encoder_unload(Encoder *encoder);

// Starts `pieces` on a view. `pixels` and `features` have to stay until those are done or dropped.
bool encoder_start(Encoder *encoder, const uint8_t *pixels, Size size, float *features,
                   Error *error);
