// The target that is an OpenAI-compatible server.
#include "server/commands/bench/target.h"

#include <stdlib.h>

#include "base/common.h"
#include "base/libcurl.h"
#include "server/commands/bench/reply.h"

enum {
    HTTP_OK = 200,
    CONNECT_TIMEOUT_SECONDS = 10,
    // A server may be silent while it reads a prompt: so long, and a second for each few tokens.
    SILENCE_TIMEOUT_SECONDS = 600,
    SLOWEST_TOKENS_PER_SECOND = 5,
    POLL_TIMEOUT_MS = 1000,
    // An answer that never ends is cut off after this much, and this much more for each token.
    ANSWER_LIMIT_BYTES = 16 << 20,
    TOKEN_LIMIT_BYTES = 4 << 10,
};

typedef struct {
    Target target;
    Arena arena;
    const char *models_url, *completions_url;
    CURLM *multi;
    struct curl_slist *headers;
} Endpoint;

// One request. Start from zeroes and a `url`; with a `reply.query` it is a completion.
typedef struct {
    const char *url;
    Reply reply;
    CURL *handle;
    Buffer body; // of any answer but a completion's stream
    size_t received_bytes;
    Error error; // why the answer was cut off
    char failure_text[CURL_ERROR_SIZE];
} Transfer;

// ---- One transfer ----

static long transfer_status(const Transfer *transfer) {
    long status = 0;
    curl_easy_getinfo(transfer->handle, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

static bool transfer_accept(Transfer *transfer, Text bytes, Error *error) {
    const Query *query = transfer->reply.query;
    size_t token_count = query ? (size_t)query->max_tokens : 0;
    transfer->received_bytes += bytes.size;
    if (transfer->received_bytes > ANSWER_LIMIT_BYTES + token_count * TOKEN_LIMIT_BYTES) {
        return error_set(error, ERROR_SYSTEM, "the answer is far longer than was asked for");
    }
    if (query && transfer_status(transfer) == HTTP_OK) {
        return reply_feed(&transfer->reply, bytes, clock_seconds(), error);
    }
    buffer_append_text(&transfer->body, bytes);
    return !transfer->body.failed || error_memory(error);
}

static size_t transfer_receive(char *data, size_t size, size_t count, void *context) {
    Transfer *transfer = context;
    Text bytes = {data, size * count};
    return transfer_accept(transfer, bytes, &transfer->error) ? bytes.size : 0;
}

static bool transfer_post(Transfer *transfer, const char *model) {
    const Query *query = transfer->reply.query;
    Buffer body = {0};
    buffer_printf(&body, "{\"model\":");
    json_print(json_create_text(text_of(model)), &body);
    for (int i = 0; i < query->prompt_size; i++) {
        buffer_printf(&body, "%s%d", i ? "," : ",\"prompt\":[", query->prompt[i]);
    }
    buffer_printf(&body,
                  "],\"max_tokens\":%d,\"temperature\":0,\"ignore_eos\":true,"
                  "\"stream\":true,\"stream_options\":{\"include_usage\":true}}",
                  query->max_tokens);
    bool ok =
        !body.failed && !curl_easy_setopt(transfer->handle, CURLOPT_COPYPOSTFIELDS, body.data);
    buffer_free(&body);
    return ok;
}

static bool transfer_start(Transfer *transfer, Endpoint *endpoint, Error *error) {
    CURL *handle = transfer->handle = curl_easy_init();
    if (!handle) return error_memory(error);
    curl_easy_setopt(handle, CURLOPT_URL, transfer->url);
    curl_easy_setopt(handle, CURLOPT_PROTOCOLS, (long)(CURLPROTO_HTTP | CURLPROTO_HTTPS));
    curl_easy_setopt(handle, CURLOPT_HTTPHEADER, endpoint->headers);
    curl_easy_setopt(handle, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_TIMEOUT_SECONDS);
    curl_easy_setopt(handle, CURLOPT_LOW_SPEED_LIMIT, 1L);
    long prompt_size = transfer->reply.query ? transfer->reply.query->prompt_size : 0;
    curl_easy_setopt(handle, CURLOPT_LOW_SPEED_TIME,
                     SILENCE_TIMEOUT_SECONDS + prompt_size / SLOWEST_TOKENS_PER_SECOND);
    curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, transfer_receive);
    curl_easy_setopt(handle, CURLOPT_WRITEDATA, transfer);
    curl_easy_setopt(handle, CURLOPT_PRIVATE, transfer);
    curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, transfer->failure_text);
    if (transfer->reply.query && !transfer_post(transfer, endpoint->target.model)) {
        return error_memory(error);
    }
    return !curl_multi_add_handle(endpoint->multi, handle) || error_memory(error);
}

static bool transfer_refused(const Transfer *transfer, Error *error) {
    Arena arena = {0};
    Text body = buffer_text(&transfer->body);
    Text message = reply_error_message(json_parse(&arena, body, error), body);
    error_set(error, ERROR_SYSTEM, "the server answered %ld%s%.*s", transfer_status(transfer),
              message.size ? ": " : "", TEXT_ARGS(message));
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
    if (transfer_status(transfer) != HTTP_OK) return transfer_refused(transfer, error);
    return !transfer->reply.query || reply_end(&transfer->reply, error);
}

