// What Gemma 4 takes from Gemma 3.
#pragma once

#include "engine/model/families/family.h"

enum { GEMMA_PERIOD = 6, GEMMA_ROPE_BASE = 1000000 };

extern const Convention GEMMA_FOLDER;
