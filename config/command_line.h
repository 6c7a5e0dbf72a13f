// The command line and the environment. Read them before other threads start.
#pragma once

#include "config/settings.h"

// A flag beats a variable, which beats the default. Whatever the result, the caller frees
// `settings->strings`.
bool command_line_read(Settings *settings, int argc, char *const argv[], Error *error);
