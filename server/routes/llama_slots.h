// llama-server's GET /slots. Its slots are a model's `--parallel` places, which the running
// requests fill from the first on. It shows no text. For the loop's thread.
#pragma once

#include "server/http/http.h"
#include "server/routes/calls.h"

// Takes a `model` in the query.
void llama_slots_list(Calls *calls, Exchange *exchange, const Caller *caller);
