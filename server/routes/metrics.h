// The server's numbers in Prometheus's text format. For the loop's thread.
#pragma once

#include "server/http/http.h"
#include "server/routes/calls.h"

#define METRICS_CONTENT_TYPE "text/plain; version=0.0.4; charset=utf-8"

void metrics_write(const Calls *calls, const HttpStats *http, Buffer *out);
