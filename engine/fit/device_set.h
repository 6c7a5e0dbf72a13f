// Opens the devices that a model's options name, for as long as it takes to fit the model to them.
// Any thread may call it.
#pragma once

#include "engine/fit/plan.h"
#include "engine/model/model.h"
#include "kernels/device.h"

// As fit_choose. Further cards are opened only if the first does not hold all, since that takes
// time and some of their memory. `name` is the model's, for the log, or NULL for none. It fails for
// a model with FP8 weights if some of it would be on a device without kernels for them.
bool device_set_fit(const Model *model, const char *name, const EngineOptions *options,
                    Workers *workers, EngineInfo *info, Capacity *capacity, Error *error);
