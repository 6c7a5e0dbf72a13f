// Each caller's last few long prompts, in memory alone, to say why a later one misses the cache.
// For the loop's thread, but for recent_prompt_create.
#pragma once

#include <sys/queue.h>

#include "server/api/outline.h"

typedef struct RecentPrompt RecentPrompt;

// Start from zeroes.
typedef struct {
    LIST_HEAD(, RecentPrompt) items; // the newest first
} RecentPrompts;

// Prompts are compared only if all of these are the same.
typedef struct {
    uint64_t caller;
    const char *model;
    Text cache_salt;
} PromptOwner;

// NULL for a prompt that is short, or has no outline.
RecentPrompt *recent_prompt_create(const PromptOwner *owner, const Prompter *prompter,
                                   const Query *query, TokenList tokens, Text nonce);
size_t recent_prompt_bytes(const RecentPrompt *prompt);
void recent_prompt_free(RecentPrompt *prompt);

// Takes over a prompt of which the cache had `cached_count` tokens. The result has no kind unless
// it has lost much of what the earlier prompt that is most like it had computed.
CacheMiss recent_prompts_add(RecentPrompts *recent, RecentPrompt *prompt, size_t cached_count);
void recent_prompts_clear(RecentPrompts *recent);

// Appends a miss in words, for the log: numbers, and nothing of the prompt.
void cache_miss_describe(const CacheMiss *miss, Buffer *out);