static void transfer_free(Transfer *transfer, Endpoint *endpoint) {
    if (transfer->handle) curl_multi_remove_handle(endpoint->multi, transfer->handle);
    curl_easy_cleanup(transfer->handle);
    reply_free(&transfer->reply);
    buffer_free(&transfer->body);
}

// ---- The target ----

// Returns when every started transfer has ended well, or one has not.
static bool endpoint_wait(Endpoint *endpoint, Error *error) {
    for (int running_count = 1, queued_count; running_count;) {
        CURLMcode code = curl_multi_poll(endpoint->multi, NULL, 0, POLL_TIMEOUT_MS, NULL);
        if (!code) code = curl_multi_perform(endpoint->multi, &running_count);
        if (code) return error_set(error, ERROR_SYSTEM, "libcurl: %s", curl_multi_strerror(code));
        for (CURLMsg *ended; (ended = curl_multi_info_read(endpoint->multi, &queued_count));) {
            Transfer *transfer;
            curl_easy_getinfo(ended->easy_handle, CURLINFO_PRIVATE, &transfer);
            if (!transfer_check(transfer, ended->data.result, error)) {
                return error_prefix(error, "%s", transfer->url);
            }
        }
    }
    return true;
}

static bool endpoint_run(Target *target, Query *queries, int query_count, Profile *profile,
                         Error *error) {
    (void)profile;
    Endpoint *endpoint = (Endpoint *)target;
    Transfer *transfers = calloc((size_t)query_count, sizeof *transfers);
    if (!transfers) return error_memory(error);
    bool ok = true;
    for (int i = 0; ok && i < query_count; i++) {
        transfers[i] = (Transfer){.url = endpoint->completions_url, .reply.query = &queries[i]};
        ok = transfer_start(&transfers[i], endpoint, error);
    }
    ok = ok && endpoint_wait(endpoint, error);
    for (int i = 0; i < query_count; i++) transfer_free(&transfers[i], endpoint);
    free(transfers);
    return ok;
}

static bool endpoint_take_first_model(Endpoint *endpoint, Text listing, Error *error) {
    const Json *models = json_get(json_parse(&endpoint->arena, listing, error), "data");
    bool has_one = json_is(models, JSON_ARRAY) && models->count;
    Text name = json_text(has_one ? json_get(models->items, "id") : NULL);
    endpoint->target.model = name.data;
    return name.size || error_set(error, ERROR_NOT_FOUND,
                                  "%s lists no model; name one with --alias", endpoint->models_url);
}

static bool endpoint_find_model(Endpoint *endpoint, Error *error) {
    Transfer transfer = {.url = endpoint->models_url};
    bool ok = transfer_start(&transfer, endpoint, error) && endpoint_wait(endpoint, error) &&
              endpoint_take_first_model(endpoint, buffer_text(&transfer.body), error);
    transfer_free(&transfer, endpoint);
    return ok;
}

// People give a server's address with or without the "/v1" that OpenAI's clients want.
static bool endpoint_set_urls(Endpoint *endpoint, const char *url, Error *error) {
    Text base = text_of(url);
    while (text_ends_with(base, TEXT("/"))) base.size--;
    if (text_ends_with(base, TEXT("/v1"))) base.size -= strlen("/v1");
    endpoint->models_url = arena_printf(&endpoint->arena, "%.*s/v1/models", (int)base.size, url);
    endpoint->completions_url =
        arena_printf(&endpoint->arena, "%.*s/v1/completions", (int)base.size, url);
    return (endpoint->models_url && endpoint->completions_url) || error_memory(error);
}

static bool endpoint_add_header(Endpoint *endpoint, const char *header, Error *error) {
    struct curl_slist *headers = header ? curl_slist_append(endpoint->headers, header) : NULL;
    if (!headers) return error_memory(error);
    endpoint->headers = headers;
    return true;
}

static bool endpoint_add_key(Endpoint *endpoint, const char *key, Error *error) {
    if (strpbrk(key, "\r\n"))
        return error_set(error, ERROR_INVALID, "the API key holds a line break");
    const char *header = arena_printf(&endpoint->arena, "Authorization: Bearer %s", key);
    return endpoint_add_header(endpoint, header, error);
}

static void endpoint_close(Target *target) {
    Endpoint *endpoint = (Endpoint *)target;
    curl_multi_cleanup(endpoint->multi);
    curl_slist_free_all(endpoint->headers);
    arena_free(&endpoint->arena);
    free(endpoint);
}

Target *endpoint_open(const Settings *settings, Error *error) {
    Endpoint *endpoint = calloc(1, sizeof *endpoint);
    if (!endpoint) {
        error_memory(error);
        return NULL;
    }
    endpoint->target =
        (Target){.model = settings->alias, .run = endpoint_run, .close = endpoint_close};
    endpoint->multi = curl_multi_init();
    // An empty "Expect" keeps libcurl from spending a round trip before a long prompt.
    bool ok = (endpoint->multi || error_memory(error)) &&
              endpoint_set_urls(endpoint, settings->url, error) &&
              endpoint_add_header(endpoint, "Content-Type: application/json", error) &&
              endpoint_add_header(endpoint, "Expect:", error) &&
              (!settings->api_key || endpoint_add_key(endpoint, settings->api_key, error)) &&
              (settings->alias || endpoint_find_model(endpoint, error));
    if (ok) return &endpoint->target;
    endpoint_close(&endpoint->target);
    return NULL;
}
