// Removes downloaded models: those in pagoda's own store, and those in the Hugging Face cache that
// pagoda itself fetched. For any thread.
#pragma once

#include "config/catalog.h"

// ERROR_NOT_FOUND if no model has that name. ERROR_UNSUPPORTED if it is not pagoda's to delete, and
// then the message says how to do it.
bool hub_remove(const Settings *settings, const char *name, Error *error);
// Whether a server can be rid of that model: hub_remove would delete it, and no setting names it.
// Cheap enough for listings: a few calls of stat.
bool hub_can_remove(const CatalogEntry *entry);
