// The hub's HTTP interface: a repository's list of files, and their bytes.
#pragma once

#include "server/hub/repository.h"

// Sets the repository's commit to the one that its revision names, and lists that commit's files.
bool hub_remote_list(HubRepository *repository, Error *error);
// Lists the hub's files of the repository's commit, in place of those that are listed.
bool hub_remote_list_commit(HubRepository *repository, Error *error);
// Adds the rest of `file` to `descriptor`, which is open for appending and holds its start.
bool hub_remote_download(HubRepository *repository, const HubFile *file, int descriptor,
                         Error *error);
// Appends the bytes of `file` from `start` up to `end`, which no checksum vouches for.
bool hub_remote_read(HubRepository *repository, const HubFile *file, uint64_t start, uint64_t end,
                     Buffer *bytes, Error *error);
