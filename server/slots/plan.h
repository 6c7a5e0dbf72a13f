// A model's plan, for people and for programs: where its parts are, and the memory that they take.
// Any thread may call these.
#pragma once

#include "base/json.h"
#include "engine/engine.h"

void plan_write(const char *name, const EngineInfo *info, Buffer *out);
void plan_describe(const EngineInfo *info, cJSON *plan);
