// The routes that put models to sleep, wake, load and unload them. Each replies when that is done,
// and goes on if its client leaves. For the loop's thread.
#pragma once

#include "server/http/http.h"
#include "server/slots/slots.h"

// vLLM's, for one model or for all.
void controls_sleep(Slots *slots, Exchange *exchange);
void controls_wake(Slots *slots, Exchange *exchange);
// llama-server's.
void controls_load(Slots *slots, Exchange *exchange);
void controls_unload(Slots *slots, Exchange *exchange);
