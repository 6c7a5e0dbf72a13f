#include "server/http.h"

#include <microhttpd.h>
#include <stdarg.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/queue.h>

#include "base/common.h"
#include "base/log.h"
#include "server/listener.h"

enum {
    // A refused body is read and thrown away, since most clients send all of it before they look
    // for a reply. Past this size the connection is dropped instead.
    MAX_DISCARD_BYTES = 16 * HTTP_MAX_BODY_BYTES,
    STREAM_BLOCK_BYTES = 16 << 10,
};

struct Http {
    HttpOptions options;
    Listener listener;
    uv_loop_t *loop;
    struct MHD_Daemon *daemon;
    // Three reasons to run the daemon: its sockets, its next timeout, and work that is due now. A
    // timer of 0 would serve for the last, but starves the rest of the loop.
    uv_poll_t sockets;
    uv_timer_t timer;
    uv_idle_t idle;
    int handle_count;
    LIST_HEAD(, Exchange) exchanges;
};

struct Exchange {
    Http *http;
    LIST_ENTRY(Exchange) link;
    struct MHD_Connection *connection;
    HttpRequest request;
    size_t received_bytes;
    bool handled;

    // A connection is suspended while it has nothing to send. The daemon then ignores its socket,
    // so this watches for the client leaving. It exists exactly while the connection is suspended.
    uv_poll_t *watcher;
    void (*on_leave)(void *context);
    void *context;
    bool dropped; // the connection is to be closed

    int status;                    // 0 until there is a reply
    struct MHD_Response *response; // until the daemon has it
    Buffer stream;
    size_t stream_sent_bytes;
    bool stream_ended;

    double start_seconds;
    char label[128], note[192]; // for the log
};

// ---- Running the daemon ----

static void http_on_idle(uv_idle_t *idle);
static void http_on_timer(uv_timer_t *timer);

static void http_run_soon(Http *http) {
    uv_idle_start(&http->idle, http_on_idle);
}

static void http_run(Http *http) {
    uv_idle_stop(&http->idle);
    uv_timer_stop(&http->timer);
    MHD_run(http->daemon);
    MHD_UNSIGNED_LONG_LONG timeout_ms;
    if (MHD_get_timeout(http->daemon, &timeout_ms) != MHD_YES) return;
    if (timeout_ms) {
        uv_timer_start(&http->timer, http_on_timer, timeout_ms, 0);
    } else {
        http_run_soon(http);
    }
}

static void http_on_idle(uv_idle_t *idle) {
    http_run(idle->data);
}

static void http_on_timer(uv_timer_t *timer) {
    http_run(timer->data);
}

static void http_on_sockets(uv_poll_t *sockets, int status, int events) {
    (void)status, (void)events;
    http_run(sockets->data);
}

// ---- Suspending ----

static void watcher_on_closed(uv_handle_t *watcher) {
    free(watcher);
}

static void exchange_resume(Exchange *exchange) {
    if (!exchange->watcher) return;
    // First, because the daemon may close the socket as soon as it has it back.
    uv_close((uv_handle_t *)exchange->watcher, watcher_on_closed);
    exchange->watcher = NULL;
    MHD_resume_connection(exchange->connection);
    http_run_soon(exchange->http);
}

static void exchange_drop(Exchange *exchange) {
    exchange->dropped = true;
    exchange_resume(exchange);
}

// A reset comes as an error with no events, so any call means that the client has left.
static void watcher_on_event(uv_poll_t *watcher, int status, int events) {
    (void)status, (void)events;
    exchange_drop(watcher->data);
}

static bool exchange_suspend(Exchange *exchange) {
    int socket = MHD_get_connection_info(exchange->connection, MHD_CONNECTION_INFO_CONNECTION_FD)
                     ->connect_fd;
    uv_poll_t *watcher = malloc(sizeof *watcher);
    if (!watcher || uv_poll_init_socket(exchange->http->loop, watcher, socket)) {
        free(watcher);
        return false;
    }
    watcher->data = exchange;
    exchange->watcher = watcher;
    uv_poll_start(watcher, UV_DISCONNECT, watcher_on_event);
    MHD_suspend_connection(exchange->connection);
    return true;
}

// ---- Requests ----

static Exchange *exchange_create(Http *http, struct MHD_Connection *connection, const char *method,
                                 const char *path) {
    Exchange *exchange = malloc(sizeof *exchange);
    if (!exchange) return NULL;
    *exchange = (Exchange){.http = http,
                           .connection = connection,
                           .request = {method, path},
                           .start_seconds = clock_seconds()};
    snprintf(exchange->label, sizeof exchange->label, "%.16s %.100s", method, path);
    LIST_INSERT_HEAD(&http->exchanges, exchange, link);
    return exchange;
}

