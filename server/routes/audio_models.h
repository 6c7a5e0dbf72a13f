// Which model a request with a recording means. For any thread.
#pragma once

#include "config/catalog.h"

// As catalog_find. But no name, or one of OpenAI's that the catalog lacks, means the only model
// that hears. So does any unknown name, if the catalog takes those.
const CatalogEntry *audio_models_find(const Catalog *catalog, Text name, Error *error);
// As catalog_may_be_stale_for. But no name, or one of OpenAI's, needs no scan once it means a model
// that hears.
bool audio_models_may_be_stale_for(const Catalog *catalog, Text name);
