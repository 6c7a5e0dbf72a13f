#include "server/routes/downloads.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/common.h"
#include "base/log.h"
#include "server/api/fields.h"
#include "server/api/ollama.h"
#include "server/api/openai.h"
#include "server/hub/hub.h"
#include "server/routes/controls.h"
#include "server/routes/download_work.h"
#include "server/routes/model_events.h"
#include "server/routes/reply.h"

enum {
    MAX_DOWNLOADS = 4,     // pulls at once, and as many removals
    MAX_BODY_BYTES = 4096, // it is parsed on the loop
    LOOK_MS = 100,
    MAX_UNSENT_BYTES = 64 << 10, // past this, a slow client misses some progress
};

typedef struct {
    DownloadKind kind;
    const Dialect *dialect;
    bool streams, is_hub_first;
    char name[MODEL_REFERENCE_BYTES];
} DownloadRequest;

struct Download {
    LIST_ENTRY(Download) link;
    uv_timer_t timer;
    const Routes *routes;
    Exchange *exchange; // NULL once it is answered, or the client has left
    const Dialect *dialect;
    bool streams;
    Catalog *catalog; // retained for the strings of its settings
    DownloadWork work;
};

// ---- Replies ----

static cJSON *status_line(const char *status) {
    cJSON *line = cJSON_CreateObject();
    cJSON_AddStringToObject(line, "status", status);
    return line;
}

static void download_tell_file(Download *download, const DownloadFile *file, Buffer *lines) {
    char status[32], digest[sizeof file->hash + 8];
    snprintf(status, sizeof status, "pulling %.12s", file->hash);
    // Clients shorten only a SHA-256 for their bars, and the hub's small files have git's hash.
    bool is_small = strlen(file->hash) == HUB_SHA1_DIGITS;
    snprintf(digest, sizeof digest, is_small ? "%.12s" : "sha256:%s", file->hash);
    cJSON *data = cJSON_CreateObject(), *progress = cJSON_AddObjectToObject(data, digest);
    cJSON_AddNumberToObject(progress, "done", (double)file->done_bytes);
    cJSON_AddNumberToObject(progress, "total", (double)file->total_bytes);
    model_events_send(download->routes->calls, "download_progress", download->work.name, data);
    if (!lines) return;
    cJSON *line = status_line(status);
    cJSON_AddStringToObject(line, "digest", digest);
    cJSON_AddNumberToObject(line, "total", (double)file->total_bytes);
    cJSON_AddNumberToObject(line, "completed", (double)file->done_bytes);
    ollama_write_line(line, lines);
}

static void download_tell_progress(Download *download) {
    Exchange *stream = download->streams ? download->exchange : NULL;
    Buffer news = {0}, lines = {0};
    download_work_take_news(&download->work, &news);
    if (news.size && download->exchange && download->work.kind == DOWNLOAD_PULL_DETACHED) {
        reply_success(download->exchange);
        download->exchange = NULL;
    }
    for (size_t i = 0; i < BUFFER_COUNT(&news, DownloadFile); i++)
        download_tell_file(download, &BUFFER_ITEMS(&news, DownloadFile)[i], stream ? &lines : NULL);
    if (stream && news.size) exchange_stream(stream, &lines, false);
    buffer_free(&news);
}

// `error` has no status after a success.
static void download_reply(Download *download, const ApiError *error) {
    static const char *const LAST_STATUSES[] = {"verifying sha256 digest", "writing manifest",
                                                "success"};
    Exchange *exchange = download->exchange;
    Buffer body = {0};
    if (download->streams) {
        for (size_t i = 0; !error->status && i < COUNT_OF(LAST_STATUSES); i++)
            ollama_write_line(status_line(LAST_STATUSES[i]), &body);
        if (error->status) {
            ollama_write_error(error, &body);
            exchange_note(exchange, "%s", error->code);
        }
        exchange_stream(exchange, &body, true);
    } else if (error->status) {
        reply_error(exchange, download->dialect, error);
    } else if (download->dialect != &OLLAMA_CHAT) {
        reply_success(exchange);
    } else if (download->work.kind == DOWNLOAD_REMOVE) {
        exchange_reply(exchange, STATUS_OK, &body);
    } else {
        reply_json(exchange, status_line("success"));
    }
}

// ---- A download's life ----

static bool download_must_stop(const Download *download) {
    return download->routes->is_draining || download->routes->calls->is_stopping;
}

