// Fitting a model into memory: the context and the size of the page pool. Arithmetic and a log, for
// any thread.
#pragma once

#include "engine/engine.h"
#include "engine/model/model.h"

// Completes `info`, which has the sizes of the weights and of a page, and fills `capacity`. A model
// that cannot fit is refused with the numbers.
bool fit_choose(const Model *model, const EngineOptions *options, EngineInfo *info,
                Capacity *capacity, Error *error);
