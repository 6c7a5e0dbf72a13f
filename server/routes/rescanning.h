// Holds a request that lists or names models until the catalog has been rescanned. For the loop's
// thread.
#pragma once

#include "server/http/http.h"
#include "server/slots/slots.h"

// Calls `handle` then, unless the client has left; or at once, if no rescan could change anything.
void rescanning_start(Slots *slots, Exchange *exchange,
                      void (*handle)(void *context, Exchange *exchange), void *context);
