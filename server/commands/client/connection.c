#include "server/commands/client/connection.h"

#include "base/cancel.h"
#include "base/common.h"

enum {
    CONNECT_TIMEOUT_SECONDS = 10,
    POLL_TIMEOUT_MS = 100,
    BODY_LIMIT_BYTES = 16 << 20,
};

// ---- One transfer ----

static long transfer_status(const Transfer *transfer) {
    long status = 0;
    curl_easy_getinfo(transfer->handle, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

static bool transfer_accept(Transfer *transfer, Text bytes, Error *error) {
    bool is_stream = transfer->events && transfer_status(transfer) == HTTP_OK;
    transfer->received_bytes += bytes.size;
    if (transfer->received_bytes >
        (transfer->limit_bytes ?: (is_stream ? SIZE_MAX : BODY_LIMIT_BYTES)))
        return error_set(error, ERROR_SYSTEM, "the answer is far longer than was asked for");
    if (is_stream) return events_feed(transfer->events, bytes, error);
    buffer_append_text(&transfer->body, bytes);
    return !transfer->body.failed || error_memory(error);
}

static size_t transfer_receive(char *data, size_t size, size_t count, void *context) {
    Transfer *transfer = context;
    Text bytes = {data, size * count};
    return transfer_accept(transfer, bytes, &transfer->error) ? bytes.size : 0;
}

static bool transfer_configure(Transfer *transfer, Connection *connection, const char *body) {
    CURL *handle = transfer->handle = curl_easy_init();
    const char *url = arena_printf(&connection->arena, "%s%s", connection->url, transfer->path);
    if (!handle || !url) return false;
    curl_easy_setopt(handle, CURLOPT_PROTOCOLS, (long)(CURLPROTO_HTTP | CURLPROTO_HTTPS));
    curl_easy_setopt(handle, CURLOPT_HTTPHEADER, connection->headers);
    curl_easy_setopt(handle, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_TIMEOUT_SECONDS);
    curl_easy_setopt(handle, CURLOPT_LOW_SPEED_LIMIT, (long)(transfer->silence_seconds > 0));
    curl_easy_setopt(handle, CURLOPT_LOW_SPEED_TIME, transfer->silence_seconds);
    curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, transfer_receive);
    curl_easy_setopt(handle, CURLOPT_WRITEDATA, transfer);
    curl_easy_setopt(handle, CURLOPT_PRIVATE, transfer);
    curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, transfer->failure_text);
    // What is meant for this machine must not go to the proxy that the environment names.
    return !curl_easy_setopt(handle, CURLOPT_URL, url) &&
           (!connection->is_loopback || !curl_easy_setopt(handle, CURLOPT_PROXY, "")) &&
           (!body || !curl_easy_setopt(handle, CURLOPT_COPYPOSTFIELDS, body));
}

bool transfer_start(Transfer *transfer, Connection *connection, cJSON *body, Error *error) {
    Buffer text = {0};
    if (body) json_print(body, &text);
    bool ok = !text.failed && transfer_configure(transfer, connection, text.data) &&
              !curl_multi_add_handle(connection->multi, transfer->handle);
    buffer_free(&text);
    return ok || error_memory(error);
}

static bool transfer_refused(const Transfer *transfer, Error *error) {
    Arena arena = {0};
    Text body = buffer_text(&transfer->body);
    const Json *json = json_parse(&arena, body, error);
    Text message = events_error_message(json, text_slice(body, 0, MIN(body.size, 200)));
    Text code = json_text(json_get(json_get(json, "error"), "code"));
    error_set(error, text_is(code, "context_length_exceeded") ? ERROR_CONTEXT_FULL : ERROR_SYSTEM,
              "the server answered %ld%s%.*s", transfer_status(transfer), message.size ? ": " : "",
              (int)message.size, message.data);
    arena_free(&arena);
    return false;
}

static bool transfer_check(const Transfer *transfer, CURLcode result, Error *error) {
    if (transfer->error.kind != ERROR_NONE) {
        *error = transfer->error;
        return false;
    }
    if (result != CURLE_OK) {
        const char *message = transfer->failure_text;
        return error_set(error, ERROR_SYSTEM, "the request failed: %s",
                         *message ? message : curl_easy_strerror(result));
    }
    return transfer_status(transfer) == HTTP_OK || transfer_refused(transfer, error);
}

