// The table of routes, and the checks that come before any of them. For the loop's thread.
#pragma once

#include "server/http.h"
#include "server/slot.h"

// Borrows all that it points to.
typedef struct {
    uv_loop_t *loop;
    Slot *slot;
    const char *api_key; // NULL lets everyone in
} Routes;

// The two handlers of HttpOptions. Their context is a Routes.
void routes_admit(void *context, Exchange *exchange);
void routes_handle(void *context, Exchange *exchange);