static enum MHD_Result exchange_queue_response(Exchange *exchange) {
    enum MHD_Result result =
        MHD_queue_response(exchange->connection, (unsigned)exchange->status, exchange->response);
    MHD_destroy_response(exchange->response);
    exchange->response = NULL;
    return result;
}

static enum MHD_Result exchange_on_head(Exchange *exchange) {
    const char *length = exchange_header(exchange, MHD_HTTP_HEADER_CONTENT_LENGTH);
    const char *expect = exchange_header(exchange, MHD_HTTP_HEADER_EXPECT);
    exchange->request.too_large = length && strtoull(length, NULL, 10) > HTTP_MAX_BODY_BYTES;
    exchange->http->options.admit(exchange->http->options.context, exchange);
    // Only a client that waits for leave to send its body can hear a refusal before sending it.
    if (exchange->response && expect && !strcasecmp(expect, "100-continue"))
        return exchange_queue_response(exchange);
    return MHD_YES;
}

static enum MHD_Result exchange_on_data(Exchange *exchange, const char *data, size_t size) {
    exchange->received_bytes += size;
    if (exchange->status) return exchange->received_bytes <= MAX_DISCARD_BYTES ? MHD_YES : MHD_NO;
    if (exchange->received_bytes > HTTP_MAX_BODY_BYTES) {
        exchange->request.too_large = true;
        buffer_free(&exchange->request.body);
        exchange->http->options.admit(exchange->http->options.context, exchange);
    } else {
        buffer_append(&exchange->request.body, data, size);
    }
    return exchange->request.body.failed ? MHD_NO : MHD_YES;
}

// Called at the end of the body, and again after each resume until there is a response.
static enum MHD_Result exchange_on_body(Exchange *exchange) {
    if (!exchange->status && !exchange->handled) {
        exchange->handled = true;
        exchange->http->options.handle(exchange->http->options.context, exchange);
    }
    if (exchange->response) return exchange_queue_response(exchange);
    return !exchange->dropped && exchange_suspend(exchange) ? MHD_YES : MHD_NO;
}

static enum MHD_Result http_on_request(void *http, struct MHD_Connection *connection,
                                       const char *path, const char *method, const char *version,
                                       const char *data, size_t *data_size, void **state) {
    (void)version;
    Exchange *exchange = *state;
    if (!exchange) {
        *state = exchange = exchange_create(http, connection, method, path);
        return exchange ? exchange_on_head(exchange) : MHD_NO;
    }
    if (exchange->dropped) return MHD_NO;
    size_t size = *data_size;
    *data_size = 0;
    return size ? exchange_on_data(exchange, data, size) : exchange_on_body(exchange);
}

static void exchange_log(const Exchange *exchange, enum MHD_RequestTerminationCode reason) {
    char outcome[16];
    if (reason == MHD_REQUEST_TERMINATED_COMPLETED_OK) {
        snprintf(outcome, sizeof outcome, "%d", exchange->status);
    } else {
        bool timed_out = reason == MHD_REQUEST_TERMINATED_TIMEOUT_REACHED;
        snprintf(outcome, sizeof outcome, timed_out ? "timed out" : "cancelled");
    }
    log_info("%s %s in %.0f ms%s%s", exchange->label, outcome,
             (clock_seconds() - exchange->start_seconds) * 1e3, *exchange->note ? ": " : "",
             exchange->note);
}

static void http_on_request_end(void *http, struct MHD_Connection *connection, void **state,
                                enum MHD_RequestTerminationCode reason) {
    (void)http, (void)connection;
    Exchange *exchange = *state;
    if (!exchange) return;
    if (exchange->on_leave) exchange->on_leave(exchange->context);
    exchange_log(exchange, reason);
    if (exchange->response) MHD_destroy_response(exchange->response);
    LIST_REMOVE(exchange, link);
    buffer_free(&exchange->request.body);
    buffer_free(&exchange->stream);
    free(exchange);
    *state = NULL;
}

HttpRequest *exchange_request(Exchange *exchange) {
    return &exchange->request;
}

const char *exchange_header(const Exchange *exchange, const char *name) {
    return MHD_lookup_connection_value(exchange->connection, MHD_HEADER_KIND, name);
}

void exchange_note(Exchange *exchange, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(exchange->note, sizeof exchange->note, format, arguments);
    va_end(arguments);
}

void exchange_hold(Exchange *exchange, void (*on_leave)(void *context), void *context) {
    exchange->on_leave = on_leave;
    exchange->context = context;
}

// ---- Replies ----

void exchange_add_header(Exchange *exchange, const char *name, const char *value) {
    if (!exchange->response || MHD_add_response_header(exchange->response, name, value) != MHD_YES)
        exchange_drop(exchange);
}