void transfer_free(Transfer *transfer, Connection *connection) {
    if (transfer->handle) curl_multi_remove_handle(connection->multi, transfer->handle);
    curl_easy_cleanup(transfer->handle);
    buffer_free(&transfer->body);
}

// ---- Waiting ----

bool connection_wait(Connection *connection, Error *error) {
    connection->status = 0;
    for (int running_count = 1, queued_count; running_count;) {
        CURLMcode code = curl_multi_poll(connection->multi, NULL, 0, POLL_TIMEOUT_MS, NULL);
        if (!cancel_check(error)) return false;
        if (!code) code = curl_multi_perform(connection->multi, &running_count);
        if (code) return error_set(error, ERROR_SYSTEM, "libcurl: %s", curl_multi_strerror(code));
        for (CURLMsg *ended; (ended = curl_multi_info_read(connection->multi, &queued_count));) {
            Transfer *transfer;
            curl_easy_getinfo(ended->easy_handle, CURLINFO_PRIVATE, &transfer);
            connection->status = transfer_status(transfer);
            if (!transfer_check(transfer, ended->data.result, error)) return false;
        }
    }
    return true;
}

bool connection_ask(Connection *connection, Transfer transfer, cJSON *body, const Json **reply,
                    Error *error) {
    bool ok =
        transfer_start(&transfer, connection, body, error) && connection_wait(connection, error);
    if (ok && reply) {
        *reply = json_parse(&connection->arena, buffer_text(&transfer.body), error);
        ok = *reply || error_prefix(error, "the server's answer is not JSON");
    }
    transfer_free(&transfer, connection);
    return ok;
}

cJSON *connection_name_model(const char *name) {
    cJSON *body = cJSON_CreateObject();
    json_add_text(body, "model", text_of(name));
    return body;
}

// ---- Opening ----

static bool url_is_loopback(const char *url) {
    CURLU *parts = curl_url();
    char *host = NULL;
    bool is_loopback = parts && !curl_url_set(parts, CURLUPART_URL, url, CURLU_GUESS_SCHEME) &&
                       !curl_url_get(parts, CURLUPART_HOST, &host, 0) &&
                       text_is_listed(text_of(host), "127.0.0.1 localhost [::1]", ' ');
    curl_free(host);
    curl_url_cleanup(parts);
    return is_loopback;
}

static bool connection_add_header(Connection *connection, const char *header, Error *error) {
    struct curl_slist *headers = header ? curl_slist_append(connection->headers, header) : NULL;
    if (!headers) return error_memory(error);
    connection->headers = headers;
    return true;
}

static bool connection_add_key(Connection *connection, const char *key, Error *error) {
    if (strpbrk(key, "\r\n"))
        return error_set(error, ERROR_INVALID, "the API key holds a line break");
    const char *header = arena_printf(&connection->arena, "Authorization: Bearer %s", key);
    return connection_add_header(connection, header, error);
}

bool connection_open(Connection *connection, const char *url, const char *key, Error *error) {
    *connection = (Connection){.multi = curl_multi_init(), .is_loopback = url_is_loopback(url)};
    // People give a server's address with or without the "/v1" that OpenAI's clients want.
    Text base = text_of(url);
    while (text_ends_with(base, TEXT("/"))) base.size--;
    if (text_ends_with(base, TEXT("/v1"))) base.size -= strlen("/v1");
    connection->url = arena_copy(&connection->arena, base);
    // An empty "Expect" keeps libcurl from spending a round trip before a long prompt.
    return ((connection->multi && connection->url) || error_memory(error)) &&
           connection_add_header(connection, "Content-Type: application/json", error) &&
           connection_add_header(connection, "Expect:", error) &&
           (!key || connection_add_key(connection, key, error));
}

void connection_close(Connection *connection) {
    curl_multi_cleanup(connection->multi);
    curl_slist_free_all(connection->headers);
    arena_free(&connection->arena);
    *connection = (Connection){0};
}
