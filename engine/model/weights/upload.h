// Moves a program's weights from the checkpoint to a device.
#pragma once

#include "base/meter.h"
#include "engine/model/weights/digest.h"
#include "engine/model/weights/sources.h"
#include "kernels/device.h"

// Reads, converts and uploads all of them. The device is prepared for their program. `digests`
// has a zeroed place for each weight.
bool weights_upload(const WeightList *list, const Checkpoint *checkpoint, Device *device,
                    Workers *workers, Meter *meter, WeightDigest *digests, Error *error);
