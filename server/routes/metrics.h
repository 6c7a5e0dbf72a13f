// The server's numbers in Prometheus's text format. For the loop's thread.
#pragma once

#include "server/http/http.h"
#include "server/slots/slots.h"

#define METRICS_CONTENT_TYPE "text/plain; version=0.0.4; charset=utf-8"

void metrics_write(const Slots *slots, const HttpStats *http, Buffer *out);
