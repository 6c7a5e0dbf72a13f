// What a Responses request takes from the archive, and what it has to leave there. It all lives in
// the call's Recording.
#pragma once

#include "server/routes/call.h"

// In the job that names the model. It keeps the body's own items, if the response is to be stored.
// If the body needs stored items, it makes a `whole_body` that has them, in the archive's lane.
void recall_read(Call *call, const Json *body);
