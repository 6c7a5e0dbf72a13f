// Translates a chat template of Ollama's, in Go's text/template, into Jinja. So it is rendered,
// probed and kept apart from users' text like any other. Any thread may call this.
#pragma once

#include "base/buffer.h"

enum { GO_TEMPLATE_MAX_BYTES = 64 << 10 };

// Appends a template that renders what Ollama would. ERROR_INVALID names the line at fault, and
// ERROR_UNSUPPORTED a function or an action that is not translated.
bool go_template_to_jinja(Text source, Buffer *jinja, Error *error);
