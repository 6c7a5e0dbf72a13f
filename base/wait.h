// Waiting on a condition for a limited time, for any thread.
#pragma once

#include <pthread.h>

#include "base/common.h"

// False if the time ran out.
static inline bool clock_wait(pthread_cond_t *condition, pthread_mutex_t *lock, double seconds) {
    double end = clock_seconds() + seconds;
    struct timespec until = {(time_t)end, (long)((end - (double)(time_t)end) * 1e9)};
    return !pthread_cond_clockwait(condition, lock, CLOCK_MONOTONIC, &until);
}
