// Ollama's dialect: /api/chat and /api/generate, whose streams are lines of JSON. ollama_request.c
// and ollama_messages.c read, and ollama_reply.c writes.
#pragma once

#include "server/api/options.h"

#define OLLAMA_STREAM_TYPE "application/x-ndjson"

extern const Dialect OLLAMA_CHAT, OLLAMA_GENERATE;

// Whether a body for either route has nothing to answer, which asks to load or unload its model.
bool ollama_is_empty(const Dialect *dialect, const Json *body);
// The reply to such a body. `reason` is "load" or "unload".
void ollama_write_empty(const Dialect *dialect, Text model, const char *reason, Buffer *out);

// It borrows both texts. A failure is left in `error`.
Json ollama_create_message(Text role, Text content, Arena *arena, ApiError *error);
// Ollama's stops often spell control tokens, which an answer's text does not show here. This makes
// those tokens stop the query too.
bool ollama_add_stop_tokens(Query *query, Arena *arena, ApiError *error);

void ollama_write_error(const ApiError *error, Buffer *out);
// Appends one line of a stream, and deletes `tree`.
void ollama_write_line(cJSON *tree, Buffer *out);
// Adds a Unix time in the form of RFC 3339.
void ollama_add_time(cJSON *tree, const char *key, time_t seconds);

// Between this module's files.
bool ollama_read_chat(const Json *body, Arena *arena, Query *query, ApiError *error);
bool ollama_read_generate(const Json *body, Arena *arena, Query *query, ApiError *error);
// A copy of a chat's body whose `messages` and `tools` are as OpenAI has them.
Json ollama_translate_chat(const Fields *body, Arena *arena);
