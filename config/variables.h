// The environment: pagoda's own variables, and those of llama-server and Ollama. Read it before
// other threads start.
#pragma once

#include "config/settings.h"

// Fills in what no flag gave. PAGODA_* comes first, then llama-server's variables, then Ollama's,
// and then the defaults.
bool variables_read(Settings *settings, Error *error);
// The port that OLLAMA_HOST stands for. Empty if that is not set.
Text variables_ollama_port(void);
