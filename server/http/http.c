#include "server/http/http.h"

#include <inttypes.h>
#include <microhttpd.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/queue.h>
#include <sys/random.h>

#include "base/common.h"
#include "base/log.h"
#include "server/http/listener.h"
#include "server/http/peer.h"
#include "server/http/tls.h"

enum {
    // A refused body is read and thrown away, since most clients send all of it before they look
    // for a reply. Past this size, or that of an upload, the connection is dropped instead.
    MAX_DISCARD_BYTES = 4 * HTTP_MAX_BODY_BYTES,
    STREAM_BLOCK_BYTES = 16 << 10,
    // A body gets the timeout, and one second more for each of these that has come.
    MIN_UPLOAD_BYTES_PER_SECOND = 16 << 10,
    CONNECTION_BYTES = 32 << 10, // the daemon's buffer, in which a request's head has to fit
    CLOSING_CONNECTIONS = 8,     // that have had to make room, and that the daemon still counts
    FREE_BODY_BYTES = 4096,      // an admin command gets in, however full the memory is
    STATUS_CLIENT_LEFT = 499,    // nginx's number, which dashboards know
};

struct Http {
    HttpOptions options;
    Listener listener;
    char url[160];
    uv_loop_t *loop;
    Error complaint; // the daemon's first
    HttpStats stats;
    uint64_t id_state;
    struct MHD_Daemon *daemon;
    // Three reasons to run the daemon: its sockets, its next timeout, and work that is due now. A
    // timer of 0 would serve for the last, but starves the rest of the loop.
    uv_poll_t sockets;
    uv_timer_t timer;
    uv_idle_t idle;
    int handle_count;
    Peers peers;
    LIST_HEAD(, Exchange) exchanges;
};

struct Exchange {
    Http *http;
    LIST_ENTRY(Exchange) link;
    struct MHD_Connection *connection;
    HttpRequest request;
    Peer *peer;
    size_t received_bytes, body_bytes;
    Claim memory, upload_memory;
    bool is_upload, handled;

    // A connection is suspended while it has nothing to send. The daemon then ignores its socket,
    // so this watches for the client leaving. It exists exactly while the connection is suspended.
    uv_poll_t *watcher;
    void (*on_leave)(void *context), (*on_drained)(void *context);
    void *context;
    bool dropped; // the connection is to be closed

    int status;                    // 0 until there is a reply
    struct MHD_Response *response; // until the daemon has it
    Buffer headers;                // names and values, each with its NUL
    Buffer outgoing;               // a stream, or a long reply
    size_t sent_bytes;             // of that
    bool has_ended;                // nothing more is added to it

    double start_seconds;
    char id[24], method[16], path[100], note[256], model[128]; // for the log
    bool skips_log;
};

// ---- Running the daemon ----

static void http_on_idle(uv_idle_t *idle);
static void http_on_timer(uv_timer_t *timer);

static void http_run_soon(Http *http) {
    if (!uv_is_closing((uv_handle_t *)&http->idle)) uv_idle_start(&http->idle, http_on_idle);
}

