// Downloads models from the Hugging Face hub into its standard cache, which other programs share.
//
// A call blocks until it is done, and reports progress on standard error. Any number of threads and
// processes may fetch at once, after curl_global_init.
#pragma once

#include "base/buffer.h"
#include "base/meter.h"
#include "config/settings.h"

// Paths for checkpoint_open. The `data` of one that did not come from the hub is NULL.
typedef struct {
    Buffer path, projector, drafter;
} HubModel;

typedef enum {
    HUB_CACHE_ONLY,
    HUB_AS_NEEDED, // the hub is asked only for what the cache lacks
    HUB_PULL,      // the hub's newest commit is fetched
} HubAccess;

// Fetches `reference`, which is OWNER/REPO[:QUANT], and appends a path for checkpoint_open. Without
// `refresh`, a complete copy in the cache is used and the network is not touched; one from an older
// commit is used if the download fails. `meter`, which may be NULL, follows each file in turn.
// A model that could not be loaded, even with the `overrides` of --override-kv, is refused first.
bool hub_fetch(const char *reference, const char *overrides, bool refresh, Meter *meter,
               Buffer *path, Error *error);
// The same for all that the settings name on the hub, if anything: the model with the companions
// that they want, and its drafter. If a complete copy lacks companions, the hub is asked for them
// until it has answered once; the copy serves all the same.
bool hub_fetch_model(const Settings *settings, HubAccess access, Meter *meter, HubModel *model,
                     Error *error);
void hub_model_free(HubModel *model);
