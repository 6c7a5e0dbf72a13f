// Finds the models in a folder: loose files, a folder for each model, LM Studio's
// PUBLISHER/REPO/FILE.gguf, and the Hugging Face cache. Any thread may call it.
#pragma once

#include "base/arena.h"
#include "config/companions.h"

enum {
    MODEL_FOLDER_MAX_DEPTH = 4,       // as in models/PUBLISHER/REPO/Q8_0/FILE.gguf
    MODEL_FOLDER_MAX_FOLDERS = 10000, // that it looks into, beyond those at the top
};

typedef struct {
    const char *name, *path;
    Companions companions; // if `path` is a folder, ask model_folder_find_companions
    bool is_nested;        // it is neither a file at the top, nor the only model of a folder there
} FoundModel;

// Appends a FoundModel for each, in the order of their paths. Their texts are in `arena`.
bool model_folder_scan(const char *folder, Arena *arena, Buffer *found, Error *error);
// Those of the model in the folder `path`. It has none if it is a file, or holds several models.
bool model_folder_find_companions(const char *path, Arena *arena, Companions *companions,
                                  Error *error);
