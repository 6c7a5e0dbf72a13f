// The routes with which Ollama's clients learn about the server and its models. None of them wakes
// a model. For the loop's thread, but for the call's job.
#pragma once

#include "server/routes/call.h"

void ollama_reply_version(Slots *slots, Exchange *exchange);
// All models, and those whose weights are in use.
void ollama_reply_tags(Slots *slots, Exchange *exchange);
void ollama_reply_running(Slots *slots, Exchange *exchange);

// /api/show. It reads the model's headers and template, which alone tell what it can do.
extern const CallKind OLLAMA_SHOW_CALL;
