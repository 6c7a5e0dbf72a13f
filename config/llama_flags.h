// llama-server's flags, as peer_flags.h describes them. They are keys of the settings file too, so
// that its presets work.
#pragma once

#include "config/peer_flags.h"

#define LLAMA_SERVER "llama-server"

// NULL if llama-server has no such flag.
const PeerFlag *llama_flag_find(Text flag);
// For a key of the settings file: notes it as ignored, sets its opposite, or refuses it. `model` is
// the settings of the section that has the key, or else `settings`.
bool llama_flag_pass_over(const PeerFlag *row, Text key, const char *value, Settings *settings,
                          Settings *model, Error *error);
