// Ollama's `keep_alive`: for how long the model stays awake after a request.
#pragma once

#include "server/api/fields.h"

// In seconds. NAN if the field is absent, and INFINITY if it is negative.
double keep_alive_read(const Fields *fields);
