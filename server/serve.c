#include "server/serve.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "base/common.h"
#include "base/log.h"
#include "server/routes.h"

enum { SPARE_FILES = 64 }; // for the loop, the log and a model's files

static const int STOP_SIGNALS[] = {SIGINT, SIGTERM};

typedef struct {
    uv_loop_t loop;
    uv_signal_t signals[COUNT_OF(STOP_SIGNALS)];
    Http *http; // NULL once stopped
    Guard guard;
    Routes routes;
    Slot slot;
} Server;

// Lets the loop run dry: the requests that are cancelled here still have to release their parts.
static void server_stop(Server *server) {
    if (server->http) http_stop(server->http);
    server->http = NULL;
    for (size_t i = 0; i < COUNT_OF(server->signals); i++) {
        uv_handle_t *handle = (uv_handle_t *)&server->signals[i];
        if (handle->data && !uv_is_closing(handle)) uv_close(handle, NULL);
    }
    if (server->slot.state == SLOT_LOADING) uv_unref((uv_handle_t *)&server->slot.loaded);
}

static void server_on_signal(uv_signal_t *handle, int number) {
    log_info("stopping on SIG%s", sigabbrev_np(number));
    server_stop(handle->data);
}

static void server_on_loaded(Slot *slot) {
    Server *server = slot->context;
    if (slot->state == SLOT_FAILED || !server->http) {
        server_stop(server);
        return;
    }
    const EngineInfo *info = engine_info(slot->engine);
    log_info("ready at %s: %s (%s, %s) on %s with %d threads, context %d, KV pool %.1f MiB, "
             "loaded in %.2f s",
             http_url(server->http), slot->name, info->architecture, info->format, info->device,
             workers_count(slot->workers), info->context_size,
             (double)(info->page_count * info->page_bytes) / (1 << 20), slot->load_seconds);
}

static bool server_watch_signals(Server *server, Error *error) {
    for (size_t i = 0; i < COUNT_OF(server->signals); i++) {
        uv_signal_t *handle = &server->signals[i];
        int status = uv_signal_init(&server->loop, handle);
        if (!status) {
            handle->data = server;
            status = uv_signal_start(handle, server_on_signal, STOP_SIGNALS[i]);
        }
        if (status)
            return error_set(error, ERROR_SYSTEM, "cannot watch signals: %s", uv_strerror(status));
    }
    return true;
}

// Raises the limit on open files as far as it goes, and leaves some for other uses than clients.
static int server_fit_connections(int wanted) {
    struct rlimit files = {0};
    getrlimit(RLIMIT_NOFILE, &files);
    if (!setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max}))
        files.rlim_cur = files.rlim_max;
    if (files.rlim_cur >= (rlim_t)wanted + SPARE_FILES) return wanted;
    int count = MAX((int)files.rlim_cur - SPARE_FILES, 1);
    log_warning("the limit of %d open files allows %d connections, not %d", (int)files.rlim_cur,
                count, wanted);
    return count;
}

static bool server_listen(Server *server, const Settings *settings, Error *error) {
    HttpOptions options = {
        .host = settings->host,
        .port = settings->port,
        .timeout_seconds = settings->timeout_seconds,
        .max_connections = server_fit_connections(settings->max_connections),
        .certificate_file = settings->certificate_file,
        .private_key_file = settings->private_key_file,
        .admit = routes_admit,
        .refuse = routes_refuse,
        .handle = routes_handle,
        .context = &server->routes,
    };
    server->http = http_start(&server->loop, &options, error);
    if (!server->http) return false;
    server->routes = (Routes){&server->loop, server->http, &server->guard, &server->slot};
    log_info("listening at %s", http_url(server->http));
    if (!http_is_loopback(server->http) && !guard_has_keys(&server->guard))
        log_warning("there is no API key, so whoever can reach this port can use the server");
    return true;
}

// The port comes before the model, so that a port in use fails at once.
static bool server_start(Server *server, const Settings *settings, Error *error) {
    Slot *slot = &server->slot;
    *slot = (Slot){.settings = settings, .on_loaded = server_on_loaded, .context = server};
    if (*settings->ignored_flags)
        log_info("these flags of llama-server have no effect here:%s", settings->ignored_flags);
    if (!guard_open(&server->guard, settings, error) || !server_watch_signals(server, error) ||
        !server_listen(server, settings, error))
        return false;
    slot->workers = workers_create(settings_thread_count(settings), error);
    return slot->workers && slot_load(slot, &server->loop, error);
}

static void server_close(Server *server) {
    if (server->slot.engine) {
        EngineStats stats = engine_stats(server->slot.engine);
        log_info("computed %" PRIu64 " tokens in %" PRIu64 " steps, with %" PRIu64 " preemptions",
                 stats.computed_token_count, stats.step_count, stats.preemption_count);
    }
    slot_close(&server->slot);
    if (server->slot.workers) workers_destroy(server->slot.workers);
    guard_close(&server->guard);
    uv_loop_close(&server->loop);
}

ServeResult serve_run(const Settings *settings, Error *error) {
    static Server server; // a load that is left running outlives this call
    signal(SIGPIPE, SIG_IGN);
    if (settings->log_json) log_use_json();
    int status = uv_loop_init(&server.loop);
    if (status) {
        error_set(error, ERROR_SYSTEM, "cannot start the event loop: %s", uv_strerror(status));
        return SERVE_FAILED;
    }
    bool ok = server_start(&server, settings, error);
    if (!ok) server_stop(&server);
    uv_run(&server.loop, UV_RUN_DEFAULT);
    if (server.slot.state == SLOT_LOADING) return SERVE_STOPPED_LOADING;
    if (server.slot.state == SLOT_FAILED) {
        *error = server.slot.error;
        ok = false;
    }
    server_close(&server);
    return ok ? SERVE_STOPPED : SERVE_FAILED;
}
