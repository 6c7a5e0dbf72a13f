// The last tier: Valkey or Redis, which replicas share. One serves all models of a process, and any
// thread may call it.
//
// It remembers which keys the store had when they were last asked about. Its own thread writes, and
// connects again after a failure. Until then every call returns at once, as for an empty store.
#pragma once

#include "base/error.h"
#include "engine/kv/names.h"

typedef struct Remote Remote;

typedef struct {
    const char *url, *ca_file; // the second may be NULL
    int expiry_seconds;        // from a page's last use
} RemoteOptions;

typedef struct {
    bool is_up;
    uint64_t hit_count;                // pages that were handed back
    uint64_t queued_count, done_count; // for writing; one that is done may have been dropped
    uint64_t written_count, failure_count;
} RemoteStats;

// Tries to connect. Only a faulty option is a failure.
Remote *remote_open(const RemoteOptions *options, Error *error);
// Waits for the writes.
void remote_close(Remote *remote);
// In place of that, as store_finish.
void remote_finish(Remote *remote);
// All zero for NULL.
RemoteStats remote_stats(Remote *remote);

// These three wait for the network, and may stop early if it is slow. The first two count as a use.
void remote_ask(Remote *remote, const PageName *keys, size_t count);
// Hands each page to `take`, or NULL if it is missing or damaged. False only if that fails.
bool remote_read(Remote *remote, const PageName *keys, size_t count, size_t page_bytes,
                 bool (*take)(void *context, size_t index, const void *page), void *context);
void remote_drop(Remote *remote, const PageName *keys, size_t count);

// The rest do no I/O.
bool remote_has(Remote *remote, const PageName *key);
bool remote_has_room(Remote *remote);
// Queues a page for writing. False only if `fill` fails.
bool remote_put(Remote *remote, const PageName *key, size_t page_bytes,
                bool (*fill)(void *context, void *page), void *context);
