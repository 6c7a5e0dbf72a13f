// Reads a server's streamed answer to a query, as server-sent events, however its bytes are cut.
// Start from `Reply reply = {.query = query}`, and free with reply_free. One thread at a time.
#pragma once

#include "server/commands/bench/target.h"

typedef struct {
    Query *query;
    Buffer line;  // the bytes since the last line break
    bool counted; // the server has sent its own count of tokens
    bool finished;
} Reply;

// Takes the next bytes, which arrived at `now_seconds`.
bool reply_feed(Reply *reply, Text bytes, double now_seconds, Error *error);
// False unless the bytes so far were a whole answer.
bool reply_end(const Reply *reply, Error *error);
void reply_free(Reply *reply);

// The message in an error body, in any of the forms that servers use, or else `otherwise`.
Text reply_error_message(const Json *body, Text otherwise);
