#include "server/commands/client/running_server.h"

#include <stdio.h>

#include "config/model_reference.h"
#include "server/hub/progress.h"

enum { STATUS_TIMEOUT_SECONDS = 5 };

const Json *running_server_status(Connection *connection, Error *error) {
    const Json *status = NULL;
    Transfer transfer = {"/status", .silence_seconds = STATUS_TIMEOUT_SECONDS};
    if (connection_ask(connection, transfer, NULL, &status, error) &&
        json_get(status, "page_tokens") && json_is(json_get(status, "slots"), JSON_ARRAY))
        return status;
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
    return NULL;
}

// ---- Names ----

static const char *status_find_name(const Json *status, const char *name) {
    const Json *slots = json_get(status, "slots");
    for (size_t i = 0; *name && i < slots->count; i++) {
        const Json *names = json_get(&slots->items[i], "names");
        for (size_t j = 0; names && j < names->count; j++) {
            Text own = json_text(&names->items[j]);
            if (text_equal_in_any_case(own, text_of(name))) return own.data;
        }
    }
    return NULL;
}

const char *running_server_find(const Json *status, const char *typed) {
    const char *name = status_find_name(status, typed);
    ModelReference reference;
    if (name || !model_reference_parse(text_of(typed), &reference, &(Error){0})) return name;
    return status_find_name(status, reference.hub_name)
               ?: status_find_name(status, reference.ollama_name);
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
