// Reads a server's stream of JSON events, however its bytes are cut: server-sent events, or lines
// of JSON as in Ollama's API. Fill in the first members, and free with events_free. One thread at a
// time.
#pragma once

#include "base/json.h"

typedef struct {
    // The event lasts only for the call. False ends the stream.
    bool (*on_event)(void *context, const Json *event, Error *error);
    void *context;
    bool is_json_lines;
    Buffer line; // the bytes since the last line break
} Events;

// Takes the next bytes. An event that reports an error fails with its message.
bool events_feed(Events *events, Text bytes, Error *error);
void events_free(Events *events);

// The message in an error body, in any of the forms that servers use, or else `otherwise`.
Text events_error_message(const Json *body, Text otherwise);
