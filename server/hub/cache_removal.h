// Takes one model out of the Hugging Face cache, and leaves the cache whole for other programs.
//
// Only links and blobs that record.h knows are deleted, and a blob only once no link leads to it. A
// ref goes with its snapshot, and the repository's folder with the last of those. For any thread.
#pragma once

#include "server/hub/repository.h"

// Removes what the repository's revision and `quant` would load, and its copies under older
// commits. If there is no such model and no `quant`, it removes what an unfinished download left.
// ERROR_NOT_FOUND if there is nothing; ERROR_UNSUPPORTED if another program downloaded it.
bool cache_removal_run(HubRepository *repository, const char *quant, Error *error);
