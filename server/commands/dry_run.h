// `pagoda serve --dry-run`: prints each model's plan, and reads no weights. For the loop's thread,
// before the loop has run.
#pragma once

#include "server/slots/slots.h"

// Fails if a model would not load, after it has been through all. The slots stay unloaded.
bool dry_run(Slots *slots, Error *error);
