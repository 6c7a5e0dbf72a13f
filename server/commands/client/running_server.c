#include "server/commands/client/running_server.h"

#include <stdio.h>

#include "server/hub/progress.h"

enum { STATUS_TIMEOUT_SECONDS = 5 };

bool running_server_check(Connection *connection, Error *error) {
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

// ---- Pulling ----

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
    bool ok = connection_ask(connection, (Transfer){"/api/pull", &events},
                             connection_name_model(name), NULL, error);
    pull_end_file(&pull);
    events_free(&events);
    return ok && (pull.has_succeeded ||
                  error_set(error, ERROR_SYSTEM, "the server broke off the download"));
}
