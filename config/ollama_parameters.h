// The parameters of a model from Ollama's store, as settings. Any thread may call it.
#pragma once

#include "config/settings.h"

// Fills in the settings that the user has left open: from `parameters`, which may be NULL, or else
// with Ollama's defaults. Returns the name of a parameter that is out of range and was left out, or
// NULL.
const char *ollama_parameters_apply(const Json *parameters, Settings *settings);
