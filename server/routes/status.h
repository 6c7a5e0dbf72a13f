// GET /status: all that the server is doing, without any user's text. Asking wakes no model and
// keeps none awake. For the loop's thread.
#pragma once

#include "server/http/caller.h"
#include "server/http/http.h"
#include "server/slots/slots.h"

// It lists only the caller's own requests, or all of them for an admin key.
void status_reply(Slots *slots, Exchange *exchange, const Caller *caller);
