// Downloads models from the Hugging Face hub into its standard cache, which other programs share.
//
// A call blocks until it is done, and reports progress on standard error. Any number of threads and
// processes may fetch at once, after curl_global_init.
#pragma once

#include "base/buffer.h"
#include "base/meter.h"
#include "config/settings.h"

typedef struct {
    Buffer path;      // for checkpoint_open
    Buffer projector; // its `data` is NULL if there is none
} HubModel;

// Fetches `reference`, which is OWNER/REPO[:QUANT], and appends a path for checkpoint_open. Without
// `refresh`, a complete copy in the cache is used and the network is not touched; one from an older
// commit is used if the download fails. `meter`, which may be NULL, follows each file in turn.
// A model that could not be loaded, even with the `overrides` of --override-kv, is refused first.
bool hub_fetch(const char *reference, const char *overrides, bool refresh, Meter *meter,
               Buffer *path, Error *error);
// The same for `hf_repo`, with the files that the model needs for pictures, unless the settings
// have `mmproj` or `no_mmproj`. If a complete copy lacks those, the hub is asked for them until it
// has answered once; the copy serves all the same.
bool hub_fetch_model(const Settings *settings, bool refresh, Meter *meter, HubModel *model,
                     Error *error);
// The same for a model that is in the cache, without the network.
bool hub_find_model(const Settings *settings, HubModel *model, Error *error);
void hub_model_free(HubModel *model);