static void http_run(Http *http) {
    uv_idle_stop(&http->idle);
    uv_timer_stop(&http->timer);
    MHD_run(http->daemon);
    quota_settle(http->options.memory); // replies are counted without asking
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

// ---- Connections ----

static void handle_free(uv_handle_t *handle) {
    free(handle);
}

static void http_on_connection(void *context, struct MHD_Connection *connection, void **state,
                               enum MHD_ConnectionNotificationCode code) {
    Http *http = context;
    if (code == MHD_CONNECTION_NOTIFY_STARTED) {
        http->stats.connection_count++;
        int socket =
            MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
        http->stats.displaced_count +=
            peers_make_room(&http->peers, (size_t)http->options.max_connections);
        *state = peer_create(&http->peers, http->loop, socket, http->options.timeout_seconds);
        return;
    }
    http->stats.connection_count--;
    if (*state) peer_free(*state);
    http_run_soon(http); // a daemon that was full listens again only on its next run
}

// ---- Suspending ----

static void exchange_resume(Exchange *exchange) {
    if (!exchange->watcher) return;
    // First, because the daemon may close the socket as soon as it has it back.
    uv_close((uv_handle_t *)exchange->watcher, handle_free);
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
    uv_poll_t *watcher = malloc(sizeof *watcher);
    if (!watcher || uv_poll_init_socket(exchange->http->loop, watcher, exchange->peer->socket)) {
        free(watcher);
        return false;
    }
    watcher->data = exchange;
    exchange->watcher = watcher;
    uv_poll_start(watcher, UV_DISCONNECT, watcher_on_event);
    MHD_suspend_connection(exchange->connection);
    return true;
}

// ---- Memory ----

// The client has just sent or read something, or is from now on expected to.
static void exchange_await_client(Exchange *exchange) {
    exchange->memory.waiting_seconds = exchange->upload_memory.waiting_seconds = clock_seconds();
    if (!exchange->on_leave) peer_set_waiting(exchange->peer, true);
}

static void exchange_count_memory(Exchange *exchange) {
    size_t bytes = exchange->request.body.size, upload_bytes = exchange->is_upload ? bytes : 0;
    claim_set(&exchange->upload_memory, upload_bytes);
    claim_set(&exchange->memory, bytes - upload_bytes + exchange->outgoing.size);
}

static void *free_on_thread(void *data) {
    free(data);
    return NULL;
}

void http_free_body(Buffer *body) {
    pthread_t thread;
    if (body->size > HTTP_MAX_BODY_BYTES &&
        !pthread_create(&thread, NULL, free_on_thread, body->data)) {
        pthread_detach(thread);
        body->data = NULL;
    }
    buffer_free(body);
}

static void exchange_free_body(Exchange *exchange) {
    http_free_body(&exchange->request.body);
    exchange_count_memory(exchange);
    exchange->http->stats.body_bytes -= exchange->body_bytes;
    exchange->body_bytes = 0;
}

static void exchange_refuse_body(Exchange *exchange, HttpExcess excess, size_t wanted_bytes) {
    const HttpOptions *options = &exchange->http->options;
    exchange_free_body(exchange);
    options->refuse(options->context, exchange, excess, wanted_bytes);
}

static void exchange_on_memory_lost(void *context, const Quota *quota) {
    (void)quota;
    Exchange *exchange = context;
    if (!exchange->status && !exchange->handled) {
        exchange_refuse_body(exchange, HTTP_NO_MEMORY, 0);
        return;
    }
    buffer_free(&exchange->outgoing);
    exchange->sent_bytes = 0;
    exchange_drop(exchange);
    exchange->http->stats.displaced_count += peer_drop(exchange->peer);
}

// ---- Requests ----

static Exchange *exchange_create(Http *http, struct MHD_Connection *connection, const char *method,
                                 const char *path) {
    Peer *peer =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    Exchange *exchange = peer ? malloc(sizeof *exchange) : NULL;
    if (!exchange) return NULL;
    *exchange = (Exchange){
        .http = http,
        .connection = connection,
        .request = {method, path},
        .peer = peer,
        .memory = {http->options.memory, 0, exchange_on_memory_lost, exchange},
        .upload_memory = {http->options.upload_memory, 0, exchange_on_memory_lost, exchange},
        .start_seconds = clock_seconds()};
    snprintf(exchange->id, sizeof exchange->id, "req_%016" PRIx64, random_next(&http->id_state));
    snprintf(exchange->method, sizeof exchange->method, "%s", method);
    snprintf(exchange->path, sizeof exchange->path, "%s", path);
    exchange_add_header(exchange, "X-Request-Id", exchange->id);
    LIST_INSERT_HEAD(&http->exchanges, exchange, link);
    http->stats.exchange_count++;
    return exchange;
}

static bool exchange_write_headers(Exchange *exchange) {
    struct MHD_Response *response = exchange->response;
    if (exchange->headers.failed) return false;
    const char *name = exchange->headers.data, *end = name + exchange->headers.size;
    while (name < end) {
        const char *value = name + strlen(name) + 1;
        if (!MHD_add_response_header(response, name, value)) return false;
        name = value + strlen(value) + 1;
    }
    return MHD_get_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE) ||
           MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, "application/json");
}

