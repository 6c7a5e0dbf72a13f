// The routes that show what the model would read and how it is set up, without running it.
//
// An Inspection only reads its slot, which must be ready, so it may run on any thread.
#pragma once

#include "server/api/api.h"
#include "server/http.h"
#include "server/slot.h"

// Appends the reply to a request's body.
typedef bool Inspection(const Slot *slot, Text body, Arena *arena, Buffer *out, ApiError *error);

Inspection inspect_template, inspect_tokenize, inspect_detokenize;

// Runs `inspection` on the pool, and replies. Takes the exchange's body. For the loop's thread.
void inspect_start(uv_loop_t *loop, const Slot *slot, Inspection *inspection, Exchange *exchange);
// The reply to /props. The caller owns it.
cJSON *inspect_properties(const Slot *slot);
