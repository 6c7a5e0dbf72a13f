// Downloads models: from the Hugging Face hub into its standard cache, which other programs share,
// and from Ollama's registry into pagoda's own store. config/model_reference.h has their names.
//
// A call blocks until it is done or cancelled (base/cancel.h), and reports progress on standard
// error. Any number of threads and processes may fetch at once, after curl_global_init.
#pragma once

#include "server/hub/fetch.h"

// Fetches all that the settings name on a hub, if anything: the model with the companions that they
// want, and its drafter. A model that could not be loaded, even with --override-kv, is refused
// first.
//
// A complete copy is used unless `access` is HUB_PULL; so is one from an older commit, if the
// download fails. If a copy lacks companions, the hub is asked for them until it has answered once.
//
// A name that fits both sources goes to the one that has it on the disk. Otherwise the second is
// asked if the first does not know it.
bool hub_run(HubFetch fetch, HubModel *model, Error *error);
// The same, with the hub as the first source. `meter` may be NULL.
bool hub_fetch_model(const Settings *settings, HubAccess access, Meter *meter, HubModel *model,
                     Error *error);
// Only the model, as needed. Appends a path for checkpoint_open.
bool hub_fetch(const Settings *settings, Buffer *path, Error *error);
void hub_model_free(HubModel *model);

// Leaves `fits_hub` and `fits_ollama` set only for a source that may be asked for that name.
// Refuses one whose host is neither the hub nor the registry of the settings.
bool hub_narrow_sources(const Settings *settings, ModelReference *reference, Error *error);
// Parses a name, and does the same.
bool hub_read_reference(const Settings *settings, const char *name, ModelReference *reference,
                        Error *error);
