// The server that `pagoda run` starts for itself: a child process on a free port of the loopback
// interface. Its key is random and lies only in the two processes' memory. The kernel ends it when
// its parent ends, in whatever way. For the main thread, while there is no other.
#pragma once

#include <sys/types.h>

#include "config/settings.h"

typedef struct {
    pid_t id; // 0 if none runs
    char url[64], key[33];
} PrivateServer;

// Downloads the model if that is needed, and returns once it is loaded. `name` is a path, the name
// of a model in --models-dir, or a reference to a hub. Stop the server even if this fails.
bool private_server_start(PrivateServer *server, const Settings *settings, const char *name,
                          Error *error);
// False if it was started and has died, after which its port may be anybody's.
bool private_server_check(PrivateServer *server, Error *error);
void private_server_stop(PrivateServer *server);
