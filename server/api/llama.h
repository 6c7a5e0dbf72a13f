// llama-server's own dialects: /completion, and /infill, with which editors complete code at the
// cursor. llama_request.c reads, and llama_reply.c writes. One thread at a time for each request.
#pragma once

#include "server/api/api.h"

// Where a prompt takes its next picture.
#define LLAMA_MEDIA_MARKER "<__media__>"

extern const Dialect LLAMA_COMPLETION, LLAMA_INFILL;

// Adds a request's sampling and limits to `object`, under llama-server's names, but for the seed.
void llama_add_settings(cJSON *object, const Request *request);

// Between this module's files.
bool llama_read_completion(const Json *body, Arena *arena, Query *query, ApiError *error);
bool llama_read_infill(const Json *body, Arena *arena, Query *query, ApiError *error);
