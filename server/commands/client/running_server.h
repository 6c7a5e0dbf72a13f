// What the commands ask a pagoda that is running already. For the main thread.
#pragma once

#include "config/settings.h"
#include "server/commands/client/connection.h"

// Connects to the server of --url, or else to the port that `pagoda serve` would take here. The
// error says whether nothing answers, something other than pagoda does, or the key is refused.
// Close the connection even if this fails.
bool running_server_open(Connection *connection, const Settings *settings, Error *error);
// Fails with ERROR_NOT_FOUND if the name means none of the server's models.
bool running_server_has(Connection *connection, const char *name, Error *error);
// Has the server download a model, and shows its progress on standard error.
bool running_server_pull(Connection *connection, const char *name, Error *error);
