// `pagoda serve`: binds the port, loads the first models, and serves until SIGINT or SIGTERM. For
// the main thread.
#pragma once

#include "config/settings.h"

typedef enum {
    SERVE_STOPPED,
    SERVE_FAILED,
    // Stopped during a download or a load, whose thread runs on and still uses `settings`. End the
    // process with _exit, so that no exit handler takes a library away from under that thread.
    // The error's kind tells whether it had failed before.
    SERVE_STOPPED_LOADING,
} ServeResult;

ServeResult serve_run(const Settings *settings, Error *error);
