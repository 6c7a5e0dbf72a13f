#include "server/commands/client/running_server.h"

#include <stdio.h>
#include <stdlib.h>

#include "config/variables.h"
#include "server/hub/progress.h"

enum { STATUS_TIMEOUT_SECONDS = 5, DEFAULT_PORT = 8080 };

// ---- Finding it ----

static bool server_check(Connection *connection, Error *error) {
    const Json *status = NULL;
    Transfer transfer = {"/status", .silence_seconds = STATUS_TIMEOUT_SECONDS};
    if (connection_ask(connection, transfer, NULL, &status, error) &&
        json_get(status, "page_tokens"))
        return true;
    if (!connection->status) {
        error_prefix(error, "no server answers at %s; start one with `pagoda serve`, or give --url",
                     connection->url);
    } else if (connection->status == HTTP_UNAUTHORIZED) {
        error_set(error, ERROR_INVALID, "the server at %s wants its key; give it with --api-key",
                  connection->url);
    } else if (connection->status == HTTP_OK || connection->status == HTTP_NOT_FOUND) {
        error_set(error, ERROR_NOT_FOUND, "what answers at %s is not pagoda", connection->url);
    } else {
        error_prefix(error, "%s", connection->url);
    }
    return false;
}

// With the admin key, if that is given. A variable that the server reads too may list several keys.
static bool server_open_at(Connection *connection, const Settings *settings, const char *url,
                           Error *error) {
    Text keys = text_of(settings->admin_key ?: settings->api_key ?: "");
    Buffer key = {0};
    buffer_append_text(&key, text_trim(text_take_until(&keys, ',')));
    bool ok = connection_open(connection, url, key.size ? key.data : NULL, error);
    buffer_free(&key);
    return ok && server_check(connection, error);
}

static bool server_open_port(Connection *connection, const Settings *settings, int port,
                             Error *error) {
    char url[32];
    snprintf(url, sizeof url, "http://127.0.0.1:%d", port);
    return server_open_at(connection, settings, url, error);
}

// 0 for anything but a port's number.
static int port_in(Text text) {
    char *end;
    long port = strtol(text.data, &end, 10);
    return end == text.data + text.size && port > 0 && port <= UINT16_MAX ? (int)port : 0;
}

bool running_server_open(Connection *connection, const Settings *settings, Error *error) {
    if (settings->url) return server_open_at(connection, settings, settings->url, error);
    int port = port_in(text_of(getenv("PAGODA_PORT") ?: ""))
                   ?: port_in(text_of(getenv("LLAMA_ARG_PORT") ?: ""));
    // Only a server that stands in for Ollama takes its port. Any other may run beside Ollama.
    int ollama_port = port ? 0 : port_in(variables_ollama_port());
    if (ollama_port) {
        if (server_open_port(connection, settings, ollama_port, error)) return true;
        if (connection->status == HTTP_UNAUTHORIZED) return false;
        connection_close(connection);
    }
    return server_open_port(connection, settings, port ?: DEFAULT_PORT, error);
}

// ---- Its models ----

// Other routes cannot tell, since there a single model answers to any name.
bool running_server_has(Connection *connection, const char *name, Error *error) {
    char *escaped = curl_easy_escape(NULL, name, 0);
    const char *path =
        escaped ? arena_printf(&connection->arena, "/status?model=%s", escaped) : NULL;
    curl_free(escaped);
    if (!path) return error_memory(error);
    const Json *status = NULL;
    Transfer transfer = {path, .silence_seconds = STATUS_TIMEOUT_SECONDS};
    return connection_ask(connection, transfer, NULL, &status, error) &&
           (json_get(status, "model") ||
            error_set(error, ERROR_NOT_FOUND, "the server at %s lacks the model", connection->url));
}

typedef struct {
    char file[256]; // whose progress is shown; empty if none's is
    HubProgress progress;
    bool has_succeeded;
} Pull;

static void pull_end_file(Pull *pull) {
    if (*pull->file) hub_progress_stop(&pull->progress);
    *pull->file = '\0';
}

static bool pull_on_event(void *context, const Json *event, Error *error) {
    (void)error;
    Pull *pull = context;
    Text status = json_text(json_get(event, "status"));
    pull->has_succeeded = text_is(status, "success");
    int64_t total_bytes = 0, done_bytes = 0;
    json_integer(json_get(event, "total"), &total_bytes);
    json_integer(json_get(event, "completed"), &done_bytes);
    if (total_bytes <= 0 || done_bytes < 0 || done_bytes > total_bytes) return true;
    if (text_starts_with(status, TEXT("pulling ")))
        status = text_slice(status, strlen("pulling "), status.size);
    char file[sizeof pull->file];
    snprintf(file, sizeof file, "%.*s", TEXT_ARGS(status));
    if (strcmp(file, pull->file) != 0 || (uint64_t)total_bytes != pull->progress.total_bytes) {
        pull_end_file(pull);
        memcpy(pull->file, file, sizeof file);
        pull->progress = hub_progress_start(pull->file, 0, (uint64_t)total_bytes);
    }
    hub_progress_update(&pull->progress, (uint64_t)done_bytes);
    return true;
}

bool running_server_pull(Connection *connection, const char *name, Error *error) {
    Pull pull = {0};
    Events events = {pull_on_event, &pull, .is_json_lines = true};
    cJSON *body = connection_name_model(name);
    cJSON_AddTrueToObject(body, "hub_first"); // as where no server runs
    bool ok = connection_ask(connection, (Transfer){"/api/pull", &events}, body, NULL, error);
    pull_end_file(&pull);
    events_free(&events);
    return ok && (pull.has_succeeded ||
                  error_set(error, ERROR_SYSTEM, "the server broke off the download"));
}
