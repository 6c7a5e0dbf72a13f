// `pagoda pull`: downloads or updates a model, and prints its path. For the main thread.
#pragma once

#include "config/settings.h"

bool pull_run(const Settings *settings, Error *error);
