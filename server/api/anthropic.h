// Anthropic's dialect: /v1/messages and /v1/messages/count_tokens. anthropic_request.c reads, and
// anthropic_reply.c writes.
#pragma once

#include "server/api/api.h"

extern const Dialect ANTHROPIC_MESSAGES, ANTHROPIC_COUNT;

// Between this module's files.
bool anthropic_read_messages(const Json *json, Arena *arena, Query *query, ApiError *error);
bool anthropic_read_count(const Json *json, Arena *arena, Query *query, ApiError *error);
