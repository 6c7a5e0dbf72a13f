// llama-server's resumable streams. With --resumable-streams, a chat that has an X-Conversation-Id
// goes on if its client leaves, and its events are kept for a while, to be read again.
//
// A stream belongs to its caller, and has one reader at a time: the newest. It frees itself. For
// the loop's thread.
#pragma once

#include "server/routes/call.h"

// False, with nothing done, if the request does not ask for this or the server does not offer it.
bool llama_streams_start(Calls *calls, Exchange *exchange, const Caller *caller);
// GET and DELETE of /v1/stream?conv_id=ID
void llama_streams_read(Calls *calls, Exchange *exchange, const Caller *caller);
void llama_streams_cancel(Calls *calls, Exchange *exchange, const Caller *caller);
// Ends all of them, once the connections are closed.
void llama_streams_stop(Calls *calls);