static enum MHD_Result exchange_queue_response(Exchange *exchange) {
    bool ok =
        exchange_write_headers(exchange) &&
        MHD_queue_response(exchange->connection, (unsigned)exchange->status, exchange->response);
    MHD_destroy_response(exchange->response);
    exchange->response = NULL;
    return ok ? MHD_YES : MHD_NO;
}

static void exchange_expect_body(Exchange *exchange) {
    double allowed_seconds = exchange->http->options.timeout_seconds +
                             (double)exchange->received_bytes / MIN_UPLOAD_BYTES_PER_SECOND;
    peer_expect_within(exchange->peer, exchange->start_seconds + allowed_seconds - clock_seconds());
    peer_repeat_end(exchange->peer);
    exchange_await_client(exchange);
}

static size_t exchange_most_body_bytes(const Exchange *exchange) {
    return exchange->is_upload ? HTTP_MAX_UPLOAD_BYTES : HTTP_MAX_BODY_BYTES;
}

// An upload gets its whole block at once. The system gives that pages only as they are written.
static void exchange_take_length(Exchange *exchange, size_t length) {
    if (length > exchange_most_body_bytes(exchange)) {
        exchange_refuse_body(exchange, HTTP_BODY_TOO_LARGE, 0);
    } else if (exchange->is_upload &&
               length > quota_limit_for(exchange->upload_memory.quota, length)) {
        exchange_refuse_body(exchange, HTTP_NO_MEMORY, length);
    } else if (exchange->is_upload) {
        buffer_extend(&exchange->request.body, length);
        buffer_truncate(&exchange->request.body, 0);
    }
}

static enum MHD_Result exchange_on_head(Exchange *exchange) {
    size_t length =
        strtoull(exchange_header(exchange, MHD_HTTP_HEADER_CONTENT_LENGTH) ?: "0", NULL, 10);
    const char *expect = exchange_header(exchange, MHD_HTTP_HEADER_EXPECT);
    exchange_expect_body(exchange);
    exchange->http->options.admit(exchange->http->options.context, exchange);
    if (!exchange->status) exchange_take_length(exchange, length);
    // Only a client that waits for leave to send its body can hear a refusal before sending it. But
    // a body whose end cannot be found, or is far off, is not waited for.
    bool is_waiting = expect && !strcasecmp(expect, "100-continue");
    if (exchange->response &&
        (is_waiting || length > MAX_DISCARD_BYTES || exchange_has_unknown_framing(exchange)))
        return exchange_queue_response(exchange);
    return MHD_YES;
}

static enum MHD_Result exchange_on_data(Exchange *exchange, const char *data, size_t size) {
    size_t bytes = exchange->received_bytes += size;
    exchange_expect_body(exchange);
    size_t most_bytes = exchange_most_body_bytes(exchange);
    Claim *claim = exchange->is_upload ? &exchange->upload_memory : &exchange->memory;
    if (exchange->status) return bytes <= MAX(most_bytes, MAX_DISCARD_BYTES) ? MHD_YES : MHD_NO;
    if (bytes > most_bytes) {
        exchange_refuse_body(exchange, HTTP_BODY_TOO_LARGE, 0);
    } else if (bytes > FREE_BODY_BYTES && !claim_ask(claim, bytes)) {
        exchange_refuse_body(exchange, HTTP_NO_MEMORY, bytes);
    } else {
        buffer_append(&exchange->request.body, data, size);
        exchange->body_bytes += size;
        exchange->http->stats.body_bytes += size;
    }
    return exchange->request.body.failed ? MHD_NO : MHD_YES;
}

