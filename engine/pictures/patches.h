// What a tower takes for each patch of a view: its pixels, and its learned position. Both are made
// on the host. Any one thread at a time.
#pragma once

#include "engine/model/towers/tower.h"
#include "kernels/ops/batch.h"

// A view's patches, in the order of the tower's rows.
typedef struct {
    const Tower *tower;
    const float *positions; // as patches_read_positions gives them
    const uint8_t *pixels;
    Size size;          // in pixels
    PictureRange range; // of all patches
} Patches;

Patches patches_of(const Tower *tower, const float *positions, const uint8_t *pixels, Size size);

size_t patches_position_bytes(const Tower *tower);
// The grid's rows, or those of the columns and then those of the rows. The checkpoint must be open.
bool patches_read_positions(const Tower *tower, float *positions, Error *error);

void patches_fill_pixels(const Patches *patches, int patch, float *values);
void patches_fill_position(const Patches *patches, int patch, float *values);
