// Folders, for any thread.
#pragma once

#include <sys/types.h>

#include "base/error.h"

// Creates each folder of `path` that a slash follows, unless it is there.
bool files_make_parents(const char *path, mode_t mode, Error *error);
