// The revisions that name a commit in the Hugging Face cache. Any thread may call these.
//
// A branch or a tag is the file refs/REVISION in the repository's folder, and holds its commit.
// huggingface_hub keeps no such file for a commit that was asked for by its hash, so pagoda does.
#pragma once

#include "base/arena.h"
#include "base/buffer.h"

#define HUB_REFS_OF_COMMITS ".pagoda/commits"
enum { HUB_MAX_REF_BYTES = 256 };

// Appends their names as `const char *`, which live in `arena`.
void hub_refs_list(const char *folder, Text commit, Arena *arena, Buffer *revisions);
// For a path in a snapshot: a revision that names it, or NULL if main does, or none.
const char *hub_refs_find_other(const char *path, Arena *arena);
