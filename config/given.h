// Stores what the command line and the environment give, and notes that it was given, so that
// nothing of a lower rank replaces it. Strings that are made here live in the settings' own arena.
// Only the thread that reads the command line calls these.
#pragma once

#include "config/settings_table.h"

// For a variable, whose name is `source`.
bool given_store(const Setting *setting, const char *source, const char *value, Settings *settings,
                 Error *error);
// For a flag. Some flags add to an earlier one, or go with the model before them.
bool given_add(const Setting *setting, const char *value, Settings *settings, Error *error);
// The same, by the name of one of `serve`'s flags. A NULL value means that memory ran out.
bool given_set(const char *flag, const char *value, Settings *settings, Error *error);
// For a list such as "--port 8012 --top-k 0". It leaves alone what is given already, and later
// flags replace it.
bool given_defaults(const char *list, Settings *settings, Error *error);
// Whether the setting is given, or one that excludes it.
bool given_has(const Setting *setting, const Settings *settings);
