// Keeps the catalog in step with the disk: it looks again for models when somebody asks for them.
//
// A scan runs on a thread of its own, one at a time, and is followed by a pause three times as
// long. So no number of requests can make scans take more than a quarter of a core. All of this is
// for the loop's thread.
#pragma once

#include <pthread.h>
#include <sys/queue.h>
#include <uv.h>

#include "config/catalog.h"

typedef struct Slots Slots;

// Its owner sets the first two, and keeps it until `on_end` is called or it is withdrawn.
typedef struct RescanWaiter {
    void (*on_end)(void *context);
    void *context;
    uint64_t scan_number; // of the first scan that starts after it came
    double deadline_seconds;
    TAILQ_ENTRY(RescanWaiter) link;
} RescanWaiter;

typedef struct {
    TAILQ_HEAD(, RescanWaiter) waiters;
    uv_timer_t timer;
    uv_async_t done;
    uint64_t started_count, ended_count;
    bool is_wanted;
    double start_seconds, pause_end_seconds;
    Error logged; // the failure of the last scan, if it had one

    // While `base` is set, the thread has the last two to itself.
    pthread_t thread;
    Catalog *base; // retained
    Catalog *found;
    Error error;
} Rescan;

bool rescan_open(Slots *slots, uv_loop_t *loop, Error *error);
// Waits for a scan that still runs.
void rescan_close(Slots *slots);

// `on_end` is called later, once the catalog has what is on the disk now; or after two seconds, if
// the disk is that slow.
void rescan_add_waiter(Slots *slots, RescanWaiter *waiter);
void rescan_withdraw(Slots *slots, RescanWaiter *waiter);
// Starts one that nobody waits for, if it could find a new model and the last is a few seconds old.
void rescan_if_stale(Slots *slots);
