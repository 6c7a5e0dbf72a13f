// Chat templates for the formats that Ollama has built in and calls renderers, such as "qwen3.5".
// Its models of those formats come without a template. Where Ollama and a model's publisher write a
// prompt differently, these follow the publisher. Constants, for any thread.
#pragma once

#include "base/text.h"

// NULL for a name that is not known.
const char *renderer_template_find(Text name);
