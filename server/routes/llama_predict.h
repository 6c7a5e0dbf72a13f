// POST /predict, through which Google's Vertex AI sends several requests in one body. Each becomes
// a call of its own. What gathers their replies frees itself. For the loop's thread.
#pragma once

#include "server/routes/call.h"

void llama_predict_start(Calls *calls, Exchange *exchange, const Caller *caller);
