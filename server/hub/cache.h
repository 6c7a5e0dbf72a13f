// The Hugging Face cache, laid out and locked as huggingface_hub does it:
//
//   models--OWNER--REPO/blobs/HASH              a file's bytes; HASH.incomplete until verified
//   models--OWNER--REPO/snapshots/COMMIT/NAME   a relative link to its blob
//   models--OWNER--REPO/refs/REVISION           the commit that was fetched last for it
//   models--OWNER--REPO/.no_exist/COMMIT/NAME   empty: the hub has no such file
//   .locks/models--OWNER--REPO/HASH.lock        held while that blob is written
//
// The blobs of a store in Ollama's layout are provided in the same way, as blobs/sha256-HASH.
#pragma once

#include "server/hub/repository.h"

typedef struct {
    Text commit;
    double changed_seconds;
} HubSnapshot;

// The commit that was fetched last for the repository's revision, or an empty text.
Text hub_cache_current_commit(HubRepository *repository);
// Appends to `snapshots` those that may stand in for that commit, the last changed first. Only main
// has any: all that no other revision names.
void hub_cache_list_snapshots(HubRepository *repository, Buffer *snapshots);
// The file that holds the commit of the repository's revision. NULL if memory runs out.
char *hub_cache_ref_path(HubRepository *repository);
// Whether a revision other than the repository's names `commit`.
bool hub_cache_is_shared(HubRepository *repository, Text commit);
// Sets the repository's commit, and lists the files that the cache has of it.
bool hub_cache_list(HubRepository *repository, Text commit, Error *error);
// Whether the bytes of `file` are in the cache, under this commit or another.
bool hub_cache_has(HubRepository *repository, const HubFile *file);
// Fails if the disk has no room for what the cache lacks of `file`.
bool hub_cache_check_room(HubRepository *repository, const HubFile *file, Error *error);
// Makes `file` appear in the snapshot, downloading it if it must.
bool hub_cache_provide(HubRepository *repository, const HubFile *file, Error *error);
// Takes the blob from `source`, a file elsewhere, if that has the right bytes.
bool hub_cache_adopt(HubRepository *repository, const HubFile *file, const char *source,
                     Error *error);
// Waits for the lock called `key`, and returns the descriptor that holds it, or -1. `purpose` is
// for the log; without one it does not wait.
int hub_cache_lock(HubRepository *repository, const char *key, const char *purpose, Error *error);
// Writes a short file in one step, by way of the file `partial`.
bool hub_cache_replace(const char *path, const char *partial, Text content, Error *error);
// Whether the hub is known to have no file `name` at the repository's commit.
bool hub_cache_is_absent(HubRepository *repository, const char *name);
// Notes that. If it cannot, the hub is only asked again.
void hub_cache_note_absent(HubRepository *repository, const char *name);
// Records the repository's commit as the one to use from now on.
bool hub_cache_publish(HubRepository *repository, Error *error);