static bool download_change_catalog(Download *download, Error *error) {
    Slots *slots = download->routes->slots;
    const DownloadWork *work = &download->work;
    if (download_must_stop(download)) return true;
    if (work->kind == DOWNLOAD_REMOVE) return slots_rescan(slots, error);
    return (slots_serve_pulled(slots, work->name, error) &&
            (catalog_match(slots->catalog, text_of(work->name)) ||
             error_set(error, ERROR_UNSUPPORTED, "it is no model that pagoda can list"))) ||
           error_prefix(error, "%s is downloaded, but not served", work->name);
}

static void download_on_close(uv_handle_t *timer) {
    free(timer->data);
}

static void download_finish(Download *download) {
    DownloadWork *work = &download->work;
    download_work_close(work);
    bool removes = work->kind == DOWNLOAD_REMOVE;
    bool ok = !work->error.kind && download_change_catalog(download, &work->error);
    ApiError error = {0};
    if (ok) {
        log_info("%s %s", removes ? "deleted" : "pulled", work->name);
    } else if (download_must_stop(download)) {
        routes_refuse_for_stopping(&error);
    } else {
        api_error_from(&error, &work->error, "model");
        if (!download->exchange) log_warning("%s", work->error.message);
    }
    const char *event = removes ? "model_remove" : ok ? "download_finished" : "download_failed";
    if (ok || !removes) model_events_send(download->routes->calls, event, work->name, NULL);
    if (download->exchange) download_reply(download, &error);
    LIST_REMOVE(download, link);
    catalog_release(download->catalog);
    uv_close((uv_handle_t *)&download->timer, download_on_close);
}

static void download_on_timer(uv_timer_t *timer) {
    Download *download = timer->data;
    if (download_must_stop(download)) download->work.is_cancelled = true;
    bool is_done = download->work.is_done;
    if (is_done || !download->exchange ||
        exchange_unsent_bytes(download->exchange) < MAX_UNSENT_BYTES)
        download_tell_progress(download);
    if (is_done) download_finish(download);
}

static void download_on_leave(void *context) {
    Download *download = context;
    download->exchange = NULL;
    download->work.is_cancelled = true;
}

static bool download_check_room(const Calls *calls, DownloadKind kind, ApiError *error) {
    int count = 0;
    const Download *other;
    LIST_FOREACH(other, &calls->downloads, link)
    count += (other->work.kind == DOWNLOAD_REMOVE) == (kind == DOWNLOAD_REMOVE);
    return count < MAX_DOWNLOADS ||
           api_error_set(error, STATUS_BUSY, "too_many_downloads",
                         "at most %d models are %s at once; try again when one has ended",
                         MAX_DOWNLOADS, kind == DOWNLOAD_REMOVE ? "deleted" : "pulled");
}

static bool download_start(const Routes *routes, Exchange *exchange, const DownloadRequest *request,
                           ApiError *error) {
    if (!download_check_room(routes->calls, request->kind, error)) return false;
    Download *download = malloc(sizeof *download);
    if (!download) return api_error_memory(error);
    Catalog *catalog = routes->slots->catalog;
    *download = (Download){.routes = routes,
                           .exchange = exchange,
                           .dialect = request->dialect,
                           .streams = request->streams,
                           .work = {request->kind, catalog->settings, request->is_hub_first}};
    memcpy(download->work.name, request->name, sizeof request->name);
    Error cause;
    if (!download_work_start(&download->work, &cause)) {
        free(download);
        return api_error_from(error, &cause, "");
    }
    download->catalog = catalog_retain(catalog);
    LIST_INSERT_HEAD(&routes->calls->downloads, download, link);
    uv_timer_init(routes->slots->idle_deadline.loop, &download->timer);
    download->timer.data = download;
    uv_timer_start(&download->timer, download_on_timer, LOOK_MS, LOOK_MS);
    exchange_hold(exchange, download_on_leave, NULL, download);
    exchange_name_model(exchange, request->name);
    if (request->streams) {
        Buffer line = {0};
        ollama_write_line(status_line("pulling manifest"), &line);
        exchange_add_header(exchange, "Content-Type", OLLAMA_STREAM_TYPE);
        exchange_stream(exchange, &line, false);
    }
    return true;
}

// ---- Requests ----

