// The parts of a request that all dialects read alike. A fault is kept in the fields' error.
#pragma once

#include "server/api/fields.h"

enum { OPTIONS_NO_LIMIT = -1 };

// The fields of sampling_fields.h, stream, and the extensions of llama-server and vLLM: samplers,
// dry_sequence_breakers, bad_words, min_tokens, seed, logit_bias, stop_token_ids, ignore_eos,
// cache_salt, cache_prompt; and prefill_only. Refuses samplers that pagoda lacks.
void options_read_sampling(const Fields *body, Arena *arena, Query *query);
// chat_template_kwargs, over the server's own, and all that thinking.h reads.
void options_read_template(const Fields *body, Arena *arena, Query *query);
// OpenAI's words for a tool choice.
ToolChoice options_read_tool_mode(const Fields *fields, const char *key);
// A string or an array of them.
bool options_read_stops(const Fields *body, const char *key, Arena *arena, Request *request);
// llama-server's n_indent and t_max_predict_ms.
void options_read_lines(const Fields *body, Request *request);
// A count of at least `minimum`, or OPTIONS_NO_LIMIT, which clients of llama-server send.
int options_read_limit(const Fields *body, const char *key, int minimum, int fallback);

// Reads an array of token ids, the value of the field `key`, into the arena. NULL on failure.
const int32_t *options_read_tokens(const Fields *body, const char *key, const Json *ids,
                                   Arena *arena, const Query *query);
// Leaves `*seed` as it is unless the body has one.
void options_read_seed(const Fields *body, uint64_t *seed);
// vLLM's `priority`: the lower goes first, among one caller's requests.
int options_read_priority(const Fields *body);
