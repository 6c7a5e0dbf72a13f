// `pagoda rm`: deletes models that pagoda downloaded. It needs no server. For the main thread.
#pragma once

#include "config/settings.h"

// Goes on after a model that fails.
bool rm_run(const Settings *settings, Error *error);
