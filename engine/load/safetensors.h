// Reads the headers of safetensors files, and of the folders that hold them, into a loader.
#pragma once

#include "engine/load/loader.h"

#define SAFETENSORS_SINGLE_FILE "model.safetensors"
#define SAFETENSORS_INDEX_FILE "model.safetensors.index.json"

bool safetensors_read(Loader *loader, const WeightFile *file, Error *error);
// Appends to `names`, as `const char *` in `arena`, each file that a folder's index refers to,
// once. All of them lie inside the folder.
bool safetensors_list_shards(const char *folder, Arena *arena, Buffer *names, Error *error);
// Reads the file `name` in `folder`.
bool safetensors_load(Loader *loader, const char *folder, const char *name, Error *error);
// Reads each file that the folder's index refers to.
bool safetensors_load_shards(Loader *loader, const char *folder, Error *error);
