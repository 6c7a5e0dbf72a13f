// HTTP: libmicrohttpd, driven by a libuv loop. It moves bytes and knows no route.
//
// An Exchange is one request and its reply. It belongs to this module, and its handler may use it
// until the reply is complete or `on_leave` is called. Only the loop's thread may call any of this.
#pragma once

#include <uv.h>

#include "base/buffer.h"
#include "server/http/quota.h"

#define HTTP_MAX_UPLOAD_BYTES ((size_t)2 << 30)

enum {
    HTTP_MAX_BODY_BYTES = 64 << 20,
    HTTP_STATUS_COUNT = 600,
};

typedef struct Http Http;
typedef struct Exchange Exchange;

typedef struct {
    const char *method, *path;
    Buffer body;
} HttpRequest;

typedef enum { HTTP_BODY_TOO_LARGE, HTTP_NO_MEMORY } HttpExcess;

typedef struct {
    size_t connection_count, exchange_count;
    size_t held_count;        // exchanges between exchange_hold and the end of their reply
    size_t body_bytes;        // of the requests that have not ended
    uint64_t displaced_count; // connections that were closed to make room for others
    // A request that timed out counts as 408, and one whose client left as 499.
    uint64_t request_counts[HTTP_STATUS_COUNT];
} HttpStats;

typedef struct {
    const char *host;
    int port, timeout_seconds;
    int max_connections;  // past this, the one goes that has waited longest for its client
    Quota *memory;        // counts the bodies that no handler has taken, and unsent replies
    Quota *upload_memory; // counts the bodies that are uploads, in place of `memory`
    const char *certificate_file, *private_key_file; // both NULL, or both PEM files for TLS
    // Called before the body is read. If it replies, the body is not kept and no other call
    // follows.
    void (*admit)(void *context, Exchange *exchange);
    // Called in place of `handle` when a body passes a limit, or with `wanted_bytes` of 0 when it
    // has lost its memory to another request. It must reply.
    void (*refuse)(void *context, Exchange *exchange, HttpExcess excess, size_t wanted_bytes);
    // Called with the whole body. It replies at once, or calls exchange_hold and replies later.
    void (*handle)(void *context, Exchange *exchange);
    void *context;
} HttpOptions;

// Listens, and serves while the loop runs.
Http *http_start(uv_loop_t *loop, const HttpOptions *options, Error *error);
// "http://127.0.0.1:8080", with the port that was really bound.
const char *http_url(const Http *http);
bool http_is_loopback(const Http *http);
const HttpStats *http_stats(const Http *http);
// Closes every connection. The loop frees the rest.
void http_stop(Http *http);

HttpRequest *exchange_request(Exchange *exchange);
// Moves the body out. Its memory is then the taker's to count.
Buffer exchange_take_body(Exchange *exchange);
// As buffer_free, but without holding the loop up while the system takes back a gigabyte.
void http_free_body(Buffer *body);
// A hash of the client's address; for IPv6, of its network.
uint64_t exchange_address_hash(const Exchange *exchange);
// Whether the client is on loopback, and does not say that it is another one's proxy.
bool exchange_is_local(const Exchange *exchange);
// Whose share its memory comes from. `admit` sets it.
void exchange_set_caller(Exchange *exchange, uint64_t caller);
// For `admit`: the body has a file, so HTTP_MAX_UPLOAD_BYTES and `upload_memory` are its limits.
void exchange_expect_upload(Exchange *exchange);
// NULL if the request has no such header.
const char *exchange_header(const Exchange *exchange, const char *name);
// A value from the query, or NULL.
const char *exchange_query(const Exchange *exchange, const char *name);
// Whether it has a Transfer-Encoding other than "chunked". `admit` must refuse such a request.
bool exchange_has_unknown_framing(const Exchange *exchange);
// Sets what the request's log line says after its status.
void exchange_note(Exchange *exchange, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
// Adds the name of a model to that line.
void exchange_name_model(Exchange *exchange, const char *name);
// Leaves the request out of the log unless it fails: for what a page asks again and again.
void exchange_skip_log(Exchange *exchange);

// `on_leave` is called if the connection ends before the reply is complete. Until then
// `on_drained`, which may be NULL, is called whenever all that was streamed has been sent.
void exchange_hold(Exchange *exchange, void (*on_leave)(void *context),
                   void (*on_drained)(void *context), void *context);
// The whole reply: JSON, unless a Content-Type header is added. Takes the bytes of `body`; a failed
// buffer drops the connection.
void exchange_reply(Exchange *exchange, int status, Buffer *body);
// Adds a header to the reply, before or right after exchange_reply.
void exchange_add_header(Exchange *exchange, const char *name, const char *value);
// The next part of a 200 reply: server-sent events, unless a Content-Type header was added before.
// Takes the bytes of `events`, and keeps them for as long as the client needs. The reply is
// complete after the part that `is_last`.
void exchange_stream(Exchange *exchange, Buffer *events, bool is_last);
size_t exchange_unsent_bytes(const Exchange *exchange);
