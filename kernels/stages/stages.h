// Several devices as one. Each runs some stages of the program and keeps their layers of every
// page, so nothing above this knows of them.
//
// The samples are filled when `submit` returns. It has no footprint and nothing to measure: ask the
// devices for those of their shares. `submit` takes a profile for each device.
#pragma once

#include "kernels/device.h"

// Takes the devices over, also if it fails. `op_devices` is as cut_program takes it, for the
// program that will be prepared. With a `chunk_count` above 1, each device must have one stage
// of the first pass, and a long batch goes through them in up to so many chunks.
Device *stages_open(Device *const *devices, int count, const uint8_t *op_devices, int op_count,
                    int chunk_count, Error *error);
