// What --help prints.
#pragma once

#include "base/buffer.h"
#include "config/settings.h"

// Appends the help for `command`, or the general help for COMMAND_NONE.
void help_write(Command command, Buffer *out);
