#include "base/cancel.h"

static _Thread_local const atomic_bool *watched;

void cancel_watch(const atomic_bool *flag) {
    watched = flag;
}

bool cancel_check(Error *error) {
    return !watched || !atomic_load_explicit(watched, memory_order_relaxed) ||
           error_set(error, ERROR_UNAVAILABLE, "the request was cancelled");
}
