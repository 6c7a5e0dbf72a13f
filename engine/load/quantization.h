// A folder's quantization_config, which says how tensors pair up with their scales.
#pragma once

#include "engine/load/loader.h"

// Makes one tensor of each such pair in a finished loader, or refuses the method by name.
bool quantization_apply(Loader *loader, Error *error);
