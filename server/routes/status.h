// GET /status: all that the server is doing, without any user's text. Asking wakes no model and
// keeps none awake. For the loop's thread.
#pragma once

#include "server/http/http.h"
#include "server/slots/slots.h"

void status_reply(Slots *slots, Exchange *exchange);
