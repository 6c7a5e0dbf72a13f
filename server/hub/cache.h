// The Hugging Face cache, laid out and locked as huggingface_hub does it:
//
//   models--OWNER--REPO/blobs/HASH              a file's bytes; HASH.incomplete until verified
//   models--OWNER--REPO/snapshots/COMMIT/NAME   a relative link to its blob
//   models--OWNER--REPO/refs/main               the commit that was fetched last
//   models--OWNER--REPO/.no_exist/COMMIT/NAME   empty: the hub has no such file
//   .locks/models--OWNER--REPO/HASH.lock        held while that blob is written
#pragma once

#include "server/hub/repository.h"

typedef struct {
    Text commit;
    double changed_seconds;
} HubSnapshot;

// The commit that was fetched last, or an empty text.
Text hub_cache_main_commit(HubRepository *repository);
// Appends to `snapshots` all that the cache has, the last changed first.
void hub_cache_list_snapshots(HubRepository *repository, Buffer *snapshots);
// Sets the repository's commit, and lists the files that the cache has of it.
bool hub_cache_list(HubRepository *repository, Text commit, Error *error);
// Whether the bytes of `file` are in the cache, under this commit or another.
bool hub_cache_has(HubRepository *repository, const HubFile *file);
// Fails if the disk has no room for what the cache lacks of `file`.
bool hub_cache_check_room(HubRepository *repository, const HubFile *file, Error *error);
// Makes `file` appear in the snapshot, downloading it if it must.
bool hub_cache_provide(HubRepository *repository, const HubFile *file, Error *error);
// Whether the hub is known to have no file `name` at the repository's commit.
bool hub_cache_is_absent(HubRepository *repository, const char *name);
// Notes that. If it cannot, the hub is only asked again.
void hub_cache_note_absent(HubRepository *repository, const char *name);
// Records the repository's commit as the one to use from now on.
bool hub_cache_publish(HubRepository *repository, Error *error);
