// The dialect of llama-server's /infill, which editors use to complete code at the cursor.
#pragma once

#include "server/api/api.h"

extern const Dialect LLAMA_INFILL;
