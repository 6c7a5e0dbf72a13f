// OpenAI's two dialects, /v1/chat/completions and /v1/completions, with the extensions that clients
// of llama-server and vLLM send. openai_request.c, openai_messages.c, openai_tools.c and
// openai_format.c read; openai_reply.c and openai_logprobs.c write.
#pragma once

#include "base/version.h"
#include "server/api/options.h"

// In llama.cpp's form, which starts with its number for the build, since its clients expect that.
#define OPENAI_BUILD_NAME "b0-pagoda-" PAGODA_VERSION

extern const Dialect OPENAI_CHAT, OPENAI_COMPLETIONS;
extern const Dialect OPENAI_CHAT_COUNT; // llama-server's /v1/chat/completions/input_tokens

// One entry of /v1/models. The caller owns it. `info` is NULL for a model that was never opened.
cJSON *openai_model(const char *name, int64_t created, const EngineInfo *info);

// For llama-server's own dialect, which shares them: the fields that chat and completions have
// alike, `timings`, `prompt_progress`, and the tokens of an EVENT_TEXT as chat lists them.
void openai_read_common(const Fields *body, int min_tokens, Arena *arena, Query *query);
void openai_add_timings(cJSON *tree, const Reply *reply);
void openai_add_progress(cJSON *chunk, const PromptProgress *counts);
cJSON *openai_create_scored_tokens(const Reply *reply, const Event *event);
cJSON *openai_create_token_ids(TokenList ids);
// `n_prompt_tokens` and `n_ctx`, if the error is about a full context.
void openai_add_error_counts(cJSON *body, const ApiError *error);
// `prompt`, as the model has read it.
void openai_add_prompt_text(cJSON *tree, const Reply *reply, const Choice *choice);

// For Responses: `return_progress` and `timings_per_token`, once `stream` is read; and the whole
// reply to a request that only counts its prompt.
void openai_read_reports(const Fields *body, Query *query);
void openai_write_count(const Reply *reply, Buffer *out);

// For transcripts: an item of their `logprobs`.
cJSON *openai_create_heard_token(const Tokenizer *tokenizer, TokenLogprob scored, Buffer *scratch);

// Between this module's files.
// A choice's `logprobs`, which is null unless the event has some; and vLLM's `prompt_logprobs`.
cJSON *openai_create_logprobs(const Reply *reply, const Event *event);
cJSON *openai_create_prompt_logprobs(const Reply *reply, const Choice *choice);
bool openai_read_chat_to_count(const Json *body, Arena *arena, Query *query, ApiError *error);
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
