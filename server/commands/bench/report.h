// The bench's results, and the two forms that they are printed in. Any thread may call these.
#pragma once

#include "server/commands/bench/target.h"

typedef struct {
    const char *name;
    int stream_count, prompt_size, max_tokens; // the last two for each stream
    bool counts_prompt; // its rate is of prompt tokens, not of generated ones
    bool memory_bound;  // it is held against the memory's limit, not the arithmetic's
    int depth;          // cached tokens before each prompt
} Workload;

typedef struct {
    Workload workload;
    // Medians of the rounds.
    double tokens_per_second, first_token_seconds, seconds;
    // Sums of the rounds.
    int round_count;
    double total_seconds;
    Profile profiles[MAX_SHARES];
} Result;

typedef struct {
    const Target *target;
    const Result *results;
    size_t result_count;
    bool with_ops;
} Report;

void report_text(const Report *report, Buffer *out);
void report_json(const Report *report, Buffer *out);
