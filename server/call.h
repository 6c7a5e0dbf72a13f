// A call: one generating request, from its body to the end of its reply, in any dialect.
//
//   the pool: parse, template, tokenize, submit    the engine: tokens    the loop: events, bytes
//
// A call frees itself, and cancels its generation if the client leaves. For the loop's thread.
#pragma once

#include "server/api/api.h"
#include "server/http.h"
#include "server/slot.h"

// Takes the exchange's body. `slot` must stay ready until the loop has no calls left.
void call_start(uv_loop_t *loop, const Slot *slot, const Dialect *dialect, Exchange *exchange);
// Replies with `error`, in the dialect's shape.
void call_refuse(Exchange *exchange, const Dialect *dialect, const ApiError *error);
