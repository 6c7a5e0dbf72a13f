// The table of routes, and the checks that come before any of them. For the loop's thread.
#pragma once

#include "server/http/guard.h"
#include "server/http/http.h"
#include "server/routes/calls.h"

// Borrows all that it points to.
typedef struct {
    const Http *http;
    const Guard *guard;
    Slots *slots;
    Calls *calls;
    void (*reload)(void *context); // does what SIGHUP does
    void *context;
    bool is_starting; // the models that load at the start have not all done so
    bool is_leaving;  // it has been told to stop, and /health says so
    bool is_draining; // no new request is taken
} Routes;

// The handlers of HttpOptions. Their context is a Routes.
void routes_admit(void *context, Exchange *exchange);
void routes_refuse(void *context, Exchange *exchange, HttpExcess excess, size_t wanted_bytes);
void routes_handle(void *context, Exchange *exchange);
