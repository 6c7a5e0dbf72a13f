// Whether a float model has room for a 4-bit copy of itself to draft with. For any thread.
#pragma once

#include "engine/fit/fit.h"

// For a model without a drafter, whose fit is in `info` and `capacity`. It gets the copy, and those
// the new fit, if that is of use and takes little from the model or from others. False only if
// memory runs out.
bool fit_add_copy(Model *model, const EngineOptions *options, Workers *workers, EngineInfo *info,
                  Capacity *capacity, Error *error);
