// Chooses the files that make up a model. The same rules run on the cache's list of files, where
// they tell whether a copy is complete, and on the hub's, where they download it.
#pragma once

#include "server/hub/repository.h"

// Takes what the repository's `role` asks for, and appends a path for checkpoint_open. `quant` may
// be empty.
bool hub_take_model(HubRepository *repository, const char *quant, Buffer *path, Error *error);
// The `model_type` in the config.json that was taken, or an empty text.
Text hub_model_type(HubRepository *repository);
