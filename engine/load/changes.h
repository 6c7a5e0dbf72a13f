// Whether a model's files are still those that were opened. A file's *stamp* is cheap to take, and
// changes with each write, but also with `touch`, `chmod` or a new link. The *description* tells
// those apart: it is a hash of all that the files hold beside their weights.
#pragma once

#include <sys/stat.h>

#include "engine/load/loader.h"

uint64_t changes_stamp(const struct stat *status);
// One stamp for the files that describe a folder's model, be they there or not.
uint64_t changes_stamp_side_files(const char *folder);

// These two need the loader's files open. After a failure of the first, no change is accepted.
void changes_note_description(Loader *loader);
// Gives the files their new stamps, if the description is the same.
bool changes_accept_if_described_alike(Loader *loader, Error *error);
