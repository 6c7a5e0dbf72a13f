// The HTTP client of the commands that talk to a server. A connection owns its memory, and belongs
// to one thread. Waiting ends early once that thread's flag of base/cancel.h is raised.
#pragma once

#include "base/libcurl.h"
#include "server/commands/client/events.h"

enum { HTTP_OK = 200, HTTP_UNAUTHORIZED = 401, HTTP_NOT_FOUND = 404 };

typedef struct {
    const char *url; // with no slash or "/v1" at its end
    long status;     // of the transfer that ended last; 0 if it got no answer
    bool is_loopback;
    CURLM *multi;
    struct curl_slist *headers;
    Arena arena;
} Connection;

// One request. Fill in the first members, and leave the others zero.
typedef struct {
    const char *path;
    Events *events;       // takes a successful answer; NULL keeps it in `body`
    long silence_seconds; // how long the server may send nothing; 0 is no limit
    size_t limit_bytes;   // of the answer; 0 is 16 MiB, or no limit for `events`

    CURL *handle;
    Buffer body;
    size_t received_bytes;
    Error error; // why the answer was cut off
    char failure_text[CURL_ERROR_SIZE];
} Transfer;

// `key` may be NULL. Close the connection even if this fails.
bool connection_open(Connection *connection, const char *url, const char *key, Error *error);
void connection_close(Connection *connection);

// A POST of `body`, which is deleted, or a GET if that is NULL. Free the transfer even if this
// fails.
bool transfer_start(Transfer *transfer, Connection *connection, cJSON *body, Error *error);
void transfer_free(Transfer *transfer, Connection *connection);
// Returns when every started transfer has ended well, or one has not. A prompt that was refused as
// too long gives ERROR_CONTEXT_FULL.
bool connection_wait(Connection *connection, Error *error);

// Starts one transfer, waits for it and frees it. Unless `reply` is NULL it gets the answer's JSON,
// which lasts as long as the connection.
bool connection_ask(Connection *connection, Transfer transfer, cJSON *body, const Json **reply,
                    Error *error);
// The body {"model": NAME}.
cJSON *connection_name_model(const char *name);
