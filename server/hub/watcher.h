// Who follows a download. It is told of each file in turn, on the thread that downloads.
#pragma once

#include "base/meter.h"

// Any member may be NULL.
typedef struct {
    Meter *meter;
    // `hash` is in hex, and lasts for the call. A file that is there already is reported as done.
    void (*on_file)(void *context, const char *hash, uint64_t done_bytes, uint64_t total_bytes);
    void *context;
} HubWatcher;
