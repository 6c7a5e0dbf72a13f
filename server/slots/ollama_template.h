// Chooses between the two templates that a model of Ollama's may have: its manifest's, in Go, and
// its GGUF file's, in Jinja. Any thread may call this.
#pragma once

#include "config/catalog.h"

// Appends the manifest's as Jinja, if that is the one to use. Fails if neither can be used, though
// the model has one or names one of Ollama's built-in renderers.
bool ollama_template_choose(const CatalogEntry *entry, const Checkpoint *checkpoint, Buffer *jinja,
                            Error *error);
