// GET /models/sse, llama-server's stream of what happens to the models: their status, downloads and
// removals. A listener lasts until its client leaves or the server stops. For the loop's thread.
#pragma once

#include "server/routes/routes.h"

void model_events_listen(const Routes *routes, Exchange *exchange);
// To every listener. Deletes `data`, which may be NULL.
void model_events_send(Calls *calls, const char *event, const char *model, cJSON *data);
