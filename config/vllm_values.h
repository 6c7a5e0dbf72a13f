// Turns the values of vLLM's flags into settings. These are the functions of the rows in
// vllm_flags.c, and only the thread that reads the command line calls them.
#pragma once

#include "config/settings.h"

bool vllm_read_context_size(const char *value, Settings *settings, Error *error);
bool vllm_read_sequence_count(const char *value, Settings *settings, Error *error);
bool vllm_read_batch_size(const char *value, Settings *settings, Error *error);
bool vllm_read_kv_memory(const char *value, Settings *settings, Error *error);
bool vllm_read_kv_type(const char *value, Settings *settings, Error *error);
bool vllm_read_gpu_share(const char *value, Settings *settings, Error *error);
bool vllm_read_quantization(const char *value, Settings *settings, Error *error);
bool vllm_read_adapter(const char *value, Settings *settings, Error *error);
bool vllm_read_origins(const char *value, Settings *settings, Error *error);
bool vllm_read_download_dir(const char *value, Settings *settings, Error *error);
bool vllm_read_generation_source(const char *value, Settings *settings, Error *error);

// Each of these reads one member of a JSON object.
bool vllm_read_generation_member(const Json *member, Settings *settings, Error *error);
bool vllm_read_rope_member(const Json *member, Settings *settings, Error *error);
bool vllm_read_override_member(const Json *member, Settings *settings, Error *error);
bool vllm_read_pooler_member(const Json *member, Settings *settings, Error *error);
bool vllm_read_media_limit_member(const Json *member, Settings *settings, Error *error);
