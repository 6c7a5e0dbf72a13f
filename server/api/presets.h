// What a model from Ollama's store adds to a query in any dialect: its system prompt, its messages
// and its stops. Any thread may call this.
#pragma once

#include "config/catalog.h"
#include "server/api/api.h"

// A query's own opening system message or stops take the place of the model's. The query then
// borrows from `entry` and `arena`.
bool presets_apply(const CatalogEntry *entry, Query *query, Arena *arena, ApiError *error);
