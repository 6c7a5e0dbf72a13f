// The chat templates that llama-server knows by name, such as "chatml", written in Jinja. They give
// the same prompts as its own. The names of renderer_templates.h count too. Constants, for any
// thread.
#pragma once

#include "base/error.h"
#include "base/text.h"

bool named_template_is_known(const char *name);
// For --chat-template: the template of that name, or `typed` itself if it is Jinja.
bool named_template_resolve(const char *typed, Text *source, Error *error);
// For --no-jinja: the named template with the same markers as a model's own. Empty if none has
// them.
Text named_template_resembling(Text source);
