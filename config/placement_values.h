// The values of the settings that place a model. Each function fills its own part of `asked`, or
// says what it expected. Any thread may call these.
#pragma once

#include "engine/engine.h"

// "20". A negative number, "auto" and "all" set no limit.
bool placement_read_layers(const char *text, PlacementOptions *asked, Error *error);
// "3,1" or "3/1". Parts beyond the most devices that a model can have are dropped.
bool placement_read_split(const char *text, PlacementOptions *asked, Error *error);
// "20G" or "20G,8G".
bool placement_read_limits(const char *text, PlacementOptions *asked, Error *error);
