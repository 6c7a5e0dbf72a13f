// Fitting a model into memory: the context and the size of the page pool. Arithmetic and a log, for
// any thread.
#pragma once

#include "engine/engine.h"
#include "engine/model/model.h"

// Whether the model can have a context of `wanted` tokens.
bool fit_check_context(const ModelConfig *config, int wanted, Error *error);
// Fills `capacity`, and the sizes in `info`, as small as they may be if the model does not fit.
bool fit_choose(const Model *model, const Device *device, const EngineOptions *options,
                EngineInfo *info, Capacity *capacity, Error *error);
// Refuses a model that does not fit, with the numbers.
bool fit_check(const EngineInfo *info, const EngineOptions *options, Error *error);
