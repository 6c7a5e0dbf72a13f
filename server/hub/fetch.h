// What is asked of either source of models, and what it gives. One thread at a time.
#pragma once

#include "base/buffer.h"
#include "config/model_reference.h"
#include "config/settings.h"
#include "server/hub/watcher.h"

typedef enum {
    HUB_CACHE_ONLY,
    HUB_AS_NEEDED, // the hub is asked only for what the cache lacks
    HUB_PULL,      // the hub's newest commit is fetched
} HubAccess;

typedef struct {
    const Settings *settings;
    HubAccess access;
    HubWatcher watcher;
    bool takes_companions;
    bool prefers_ollama; // for a name that fits both sources
    bool is_unknown;     // set by a source that has answered that it has no such model
} HubFetch;

// Paths for checkpoint_open. The `data` of one that did not come from a hub is NULL.
typedef struct {
    Buffer path, projector, drafter;
    bool is_ollama;
} HubModel;
