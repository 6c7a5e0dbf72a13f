// Changes pagoda's own store of Ollama's models, which config/ollama_store.h reads.
//
// A pull first puts its manifest in incomplete/manifests/, so that its blobs count as used, and
// moves it to manifests/ when they are all there. A blob that no manifest in either place lists is
// deleted. A lock makes each of these steps whole, so any threads and processes may call them.
#pragma once

#include "config/ollama_store.h"
#include "server/hub/repository.h"

// Sets up `store` for the blobs of `name`, which gets the store's spelling if it is known there.
// Close it with hub_repository_close, also if this fails.
bool own_store_open(HubRepository *store, const Settings *settings, const char *endpoint,
                    OllamaName *name, Error *error);
bool own_store_begin(HubRepository *store, const OllamaName *name, Text manifest, Error *error);
// Fails if a blob of `parsed`, which is what `manifest` says, has been removed meanwhile.
bool own_store_finish(HubRepository *store, const OllamaName *name, Text manifest,
                      const OllamaManifest *parsed, Error *error);
// Forgets a pull that is not to be resumed.
void own_store_abandon(HubRepository *store, const OllamaName *name);
// Also what an unfinished pull left. ERROR_NOT_FOUND if the store has nothing of that name.
bool own_store_remove(HubRepository *store, const OllamaName *name, Error *error);