// Called at the end of the body, and again after each resume until there is a response.
static enum MHD_Result exchange_on_body(Exchange *exchange) {
    uv_timer_stop(&exchange->peer->deadline);
    if (!exchange->status && !exchange->handled) {
        exchange->handled = true;
        exchange->http->options.handle(exchange->http->options.context, exchange);
        buffer_free(&exchange->request.body);
        exchange_count_memory(exchange);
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

static void exchange_record(const Exchange *exchange, enum MHD_RequestTerminationCode reason) {
    int status = exchange->status;
    const char *word = "";
    if (reason == MHD_REQUEST_TERMINATED_TIMEOUT_REACHED || exchange->peer->is_dropped) {
        status = MHD_HTTP_REQUEST_TIMEOUT, word = "timed out";
    } else if (reason != MHD_REQUEST_TERMINATED_COMPLETED_OK || !status) {
        status = STATUS_CLIENT_LEFT, word = "cancelled";
    }
    exchange->http->stats.request_counts[status]++;
    if (exchange->skips_log && !*word) return;

    char number[16];
    snprintf(number, sizeof number, "%d", status);
    int duration_ms = (int)((clock_seconds() - exchange->start_seconds) * 1e3);
    const LogField fields[] = {
        {"id", .string = exchange->id},         {"method", .string = exchange->method},
        {"path", .string = exchange->path},     {"status", .number = status},
        {"duration_ms", .number = duration_ms}, {"model", .string = exchange->model},
    };
    const char *note = exchange->note, *model = exchange->model;
    log_fields(fields, COUNT_OF(fields) - !*model, "%s %s %s %s in %d ms%s%s%s%s", exchange->id,
               exchange->method, exchange->path, *word ? word : number, duration_ms,
               *note ? ": " : "", note, *model ? ", model " : "", model);
}

static void exchange_release(Exchange *exchange) {
    if (exchange->on_leave) exchange->http->stats.held_count--;
    exchange->on_leave = exchange->on_drained = NULL;
    exchange_await_client(exchange);
}

static void http_on_request_end(void *context, struct MHD_Connection *connection, void **state,
                                enum MHD_RequestTerminationCode reason) {
    (void)connection;
    Http *http = context;
    Exchange *exchange = *state;
    if (!exchange) return;
    if (exchange->on_leave) exchange->on_leave(exchange->context);
    exchange_release(exchange);
    exchange_record(exchange, reason);
    peer_expect_within(exchange->peer, http->options.timeout_seconds);
    if (exchange->response) MHD_destroy_response(exchange->response);
    LIST_REMOVE(exchange, link);
    http->stats.exchange_count--;
    buffer_free(&exchange->headers);
    buffer_free(&exchange->outgoing);
    exchange_free_body(exchange);
    free(exchange);
    *state = NULL;
}

HttpRequest *exchange_request(Exchange *exchange) {
    return &exchange->request;
}

Buffer exchange_take_body(Exchange *exchange) {
    Buffer body = exchange->request.body;
    exchange->request.body = (Buffer){0};
    exchange_count_memory(exchange);
    return body;
}

static const struct sockaddr *exchange_address(const Exchange *exchange) {
    return MHD_get_connection_info(exchange->connection, MHD_CONNECTION_INFO_CLIENT_ADDRESS)
        ->client_addr;
}

uint64_t exchange_address_hash(const Exchange *exchange) {
    return peer_hash_address(exchange_address(exchange));
}

bool exchange_is_local(const Exchange *exchange) {
    return address_is_loopback(exchange_address(exchange)) &&
           !exchange_header(exchange, "Forwarded") &&
           !exchange_header(exchange, "X-Forwarded-For") && !exchange_header(exchange, "X-Real-IP");
}

void exchange_set_caller(Exchange *exchange, uint64_t caller) {
    exchange->memory.caller = exchange->upload_memory.caller = caller;
}

void exchange_expect_upload(Exchange *exchange) {
    exchange->is_upload = true;
}

const char *exchange_header(const Exchange *exchange, const char *name) {
    return MHD_lookup_connection_value(exchange->connection, MHD_HEADER_KIND, name);
}

const char *exchange_query(const Exchange *exchange, const char *name) {
    return MHD_lookup_connection_value(exchange->connection, MHD_GET_ARGUMENT_KIND, name);
}

bool exchange_has_unknown_framing(const Exchange *exchange) {
    const char *coding = exchange_header(exchange, MHD_HTTP_HEADER_TRANSFER_ENCODING);
    return coding && strcasecmp(coding, "chunked") != 0;
}

void exchange_note(Exchange *exchange, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(exchange->note, sizeof exchange->note, format, arguments);
    va_end(arguments);
}

void exchange_name_model(Exchange *exchange, const char *name) {
    snprintf(exchange->model, sizeof exchange->model, "%s", name);
}

void exchange_skip_log(Exchange *exchange) {
    exchange->skips_log = true;
}

void exchange_hold(Exchange *exchange, void (*on_leave)(void *context),
                   void (*on_drained)(void *context), void *context) {
    exchange->http->stats.held_count += !exchange->on_leave;
    exchange->on_leave = on_leave;
    exchange->on_drained = on_drained;
    exchange->context = context;
    peer_set_waiting(exchange->peer, false);
}

// ---- Replies ----

void exchange_add_header(Exchange *exchange, const char *name, const char *value) {
    buffer_append(&exchange->headers, name, strlen(name) + 1);
    buffer_append(&exchange->headers, value, strlen(value) + 1);
}

size_t exchange_unsent_bytes(const Exchange *exchange) {
    return exchange->outgoing.size - exchange->sent_bytes;
}

static ssize_t exchange_read_outgoing(void *context, uint64_t position, char *out,
                                      size_t capacity) {
    (void)position;
    Exchange *exchange = context;
    if (exchange->dropped) return MHD_CONTENT_READER_END_WITH_ERROR;
    size_t size = MIN(capacity, exchange_unsent_bytes(exchange));
    if (!size) {
        if (exchange->has_ended) return MHD_CONTENT_READER_END_OF_STREAM;
        return exchange_suspend(exchange) ? 0 : MHD_CONTENT_READER_END_WITH_ERROR;
    }
    memcpy(out, exchange->outgoing.data + exchange->sent_bytes, size);
    exchange->sent_bytes += size;
    exchange_await_client(exchange);
    if (!exchange_unsent_bytes(exchange)) {
        buffer_free(&exchange->outgoing);
        exchange->sent_bytes = 0;
        exchange_count_memory(exchange);
        if (exchange->on_drained) exchange->on_drained(exchange->context);
    }
    return (ssize_t)size;
}

// A short reply goes out with its head, in one write. A long one is read from here block by block,
// which shows whether its client still reads, and lets its memory be taken away.
void exchange_reply(Exchange *exchange, int status, Buffer *body) {
    exchange->status = status;
    exchange->has_ended = exchange->memory.has_begun = true;
    exchange_release(exchange);
    if (!body->failed && body->size <= STREAM_BLOCK_BYTES) {
        exchange->response =
            MHD_create_response_from_buffer(body->size, body->data, MHD_RESPMEM_MUST_COPY);
    } else if (!body->failed) {
        exchange->response = MHD_create_response_from_callback(
            body->size, STREAM_BLOCK_BYTES, exchange_read_outgoing, exchange, NULL);
        exchange->outgoing = *body;
        *body = (Buffer){0};
        exchange_count_memory(exchange);
    }
    buffer_free(body);
    exchange->dropped |= !exchange->response;
    exchange_resume(exchange);
}

static bool exchange_has_type(const Exchange *exchange) {
    static const char name[] = "\0" MHD_HTTP_HEADER_CONTENT_TYPE;
    Text headers = buffer_text(&exchange->headers);
    return memmem(headers.data, headers.size, name, sizeof name);
}

static void exchange_start_stream(Exchange *exchange) {
    exchange->status = MHD_HTTP_OK;
    exchange->memory.has_begun = true;
    exchange->response = MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, STREAM_BLOCK_BYTES,
                                                           exchange_read_outgoing, exchange, NULL);
    exchange->dropped |= !exchange->response;
    if (!exchange_has_type(exchange))
        exchange_add_header(exchange, MHD_HTTP_HEADER_CONTENT_TYPE, "text/event-stream");
    exchange_add_header(exchange, MHD_HTTP_HEADER_CACHE_CONTROL, "no-cache");
    exchange_add_header(exchange, "X-Accel-Buffering", "no"); // or nginx holds the events back
}

void exchange_stream(Exchange *exchange, Buffer *events, bool is_last) {
    if (!exchange->status) exchange_start_stream(exchange);
    if (!exchange->outgoing.size) exchange_await_client(exchange);
    if (exchange->sent_bytes) buffer_drop_front(&exchange->outgoing, exchange->sent_bytes);
    exchange->sent_bytes = 0;
    if (!exchange->dropped) buffer_append_text(&exchange->outgoing, buffer_text(events));
    exchange_count_memory(exchange);
    exchange->dropped |= events->failed || exchange->outgoing.failed;
    buffer_free(events);
    exchange->has_ended = is_last;
    if (is_last) exchange_release(exchange);
    exchange_resume(exchange);
}

// ---- Starting and stopping ----

// The daemon says only in its log why it cannot start. Its later remarks on clients are not shown.
static void http_on_complaint(void *context, const char *format, va_list arguments) {
    Error *complaint = &((Http *)context)->complaint;
    if (*complaint->message) return;
    vsnprintf(complaint->message, sizeof complaint->message, format, arguments);
    complaint->message[strcspn(complaint->message, "\n")] = '\0';
}

// A NUL would end the string, and "/sleep%00/x" would be "/sleep". So a path, or a name or value of
// the query, that has one stays as it was sent.
static size_t http_unescape(void *context, struct MHD_Connection *connection, char *text) {
    (void)context, (void)connection;
    return strstr(text, "%00") ? strlen(text) : MHD_http_unescape(text);
}

static bool http_start_daemon(Http *http, const TlsFiles *tls, Error *error) {
    const HttpOptions *options = &http->options;
    bool has_tls = options->certificate_file;
    struct MHD_OptionItem items[] = {
        {MHD_OPTION_LISTEN_SOCKET, http->listener.socket},
        {MHD_OPTION_CONNECTION_TIMEOUT, options->timeout_seconds},
        {MHD_OPTION_CONNECTION_LIMIT, options->max_connections + CLOSING_CONNECTIONS},
        {MHD_OPTION_CONNECTION_MEMORY_LIMIT, CONNECTION_BYTES},
        {has_tls ? MHD_OPTION_HTTPS_MEM_CERT : MHD_OPTION_END, 0, tls->certificate.data},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, tls->private_key.data},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1"},
        {MHD_OPTION_END},
    };
    unsigned flags = MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME | MHD_USE_ERROR_LOG;
    // The daemon owns the listening socket from here on, even if it fails.
    http->daemon = MHD_start_daemon(
        flags | (has_tls ? MHD_USE_TLS : 0), 0, NULL, NULL, http_on_request, http,
        MHD_OPTION_EXTERNAL_LOGGER, http_on_complaint, http, MHD_OPTION_NOTIFY_COMPLETED,
        http_on_request_end, http, MHD_OPTION_NOTIFY_CONNECTION, http_on_connection, http,
        MHD_OPTION_UNESCAPE_CALLBACK, http_unescape, NULL, MHD_OPTION_ARRAY, items, MHD_OPTION_END);
    if (!http->daemon) {
        error_set(error, ERROR_SYSTEM, "%s", http->complaint.message);
        if (!has_tls) return error_prefix(error, "cannot start the HTTP server");
        return error_prefix(error, "cannot serve HTTPS with %s and %s", options->certificate_file,
                            options->private_key_file);
    }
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
    *http = (Http){.options = *options,
                   .loop = loop,
                   .peers.waiting = TAILQ_HEAD_INITIALIZER(http->peers.waiting)};
    TlsFiles tls = {0};
    bool ok = (getrandom(&http->id_state, sizeof http->id_state, 0) > 0 ||
               error_errno(error, "cannot draw random numbers")) &&
              tls_read(&tls, options->certificate_file, options->private_key_file, error) &&
              listener_open(&http->listener, options->host, options->port, error) &&
              http_start_daemon(http, &tls, error);
    tls_free(&tls);
    if (!ok) {
        free(http);
        return NULL;
    }
    snprintf(http->url, sizeof http->url, "%s://%s", options->certificate_file ? "https" : "http",
             http->listener.address);
    uv_timer_init(loop, &http->timer);
    uv_idle_init(loop, &http->idle);
    http->sockets.data = http->timer.data = http->idle.data = http;
    uv_poll_start(&http->sockets, UV_READABLE, http_on_sockets);
    http_run_soon(http);
    return http;
}

const char *http_url(const Http *http) {
    return http->url;
}

bool http_is_loopback(const Http *http) {
    return http->listener.is_loopback;
}

const HttpStats *http_stats(const Http *http) {
    return &http->stats;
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
