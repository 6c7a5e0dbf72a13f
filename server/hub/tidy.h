// Deleting files without leaving empty folders behind. For any thread.
#pragma once

#include "base/error.h"

// Deletes `path`, and the folders between it and `root` that this leaves empty. ERROR_NOT_FOUND if
// it is not there.
bool tidy_delete(const char *root, const char *path, Error *error);
// Deletes a folder with all that is in it, as far as it can. No link is followed.
void tidy_delete_tree(const char *path);
