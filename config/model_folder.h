// Finds the models in a folder: loose files, a folder for each model, LM Studio's
// PUBLISHER/REPO/FILE.gguf, and the Hugging Face cache. Any thread may call it.
#pragma once

#include "base/arena.h"
#include "config/companions.h"
#include "config/ollama_store.h"

enum {
    MODEL_FOLDER_MAX_DEPTH = 4,       // as in models/PUBLISHER/REPO/Q8_0/FILE.gguf
    MODEL_FOLDER_MAX_FOLDERS = 10000, // that it looks into, beyond those at the top
};

// Where a model's files are.
typedef enum {
    ORIGIN_PATH,          // at a path that the user gave
    ORIGIN_FOLDER,        // in the models folder
    ORIGIN_HUB,           // in the Hugging Face cache, or still on a hub
    ORIGIN_LLAMA_CACHE,   // in the cache of older versions of llama.cpp
    ORIGIN_OLLAMA,        // in Ollama's store
    ORIGIN_OLLAMA_PULLED, // in pagoda's own store of that layout
} ModelOrigin;

typedef struct {
    const char *name, *path;
    Companions companions; // if `path` is a folder, ask model_folder_find_companions
    bool is_nested;        // it is neither a file at the top, nor the only model of a folder there
    ModelOrigin origin;
    const OllamaModel *ollama; // or NULL
    const char *warning;       // if this is set, it is no model, and says what was left out
} FoundModel;

// A NULL `warning` means that memory has run out.
void found_add_warning(Buffer *found, const char *warning);

// Appends a FoundModel for each, in the order of their paths. Their texts are in `arena`.
bool model_folder_scan(const char *folder, Arena *arena, Buffer *found, Error *error);
// The same for one commit of a repository in the Hugging Face cache.
bool model_folder_scan_snapshot(const char *snapshot, const char *repository, Arena *arena,
                                Buffer *found, Error *error);
// Of a model's weight files: their size, and the Unix time of the last change. 0 if there are none.
void model_folder_measure(const char *path, uint64_t *size_bytes, int64_t *modified);
// By its config.json.
bool model_folder_is_whisper(const char *folder);
// Whether the model in the file or the folder turns speech into text. It reads a few kilobytes.
bool model_folder_hears(const char *path);
// Those of the model in the folder `path`. It has none if it is a file, or holds several models.
bool model_folder_find_companions(const char *path, Arena *arena, Companions *companions,
                                  Error *error);
