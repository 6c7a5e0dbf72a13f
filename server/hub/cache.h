// The Hugging Face cache, laid out and locked as huggingface_hub does it:
//
//   models--OWNER--REPO/blobs/HASH              a file's bytes; HASH.incomplete until verified
//   models--OWNER--REPO/snapshots/COMMIT/NAME   a relative link to its blob
//   models--OWNER--REPO/refs/main               the commit that was fetched last
//   .locks/models--OWNER--REPO/HASH.lock        held while that blob is written
#pragma once

#include "server/hub/repository.h"

// Sets the repository's commit to the cached one, and lists the files that the cache has of it.
bool hub_cache_list(HubRepository *repository, Error *error);
// Makes `file` appear in the snapshot, downloading it if it must.
bool hub_cache_provide(HubRepository *repository, const HubFile *file, Error *error);
// Records the repository's commit as the one to use from now on.
bool hub_cache_publish(HubRepository *repository, Error *error);