void exchange_reply(Exchange *exchange, int status, Buffer *body) {
    exchange->status = status;
    exchange->on_leave = NULL;
    if (!body->failed) {
        exchange->response =
            MHD_create_response_from_buffer(body->size, body->data, MHD_RESPMEM_MUST_COPY);
    }
    buffer_free(body);
    exchange_add_header(exchange, MHD_HTTP_HEADER_CONTENT_TYPE, "application/json");
    exchange_resume(exchange);
}

static ssize_t exchange_read_stream(void *context, uint64_t position, char *out, size_t capacity) {
    (void)position;
    Exchange *exchange = context;
    if (exchange->dropped) return MHD_CONTENT_READER_END_WITH_ERROR;
    size_t size = MIN(capacity, exchange->stream.size - exchange->stream_sent_bytes);
    if (!size) {
        if (exchange->stream_ended) return MHD_CONTENT_READER_END_OF_STREAM;
        return exchange_suspend(exchange) ? 0 : MHD_CONTENT_READER_END_WITH_ERROR;
    }
    memcpy(out, exchange->stream.data + exchange->stream_sent_bytes, size);
    exchange->stream_sent_bytes += size;
    if (exchange->stream_sent_bytes == exchange->stream.size) {
        buffer_truncate(&exchange->stream, 0);
        exchange->stream_sent_bytes = 0;
    }
    return (ssize_t)size;
}

static void exchange_start_stream(Exchange *exchange) {
    exchange->status = MHD_HTTP_OK;
    exchange->response = MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, STREAM_BLOCK_BYTES,
                                                           exchange_read_stream, exchange, NULL);
    exchange_add_header(exchange, MHD_HTTP_HEADER_CONTENT_TYPE, "text/event-stream");
    exchange_add_header(exchange, MHD_HTTP_HEADER_CACHE_CONTROL, "no-cache");
    exchange_add_header(exchange, "X-Accel-Buffering", "no"); // or nginx holds the events back
}

void exchange_stream(Exchange *exchange, Buffer *events, bool is_last) {
    if (!exchange->status) exchange_start_stream(exchange);
    buffer_append_text(&exchange->stream, buffer_text(events));
    exchange->dropped |= events->failed || exchange->stream.failed;
    buffer_free(events);
    exchange->stream_ended = is_last;
    if (is_last) exchange->on_leave = NULL;
    exchange_resume(exchange);
}

// ---- Starting and stopping ----

static bool http_start_daemon(Http *http, Error *error) {
    // The daemon owns the listening socket from here on, even if it fails.
    http->daemon = MHD_start_daemon(MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME, 0, NULL, NULL,
                                    http_on_request, http, MHD_OPTION_LISTEN_SOCKET,
                                    http->listener.socket, MHD_OPTION_NOTIFY_COMPLETED,
                                    http_on_request_end, http, MHD_OPTION_CONNECTION_TIMEOUT,
                                    (unsigned)http->options.timeout_seconds, MHD_OPTION_END);
    if (!http->daemon) return error_errno(error, "cannot start the HTTP server");
    int epoll = MHD_get_daemon_info(http->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    int status = uv_poll_init(http->loop, &http->sockets, epoll);
    if (!status) return true;
    MHD_stop_daemon(http->daemon);
    return error_set(error, ERROR_SYSTEM, "cannot start the HTTP server: %s", uv_strerror(status));
}

Http *http_start(uv_loop_t *loop, const HttpOptions *options, Error *error) {
    Http *http = malloc(sizeof *http);
    if (!http) {
        error_memory(error);
        return NULL;
    }
    *http = (Http){.options = *options, .loop = loop};
    if (!listener_open(&http->listener, options->host, options->port, error) ||
        !http_start_daemon(http, error)) {
        free(http);
        return NULL;
    }
    uv_timer_init(loop, &http->timer);
    uv_idle_init(loop, &http->idle);
    http->sockets.data = http->timer.data = http->idle.data = http;
    uv_poll_start(&http->sockets, UV_READABLE, http_on_sockets);
    http_run_soon(http);
    return http;
}

const char *http_url(const Http *http) {
    return http->listener.url;
}

static void http_on_handle_closed(uv_handle_t *handle) {
    Http *http = handle->data;
    if (--http->handle_count == 0) free(http);
}

void http_stop(Http *http) {
    // MHD_stop_daemon aborts the process if any connection is suspended.
    Exchange *exchange;
    LIST_FOREACH(exchange, &http->exchanges, link) exchange_drop(exchange);
    uv_handle_t *handles[] = {(uv_handle_t *)&http->sockets, (uv_handle_t *)&http->timer,
                              (uv_handle_t *)&http->idle};
    http->handle_count = COUNT_OF(handles);
    for (size_t i = 0; i < COUNT_OF(handles); i++) uv_close(handles[i], http_on_handle_closed);
    MHD_stop_daemon(http->daemon);
}
