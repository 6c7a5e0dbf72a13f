// Ollama's registry as a source: a manifest, and then its blobs, into pagoda's own store. It is
// sent no token. For any thread.
#pragma once

#include "server/hub/fetch.h"

const char *registry_endpoint(const Settings *settings);
// Whether pagoda's store or Ollama's has a manifest of that name.
bool registry_has_copy(const Settings *settings, const ModelReference *reference);
// Unless it is a pull, a copy in either store is used where it is.
bool registry_fetch(HubFetch *fetch, const ModelReference *reference, HubModel *model,
                    Error *error);
