// `pagoda bench`: measures prefill, decode and many streams, on this process's engine or on any
// OpenAI-compatible server, and prints the result on standard output. For the main thread.
#pragma once

#include "base/error.h"
#include "config/settings.h"

bool bench_run(const Settings *settings, Error *error);
