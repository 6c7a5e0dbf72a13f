// A call: one generating request, from its ticket to the end of its reply, in any dialect.
//
//   the pool: read, template, tokenize, submit    the engine: tokens    the loop: events, bytes
//
// A call frees itself, and cancels its generation if the client leaves. For the loop's thread.
#pragma once

#include "server/routes/ticket.h"

TicketHandler call_start;
