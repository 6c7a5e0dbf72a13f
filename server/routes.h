// The table of routes, and the checks that come before any of them. For the loop's thread.
#pragma once

#include "server/guard.h"
#include "server/http.h"
#include "server/slot.h"

// Borrows all that it points to.
typedef struct {
    uv_loop_t *loop;
    const Http *http;
    const Guard *guard;
    Slot *slot;
} Routes;

// The handlers of HttpOptions. Their context is a Routes.
void routes_admit(void *context, Exchange *exchange);
void routes_refuse(void *context, Exchange *exchange, HttpExcess excess);
void routes_handle(void *context, Exchange *exchange);
