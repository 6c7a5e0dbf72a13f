// What all calls share: the models, the jobs, the archive, and the limits that callers divide. For
// the loop's thread.
#pragma once

#include "server/api/api.h"
#include "server/archive/archive.h"
#include "server/http/guard.h"
#include "server/routes/jobs.h"
#include "server/routes/llama_histories.h"
#include "server/routes/recent_prompts.h"
#include "server/slots/slots.h"

typedef enum {
    LIMIT_MEMORY,      // in bytes
    LIMIT_CONNECTIONS, // that wait for a model
    LIMIT_QUEUE,       // a request takes one place, or one for each of its choices
    LIMIT_INPUTS,      // of embeddings and rankings
    LIMIT_COUNT,
} Limit;

typedef struct Task Task;
typedef struct Lookup Lookup;
typedef struct ResumableStream ResumableStream;
typedef struct Download Download;
typedef struct ModelListener ModelListener;

typedef struct {
    Slots *slots;
    Jobs jobs;
    Quota quotas[LIMIT_COUNT];
    RecentPrompts recent_prompts; // the loop's owner clears them
    Histories histories;          // and frees these
    LIST_HEAD(, Download) downloads;
    LIST_HEAD(, ModelListener) model_listeners;
    LIST_HEAD(, ResumableStream) streams;

    // background.h sets these up. Jobs may read the first two.
    Archive *archive;
    bool stores_responses;
    const Guard *guard;
    bool is_stopping;
    TAILQ_HEAD(, Task) tasks;
    LIST_HEAD(, Lookup) lookups;
    struct {
        uv_timer_t timer;
        Job job;
        Claim memory;
        int64_t wait_ms;
    } sweep; // of expired responses
} Calls;

// A `memory_bytes` of 0 picks what suits this machine. The loop's owner closes the handles.
void calls_init(Calls *calls, uv_loop_t *loop, Slots *slots, size_t memory_bytes,
                int max_connections);
// Says why a request does not get `amount` of a limit or, for 0, has lost what it had.
void calls_refuse(const Calls *calls, Limit limit, size_t amount, ApiError *error);
