// Chooses among the templates that a model of Ollama's may have: its manifest's, in Go, its GGUF
// file's, in Jinja, and that of the renderer which it names. Any thread may call this.
#pragma once

#include "config/catalog.h"

// Appends the one to use as Jinja, unless that is the file's. Fails if none can be used, though the
// model has one or names a renderer.
bool ollama_template_choose(const CatalogEntry *entry, const Checkpoint *checkpoint, Buffer *jinja,
                            Error *error);
