// The hub's HTTP interface, through libcurl. Requests that fail in passing are tried again.
#pragma once

#include "server/hub/repository.h"

// Sets the repository's commit to the head of its main branch, and lists that commit's files.
bool hub_remote_list(HubRepository *repository, Error *error);
// Adds the rest of `file` to `descriptor`, which is open for appending and holds its start.
bool hub_remote_download(HubRepository *repository, const HubFile *file, int descriptor,
                         Error *error);
