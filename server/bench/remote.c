// The target that is an OpenAI-compatible server.
#include "server/bench/target.h"

#include <curl/curl.h>
#include <stdlib.h>

#include "base/common.h"
#include "server/bench/reply.h"

enum {
    HTTP_OK = 200,
    CONNECT_TIMEOUT_SECONDS = 10,
    SILENCE_TIMEOUT_SECONDS = 600,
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
} Remote;

// One request. Start from zeroes and a `url`; with a `reply.call` it is a completion.
typedef struct {
    const char *url;
    Reply reply;
    CURL *handle;
    Buffer body; // of any answer but a completion's stream
    size_t received_bytes;
    Error error; // why the answer was cut off
    char curl_message[CURL_ERROR_SIZE];
} Transfer;

// ---- One transfer ----

static long transfer_status(const Transfer *transfer) {
    long status = 0;
    curl_easy_getinfo(transfer->handle, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

static bool transfer_accept(Transfer *transfer, Text bytes, Error *error) {
    const Call *call = transfer->reply.call;
    size_t token_count = call ? (size_t)call->max_tokens : 0;
    transfer->received_bytes += bytes.size;
    if (transfer->received_bytes > ANSWER_LIMIT_BYTES + token_count * TOKEN_LIMIT_BYTES) {
        return error_set(error, ERROR_SYSTEM, "the answer is far longer than was asked for");
    }
    if (call && transfer_status(transfer) == HTTP_OK) {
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
    const Call *call = transfer->reply.call;
    Buffer body = {0};
    buffer_printf(&body, "{\"model\":");
    json_print(json_create_text(text_of(model)), &body);
    for (int i = 0; i < call->prompt_size; i++) {
        buffer_printf(&body, "%s%d", i ? "," : ",\"prompt\":[", call->prompt[i]);
    }
    buffer_printf(&body,
                  "],\"max_tokens\":%d,\"temperature\":0,\"ignore_eos\":true,"
                  "\"stream\":true,\"stream_options\":{\"include_usage\":true}}",
                  call->max_tokens);
    bool ok =
        !body.failed && !curl_easy_setopt(transfer->handle, CURLOPT_COPYPOSTFIELDS, body.data);
    buffer_free(&body);
    return ok;
}

static bool transfer_start(Transfer *transfer, Remote *remote, Error *error) {
    CURL *handle = transfer->handle = curl_easy_init();
    if (!handle) return error_memory(error);
    curl_easy_setopt(handle, CURLOPT_URL, transfer->url);
    curl_easy_setopt(handle, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(handle, CURLOPT_HTTPHEADER, remote->headers);
    curl_easy_setopt(handle, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_TIMEOUT_SECONDS);
    curl_easy_setopt(handle, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(handle, CURLOPT_LOW_SPEED_TIME, (long)SILENCE_TIMEOUT_SECONDS);
    curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, transfer_receive);
    curl_easy_setopt(handle, CURLOPT_WRITEDATA, transfer);
    curl_easy_setopt(handle, CURLOPT_PRIVATE, transfer);
    curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, transfer->curl_message);
    if (transfer->reply.call && !transfer_post(transfer, remote->target.model)) {
        return error_memory(error);
    }
    return !curl_multi_add_handle(remote->multi, handle) || error_memory(error);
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
        const char *message = transfer->curl_message;
        return error_set(error, ERROR_SYSTEM, "the request failed: %s",
                         *message ? message : curl_easy_strerror(result));
    }
    if (transfer_status(transfer) != HTTP_OK) return transfer_refused(transfer, error);
    return !transfer->reply.call || reply_end(&transfer->reply, error);
}

static void transfer_free(Transfer *transfer, Remote *remote) {
    if (transfer->handle) curl_multi_remove_handle(remote->multi, transfer->handle);
    curl_easy_cleanup(transfer->handle);
    reply_free(&transfer->reply);
    buffer_free(&transfer->body);
}

// ---- The target ----

// Returns when every started transfer has ended well, or one has not.
static bool remote_wait(Remote *remote, Error *error) {
    for (int running_count = 1, queued_count; running_count;) {
        CURLMcode code = curl_multi_poll(remote->multi, NULL, 0, POLL_TIMEOUT_MS, NULL);
        if (!code) code = curl_multi_perform(remote->multi, &running_count);
        if (code) return error_set(error, ERROR_SYSTEM, "libcurl: %s", curl_multi_strerror(code));
        for (CURLMsg *ended; (ended = curl_multi_info_read(remote->multi, &queued_count));) {
            Transfer *transfer;
            curl_easy_getinfo(ended->easy_handle, CURLINFO_PRIVATE, &transfer);
            if (!transfer_check(transfer, ended->data.result, error)) {
                return error_prefix(error, "%s", transfer->url);
            }
        }
    }
    return true;
}

static bool remote_run(Target *target, Call *calls, int call_count, Profile *profile,
                       Error *error) {
    (void)profile;
    Remote *remote = (Remote *)target;
    Transfer *transfers = calloc((size_t)call_count, sizeof *transfers);
    if (!transfers) return error_memory(error);
    bool ok = true;
    for (int i = 0; ok && i < call_count; i++) {
        transfers[i] = (Transfer){.url = remote->completions_url, .reply.call = &calls[i]};
        ok = transfer_start(&transfers[i], remote, error);
    }
    ok = ok && remote_wait(remote, error);
    for (int i = 0; i < call_count; i++) transfer_free(&transfers[i], remote);
    free(transfers);
    return ok;
}

static bool remote_take_first_model(Remote *remote, Text listing, Error *error) {
    const Json *models = json_get(json_parse(&remote->arena, listing, error), "data");
    bool has_one = json_is(models, JSON_ARRAY) && models->count;
    Text name = json_text(has_one ? json_get(models->items, "id") : NULL);
    remote->target.model = name.data;
    return name.size || error_set(error, ERROR_NOT_FOUND,
                                  "%s lists no model; name one with --alias", remote->models_url);
}

static bool remote_find_model(Remote *remote, Error *error) {
    Transfer transfer = {.url = remote->models_url};
    bool ok = transfer_start(&transfer, remote, error) && remote_wait(remote, error) &&
              remote_take_first_model(remote, buffer_text(&transfer.body), error);
    transfer_free(&transfer, remote);
    return ok;
}

// People give a server's address with or without the "/v1" that OpenAI's clients want.
static bool remote_set_urls(Remote *remote, const char *url, Error *error) {
    Text base = text_of(url);
    while (text_ends_with(base, TEXT("/"))) base.size--;
    if (text_ends_with(base, TEXT("/v1"))) base.size -= strlen("/v1");
    remote->models_url = arena_printf(&remote->arena, "%.*s/v1/models", (int)base.size, url);
    remote->completions_url =
        arena_printf(&remote->arena, "%.*s/v1/completions", (int)base.size, url);
    return (remote->models_url && remote->completions_url) || error_memory(error);
}

static bool remote_add_header(Remote *remote, const char *header, Error *error) {
    struct curl_slist *headers = header ? curl_slist_append(remote->headers, header) : NULL;
    if (!headers) return error_memory(error);
    remote->headers = headers;
    return true;
}

static bool remote_add_key(Remote *remote, const char *key, Error *error) {
    if (strpbrk(key, "\r\n"))
        return error_set(error, ERROR_INVALID, "the API key holds a line break");
    const char *header = arena_printf(&remote->arena, "Authorization: Bearer %s", key);
    return remote_add_header(remote, header, error);
}

static void remote_close(Target *target) {
    Remote *remote = (Remote *)target;
    curl_multi_cleanup(remote->multi);
    curl_slist_free_all(remote->headers);
    arena_free(&remote->arena);
    free(remote);
}

Target *remote_open(const Settings *settings, Error *error) {
    Remote *remote = calloc(1, sizeof *remote);
    if (!remote) {
        error_memory(error);
        return NULL;
    }
    remote->target = (Target){.model = settings->alias, .run = remote_run, .close = remote_close};
    remote->multi = curl_multi_init();
    // An empty "Expect" keeps libcurl from spending a round trip before a long prompt.
    bool ok = (remote->multi || error_memory(error)) &&
              remote_set_urls(remote, settings->url, error) &&
              remote_add_header(remote, "Content-Type: application/json", error) &&
              remote_add_header(remote, "Expect:", error) &&
              (!settings->api_key || remote_add_key(remote, settings->api_key, error)) &&
              (settings->alias || remote_find_model(remote, error));
    if (ok) return &remote->target;
    remote_close(&remote->target);
    return NULL;
}
