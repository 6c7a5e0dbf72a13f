// Completes a catalog's entries from the disk: their projectors and drafters, their sizes, and what
// Ollama's models bring. Only for catalog.c, on the thread that fills the catalog.
#pragma once

#include "config/catalog.h"

// Once all names and sections are in.
bool catalog_settle_entries(Catalog *catalog, Error *error);
// Keeps a warning from the catalog's arena, so that a rescan can tell the new ones from those that
// have been logged. NULL means that memory has run out.
bool catalog_warn(Catalog *catalog, const char *warning, Error *error);
