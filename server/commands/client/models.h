// The commands that list and unload models. For the main thread.
#pragma once

#include "config/settings.h"

// `pagoda list`: what is downloaded here, or what the server of --url has.
bool list_run(const Settings *settings, Error *error);
// `pagoda ps`: what a running server has loaded.
bool ps_run(const Settings *settings, Error *error);
// `pagoda stop`: has a running server unload models.
bool stop_run(const Settings *settings, Error *error);
