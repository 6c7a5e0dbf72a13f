// A lookup: one request about a stored response, from its path to its last byte. It asks the
// archive in jobs. One that streams waits for more events, and counts against the callers' limits
// as a call does. A lookup frees itself. For the loop's thread.
#pragma once

#include "server/http/http.h"
#include "server/routes/calls.h"

typedef enum {
    LOOKUP_NONE,
    LOOKUP_GET,
    LOOKUP_LIST_INPUTS,
    LOOKUP_CANCEL,
    LOOKUP_DELETE,
} LookupKind;

// Replies in the end.
void lookup_start(Calls *calls, Exchange *exchange, const Caller *caller, LookupKind kind, Text id);
// Answers the request that has made a background response, from the next lookups_tell on. False if
// memory runs out.
bool lookup_follow(Calls *calls, Exchange *exchange, const Caller *caller, const char *id,
                   bool streams);
// The archive has news of a response or, with a `failure`, will have none.
void lookups_tell(Calls *calls, const char *id, const ApiError *failure);
