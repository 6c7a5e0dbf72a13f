// Plans a model: builds its programs and fits them to the devices. What nobody has asked for, such
// as a tower or a drafter, is left out if it would cost the model too much. Any thread may call it.
#pragma once

#include "engine/fit/fit.h"

// All of it is the caller's.
typedef struct {
    const Checkpoint *checkpoint;
    Workers *workers;
    // What it fills. The first two start as zeroes.
    Model *model;
    EngineInfo *info;
    Capacity *capacity;
    bool is_quiet; // it plans again what it has warned of already
} Planner;

// Free the model even if this fails.
bool planner_plan(Planner planner, const EngineOptions *given, Error *error);
