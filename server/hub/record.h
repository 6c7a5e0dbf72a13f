// Which blobs and links in the Hugging Face cache pagoda made, and may therefore delete.
//
// For the file models--OWNER--REPO/PATH, the record is the empty file
// models--OWNER--REPO/.pagoda/PATH, where huggingface_hub does not look. It counts only if it is no
// older than its file: another program may have deleted that and fetched it again. For any thread.
#pragma once

#include "server/hub/repository.h"

#define HUB_RECORD_FOLDER ".pagoda"

// Each `path` starts with the repository's folder. pagoda's own store needs no records.
bool hub_record_add(const HubRepository *repository, const char *path, Error *error);
void hub_record_drop(const HubRepository *repository, const char *path);
bool hub_record_has(Text folder, const char *path);
