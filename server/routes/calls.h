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
    LIMIT_AUDIO,       // in bytes: uploaded recordings, and all that their transcriptions hold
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
    size_t audio_memory_bytes; // as set, or 0
    double transcribed_seconds;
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

// The loop's owner closes the handles.
void calls_init(Calls *calls, uv_loop_t *loop, Slots *slots, const Settings *settings,
                int max_connections);
// Before an upload. Unless LIMIT_AUDIO is set or in use, it follows what the models have left free.
void calls_size_audio_memory(Calls *calls);
// Says why a request does not get `amount` of a limit or, for 0, has lost what it had.
void calls_refuse(const Calls *calls, Limit limit, size_t amount, ApiError *error);
