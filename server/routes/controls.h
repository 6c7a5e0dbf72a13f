// The routes that put models to sleep, wake, load and unload them. Each replies when that is done,
// and goes on if its client leaves. For the loop's thread.
#pragma once

#include "server/api/api.h"
#include "server/http/http.h"
#include "server/slots/slots.h"

// vLLM's, for one model or for all.
void controls_sleep(Slots *slots, Exchange *exchange);
void controls_wake(Slots *slots, Exchange *exchange);
// llama-server's.
void controls_load(Slots *slots, Exchange *exchange);
void controls_unload(Slots *slots, Exchange *exchange);

// For all routes whose body is parsed on the loop, and so has to be small. The second gives an
// object, or NULL for a fault or an empty body.
bool controls_check_body_size(Exchange *exchange, size_t most_bytes, ApiError *error);
const Json *controls_parse_body(Exchange *exchange, size_t most_bytes, Arena *arena,
                                ApiError *error);
