// Carries out a placement: measures its shares, and opens their devices. Any thread may call these.
#pragma once

#include "engine/fit/shares.h"
#include "engine/model/model.h"
#include "kernels/device.h"

// Fills each share's footprint, and the capacity's count of state pages. `devices` are the shares'.
bool placement_measure(Placement *placement, const Model *model, const Device *const *devices,
                       Capacity *capacity, Error *error);

// Opens its devices, as one.
Device *placement_open(const Placement *placement, const Model *model, Workers *workers,
                       Error *error);

// What the tower's device has to hold.
Capacity placement_tower_capacity(const Placement *placement, const Tower *tower);
