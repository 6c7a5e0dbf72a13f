// What the bench measures: the engine of this process, or a server. Both answer the same queries.
// A target owns all that it points to, and belongs to one thread.
#pragma once

#include "config/settings.h"

// One greedy request that ignores end tokens.
typedef struct {
    const int32_t *prompt;
    int prompt_size, max_tokens;
    // The target fills in the rest. The times are by clock_seconds.
    int cached_count, generated_count;
    double first_token_seconds, last_token_seconds;
} Query;

// What only the engine can tell.
typedef struct {
    const EngineInfo *info;
    DeviceLimits limits[MAX_SHARES]; // of each share's device: the best that was measured
    double least_read_bytes_per_second[MAX_SHARES];
    int thread_count;
    double load_seconds;
    double wake_seconds; // from level 1; NAN if the weights could not be kept
    size_t loaded_resident_bytes, resident_bytes; // after the load, and after the latest run
} LocalFacts;

typedef struct Target Target;

struct Target {
    const char *model;
    const LocalFacts *local; // NULL for a server
    // Starts all queries at once and waits for them. The engine adds to `profile`, which is one
    // for each share, unless it is NULL.
    bool (*run)(Target *target, Query *queries, int query_count, Profile *profile, Error *error);
    // After the last run. NULL for a server.
    bool (*time_wake)(Target *target, Error *error);
    void (*close)(Target *target);
};

Target *local_open(const Settings *settings, Error *error);
Target *endpoint_open(const Settings *settings, Error *error);
