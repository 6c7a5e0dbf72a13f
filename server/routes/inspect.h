// The routes that show what a model would read, without waking it. For the loop's thread.
#pragma once

#include "server/routes/ticket.h"

TicketHandler inspect_template, inspect_tokenize, inspect_detokenize;
