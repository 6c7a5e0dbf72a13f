// The server's numbers in Prometheus's text format. For the loop's thread.
#pragma once

#include "engine/engine.h"
#include "server/http.h"

#define METRICS_CONTENT_TYPE "text/plain; version=0.0.4; charset=utf-8"

void metrics_write(Engine *engine, const HttpStats *http, Buffer *out);
