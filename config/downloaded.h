// The models that have been downloaded, by pagoda or by another program: those in the Hugging Face
// cache, in llama.cpp's, in pagoda's store of Ollama's layout and in Ollama's own.
//
// Nothing here writes, or uses the network. Texts are in the caller's arena. Any thread may call
// it.
#pragma once

#include "config/model_folder.h"
#include "config/model_reference.h"

// Appends a FoundModel for each. Of two with one name, the first is meant. Those of the caches that
// pagoda plainly cannot serve are left out. `ollama_dir` may be NULL.
bool downloads_list(const char *ollama_dir, Arena *arena, Buffer *found, Error *error);
// The same for one store of Ollama's layout, if `store` is one.
bool downloads_list_store(const char *store, ModelOrigin origin, Arena *arena, Buffer *found,
                          Error *error);
// The one that `typed` stands for, as model_reference.h reads it; or else ERROR_NOT_FOUND.
bool downloads_find(const char *typed, const char *ollama_dir, Arena *arena, FoundModel *model,
                    Error *error);

// How well a reference to the hub fits the model at `path`, whose `name` is REPOSITORY[:TAG]. The
// highest number wins, and 0 means not at all.
int download_fit(const ModelReference *reference, const char *name, const char *path);
