// Ollama's dialect: /api/chat and /api/generate, whose streams are lines of JSON. ollama_request.c
// reads, and ollama_reply.c writes.
#pragma once

#include "server/api/options.h"

#define OLLAMA_STREAM_TYPE "application/x-ndjson"

extern const Dialect OLLAMA_CHAT;

void ollama_write_error(const ApiError *error, Buffer *out);
// Appends one line of a stream, and deletes `tree`.
void ollama_write_line(cJSON *tree, Buffer *out);
