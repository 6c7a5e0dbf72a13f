// The files of webui/, which are part of the binary. For the loop's thread.
#pragma once

#include "server/http/http.h"

// Replies with the file at "/" or below "/ui/". False if there is none.
bool webui_reply(Exchange *exchange);
