// Counts and times the tokens in a server's streamed answer to a query. A reply must not move
// between reply_start and reply_free. One thread at a time.
#pragma once

#include "server/commands/bench/target.h"
#include "server/commands/client/events.h"

typedef struct {
    Query *query;
    Events events; // which take the answer's bytes
    bool counted;  // the server has sent its own count of tokens
    bool finished;
} Reply;

void reply_start(Reply *reply, Query *query);
// False unless the bytes so far were a whole answer.
bool reply_end(const Reply *reply, Error *error);
void reply_free(Reply *reply);
