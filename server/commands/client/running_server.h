// What the commands ask a pagoda that is running already. What these return lasts as long as the
// connection. For the main thread.
#pragma once

#include "server/commands/client/connection.h"

// Gives the server's /status. Without one, the error says whether nothing answers, something else
// does, or the key is refused.
const Json *running_server_status(Connection *connection, Error *error);
// The server's name for what a user typed, such as "qwen3:latest" for "qwen3", or NULL.
const char *running_server_find(const Json *status, const char *typed);
// Has the server download a model, and shows its progress on standard error.
bool running_server_pull(Connection *connection, const char *name, Error *error);
