// llama-server's way to choose an adapter: by its number, in /lora-adapters for all requests, and
// in the field `lora` for one. Nothing here owns memory.
#pragma once

#include "server/routes/call.h"

// For the loop's thread. Both take a `model` in the query.
void llama_adapters_list(Slots *slots, Exchange *exchange);
void llama_adapters_set(Slots *slots, Exchange *exchange);

// For a call's job: sets its `adapter`, by the body's `lora`, or else by its model's name.
bool llama_adapters_choose(Call *call, const Json *body);
