// OpenAI's two dialects, /v1/chat/completions and /v1/completions, with the extensions that clients
// of llama-server and vLLM send. openai_request.c, openai_messages.c and openai_rules.c read;
// openai_reply.c writes.
#pragma once

#include "server/api/options.h"

extern const Dialect OPENAI_CHAT, OPENAI_COMPLETIONS;

// One entry of /v1/models. The caller owns it. `info` is NULL for a model that was never opened.
cJSON *openai_model(const char *name, int64_t created, const EngineInfo *info);

// For llama-server's own dialect, which shares them: the fields that chat and completions have
// alike, `timings` and `prompt_progress`.
void openai_read_common(const Fields *body, int min_tokens, Arena *arena, Query *query);
void openai_add_timings(cJSON *tree, const Reply *reply);
void openai_add_progress(cJSON *chunk, const PromptProgress *counts);

// Between this module's files.
bool openai_read_chat(const Json *body, Arena *arena, Query *query, ApiError *error);
bool openai_read_completion(const Json *body, Arena *arena, Query *query, ApiError *error);
// The body's `messages`, with each content one string and each tool call's arguments parsed.
const Json *openai_read_messages(const Fields *body, PictureList *pictures, Arena *arena);
// `tools`, `tool_choice` and `parallel_tool_calls`.
void openai_read_tools(const Fields *body, Arena *arena, Query *query);
// Of a tool, a mention of one, or a call.
bool openai_is_custom(const Json *tool);
// Whether the tool that the model calls `name` is a custom one.
bool openai_calls_custom(const Query *query, Text name);
// `response_format`, or one of the extensions that stand for it.
void openai_read_format(const Fields *body, Arena *arena, TurnRules *rules);
