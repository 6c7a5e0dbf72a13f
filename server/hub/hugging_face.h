// The Hugging Face hub as a source. Decides which repositories a model needs, and for each between
// the cache's copy and the hub's. For any thread.
#pragma once

#include "server/hub/fetch.h"

bool hugging_face_fetch(HubFetch *fetch, const ModelReference *reference, HubModel *model,
                        Error *error);
bool hugging_face_fetch_drafter(const HubFetch *fetch, const ModelReference *reference,
                                HubModel *model, Error *error);
// Whether the cache has anything of the repository.
bool hugging_face_knows(const Settings *settings, const ModelReference *reference);
