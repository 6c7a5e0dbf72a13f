// Stopping long work that nobody waits for any more. A thread watches one flag at a time, which any
// other thread may raise. Tokenizing, rendering a template and compiling a schema look
// at it as they go, and fail with ERROR_UNAVAILABLE.
#pragma once

#include <stdatomic.h>

#include "base/error.h"

// For this thread, until the next call. NULL watches nothing.
void cancel_watch(const atomic_bool *flag);
// False, with `error` set, once this thread's flag is raised.
bool cancel_check(Error *error);
