// Folders, and files in the user's cache, for any thread.
#pragma once

#include <sys/types.h>

#include "base/buffer.h"

// Creates each folder of `path` that a slash follows, unless it is there.
bool files_make_parents(const char *path, mode_t mode, Error *error);
// Writes a file that only its owner may read. It takes the place of an older one in a single step.
bool files_replace(const char *path, Text contents, Error *error);

// A cache file is in $XDG_CACHE_HOME/pagoda, or else ~/.cache/pagoda. It ends with a hash of its
// contents, and takes the place of an older one in a single step.
bool files_write_cache(const char *name, const void *contents, size_t size_bytes, Error *error);
// Fills an empty buffer. False if the file is missing, damaged or too large.
bool files_read_cache(const char *name, size_t limit_bytes, Buffer *contents);
