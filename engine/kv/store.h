// The tiers below the devices: host memory and, if there is a folder, the disk. One store serves
// all models of a process, and any thread may call it.
//
// A page enters host memory, from where the store's own thread writes it to disk. Each tier drops
// the page that was used longest ago when it is full. The store is a cache: a page for which there
// is no room or no memory is lost, which costs only time.
#pragma once

#include "base/error.h"
#include "engine/kv/names.h"

// Pages on their way to the disk may take this much host memory, even if its limit is lower.
enum { STORE_STAGING_BYTES = 32 << 20 };

typedef struct Store Store;

typedef struct {
    uint64_t host_bytes;
    const char *folder; // or NULL
    uint64_t disk_bytes;
} StoreLimits;

typedef struct {
    uint64_t host_bytes, disk_bytes;
    uint64_t host_limit_bytes, disk_limit_bytes; // the second is 0 without a folder
    uint64_t host_hit_count, disk_hit_count;     // pages that were handed back
} StoreStats;

// A folder that cannot be made for lack of write access is left out, with a warning.
Store *store_open(const StoreLimits *limits, Error *error);
// Waits until all pages are on disk.
void store_close(Store *store);
// In place of that, where the process ends while an engine still has the store: it only waits.
void store_finish(Store *store);
StoreStats store_stats(Store *store);

// Does no I/O.
bool store_has(Store *store, const PageName *key);
// If the page is in host memory, it is now the last to be dropped there.
void store_touch(Store *store, const PageName *key);
// Copies a page out, perhaps from disk. False for a miss. The caller is expected to put it again
// when done with it, so until then it is the first that host memory drops.
bool store_get(Store *store, const PageName *key, void *page, size_t size_bytes);
// Adds a page, whose bytes `fill` is asked for unless they are in host memory already. With
// `may_wait` it waits for the disk to catch up, where it would otherwise drop the page. False only
// if `fill` fails, and then nothing is added.
bool store_put(Store *store, const PageName *key, size_t size_bytes, bool may_wait,
               bool (*fill)(void *context, void *page), void *context);

// For pages that stay in their pool, and go to the disk alone. They push nothing out of host
// memory, and have STORE_STAGING_BYTES of their own.
bool store_has_disk(const Store *store);
bool store_can_write_behind(Store *store);
// If the disk has the page, this only counts as a use. False only if `fill` fails.
bool store_write_behind(Store *store, const PageName *key, size_t size_bytes,
                        bool (*fill)(void *context, void *page), void *context);
