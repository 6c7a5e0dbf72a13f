// Moves a program's weights from the checkpoint to a device.
#pragma once

#include "base/meter.h"
#include "engine/model/weights/sources.h"
#include "kernels/device.h"

// Stands for every weight byte.
typedef struct {
    uint64_t bits[2];
} WeightsDigest;

// Reads, converts and uploads all of them. The device is prepared for their program.
bool weights_upload(const WeightList *list, const Checkpoint *checkpoint, Device *device,
                    Workers *workers, Meter *meter, WeightsDigest *digest, Error *error);
