// The table of routes, and the handlers that are too small for a file. For the loop's thread.
#pragma once

#include "server/routes/access.h"
#include "server/routes/call.h"
#include "server/routes/lookup.h"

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

// Of the kinds of handler, a route has one.
typedef struct {
    const char *method;
    // One that ends in a slash, but for the root, stands for all that is below it. A star stands
    // for an id.
    const char *path;
    void (*of_server)(const Routes *routes, Exchange *exchange);
    void (*of_slots)(Slots *slots, Exchange *exchange);
    void (*of_caller)(Calls *calls, Exchange *exchange, const Caller *caller);
    const CallKind *of_model;
    LookupKind of_archive;
    const Dialect *dialect; // in whose shape it refuses, if not OpenAI's
    Access access;
    bool rescans; // it lists or names models, so those on the disk are looked for first
} Route;

// The row for the request's method, or else the first of its path, or NULL. Unless `id` is NULL, it
// is set to what a star stands for.
const Route *routes_find(const HttpRequest *request, Text *id);
bool route_takes(const Route *route, const char *method);
// The rows of one path follow each other. NULL after the last.
const Route *route_sibling(const Route *route);

// These set `error`, and return false.
bool routes_refuse_path(const char *path, ApiError *error);
bool routes_refuse_for_stopping(ApiError *error);