// The model is in the query or the body, where Ollama's older clients call it `name`.
static bool request_read(Exchange *exchange, DownloadRequest *request, ApiError *error) {
    Arena arena = {0};
    Fields fields = {controls_parse_body(exchange, MAX_BODY_BYTES, &arena, error), error};
    Text name = text_of(exchange_query(exchange, "model") ?: "");
    if (!name.size) name = json_text(fields_get(&fields, "model", JSON_STRING));
    if (!name.size) name = json_text(fields_get(&fields, "name", JSON_STRING));
    name = text_trim(name);
    request->streams = request->kind == DOWNLOAD_PULL && fields_bool(&fields, "stream", true);
    request->is_hub_first =
        request->kind != DOWNLOAD_PULL || fields_bool(&fields, "hub_first", false);
    if (!name.size || name.size >= sizeof request->name || memchr(name.data, 0, name.size)) {
        fields_refuse(&fields, "model", "invalid_value", "must be a name of 1 to %zu bytes",
                      sizeof request->name - 1);
    } else {
        memcpy(request->name, name.data, name.size);
    }
    arena_free(&arena);
    return !error->status;
}

// Spells the name as the catalog does, if that has it.
static bool request_check_removal(const Catalog *catalog, DownloadRequest *request, Error *error) {
    const CatalogEntry *entry = catalog_match(catalog, text_of(request->name));
    // A server's own model may be in a cache under a name that the catalog does not know.
    if (!entry)
        return catalog->settings.serves_downloads ||
               error_set(error, ERROR_NOT_FOUND,
                         "there is no model '%s' in this server; `pagoda rm` deletes any download",
                         request->name);
    if (entry->origin == ORIGIN_PATH || entry->origin == ORIGIN_FOLDER ||
        entry->origin == ORIGIN_LLAMA_CACHE)
        return error_set(error, ERROR_UNSUPPORTED,
                         "%s is not deleted: pagoda did not download it; delete %s yourself",
                         entry->name, entry->path);
    if (entry->origin != ORIGIN_OLLAMA && !entry->is_pulled && !entry->settings.serves_downloads)
        return error_set(error, ERROR_UNSUPPORTED,
                         "%s is not deleted: the server's settings name it, so it would be "
                         "downloaded again; take it out of those, and run `pagoda rm`",
                         entry->name);
    snprintf(request->name, sizeof request->name, "%s", entry->name);
    return true;
}

static bool request_check(const Catalog *catalog, DownloadRequest *request, ApiError *error) {
    Error cause;
    bool ok =
        request->kind == DOWNLOAD_REMOVE
            ? request_check_removal(catalog, request, &cause)
            : hub_read_reference(&catalog->settings, request->name, &(ModelReference){0}, &cause);
    return ok || api_error_from(error, &cause, "model");
}

static void downloads_handle(const Routes *routes, Exchange *exchange, DownloadKind kind,
                             const Dialect *dialect) {
    DownloadRequest request = {kind, dialect};
    ApiError error = {0};
    if (!request_read(exchange, &request, &error) ||
        !request_check(routes->slots->catalog, &request, &error) ||
        !download_start(routes, exchange, &request, &error))
        reply_error(exchange, dialect, &error);
}

void downloads_pull(const Routes *routes, Exchange *exchange) {
    downloads_handle(routes, exchange, DOWNLOAD_PULL, &OLLAMA_CHAT);
}

void downloads_delete(const Routes *routes, Exchange *exchange) {
    downloads_handle(routes, exchange, DOWNLOAD_REMOVE, &OLLAMA_CHAT);
}

void downloads_add_model(const Routes *routes, Exchange *exchange) {
    downloads_handle(routes, exchange, DOWNLOAD_PULL_DETACHED, &OPENAI_CHAT);
}

void downloads_remove_model(const Routes *routes, Exchange *exchange) {
    downloads_handle(routes, exchange, DOWNLOAD_REMOVE, &OPENAI_CHAT);
}

void downloads_unload(const Routes *routes, Exchange *exchange) {
    DownloadRequest request = {DOWNLOAD_PULL_DETACHED};
    bool is_named = request_read(exchange, &request, &(ApiError){0}), has_cancelled = false;
    Download *download;
    LIST_FOREACH(download, &routes->calls->downloads, link) {
        DownloadWork *work = &download->work;
        if (is_named && work->kind == request.kind && !strcasecmp(work->name, request.name))
            work->is_cancelled = has_cancelled = true;
    }
    if (has_cancelled) {
        reply_success(exchange);
    } else {
        controls_unload(routes->slots, exchange);
    }
}
