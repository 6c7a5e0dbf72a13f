// Finds the models in a folder: loose files, a folder for each model, LM Studio's
// PUBLISHER/REPO/FILE.gguf, and the Hugging Face cache. Any thread may call it.
#pragma once

#include "base/arena.h"
#include "base/buffer.h"

enum {
    MODEL_FOLDER_MAX_DEPTH = 4,       // as in models/PUBLISHER/REPO/Q8_0/FILE.gguf
    MODEL_FOLDER_MAX_FOLDERS = 10000, // that it looks into, beyond those at the top
};

typedef struct {
    const char *name, *path;
    const char *projector; // or NULL; if `path` is a folder, ask model_folder_find_projector
    bool is_nested;        // it is neither a file at the top, nor the only model of a folder there
} FoundModel;

// Appends a FoundModel for each, in the order of their paths. Their texts are in `arena`.
bool model_folder_scan(const char *folder, Arena *arena, Buffer *found, Error *error);
// If `path` is a folder whose model is one GGUF model, sets `*projector` to that one's. Otherwise,
// or if it has none, to NULL.
bool model_folder_find_projector(const char *path, Arena *arena, const char **projector,
                                 Error *error);
