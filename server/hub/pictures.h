// The files that a model needs only for pictures: a GGUF model's projector, and a folder's
// processor configuration. A copy without them still reads text.
//
// All of these are about the model that the repository has taken last.
#pragma once

#include "server/hub/repository.h"

// The name of its projector among the listed files, or NULL.
bool hub_pictures_choose(const HubRepository *repository, const char **projector, Error *error);
// With the hub's list: takes them, and notes in the cache those that the hub lacks.
bool hub_pictures_take(HubRepository *repository, Error *error);
// With the cache's list: fetches those that may be missing, from the copy's own commit. A failure
// is only logged.
void hub_pictures_complete(HubRepository *repository);
