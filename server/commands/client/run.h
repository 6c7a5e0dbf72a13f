// `pagoda run`: chats in the terminal, or answers one prompt. It uses a running server that has the
// model or can pull it, and otherwise one of its own. For the main thread.
#pragma once

#include "config/settings.h"

bool run_model(const Settings *settings, Error *error);
