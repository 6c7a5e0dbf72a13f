// The files without which a model still answers text: its projector and heads, and a folder's
// processor configuration.
//
// All of these are about the model that the repository has taken last.
#pragma once

#include "server/hub/repository.h"

// The names of those that it has, among the listed files.
bool hub_companions_find(const HubRepository *repository, Companions *companions, Error *error);
// Only those that it wants.
bool hub_companions_choose(const HubRepository *repository, Companions *companions, Error *error);
// With the hub's list: takes them, and notes in the cache those that the hub lacks.
bool hub_companions_take(HubRepository *repository, Error *error);
// With the cache's list: fetches those that may be missing, from the copy's own commit. A failure
// is only logged.
void hub_companions_complete(HubRepository *repository);
