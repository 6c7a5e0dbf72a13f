// Takes a request to its route's handler, or refuses it: if possible, before its body has come.
//
// These are the handlers of HttpOptions, and their context is a Routes. For the loop's thread.
#pragma once

#include "server/routes/routes.h"

void dispatch_admit(void *context, Exchange *exchange);
void dispatch_refuse(void *context, Exchange *exchange, HttpExcess excess, size_t wanted_bytes);
void dispatch_handle(void *context, Exchange *exchange);
