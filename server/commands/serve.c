#include "server/commands/serve.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "base/common.h"
#include "base/log.h"
#include "config/values.h"
#include "kernels/registry/registry.h"
#include "server/commands/dry_run.h"
#include "server/routes/background.h"
#include "server/routes/dispatch.h"
#include "server/routes/llama_streams.h"

enum {
    SPARE_FILES = 64, // for the loop, the log and a model's files
    DRAIN_POLL_MS = 10,
};

static const int SIGNALS[] = {SIGINT, SIGTERM, SIGHUP};

typedef struct {
    const Settings *command_line;
    uv_loop_t loop;
    uv_signal_t signals[COUNT_OF(SIGNALS)];
    uv_timer_t drain;
    double start_seconds, drain_end_seconds;
    Catalog *first_catalog; // which the listener and the store borrow from
    Catalog *reloaded;      // the latest reload's, which the guard borrows from; or NULL
    Http *http;             // NULL once stopped
    Guard guard;
    Routes routes;
    Slots slots;
    Calls calls;
    Waiter *first_loads; // for each entry of the first catalog
    size_t loading_count;
    Error error; // that it stops for
} Server;

// ---- Stopping ----

// Lets the loop run dry: the requests that are cancelled here still have to release their parts,
// and the slots to save their pages.
static void server_stop(Server *server) {
    if (server->http) http_stop(server->http);
    server->http = NULL;
    for (size_t i = 0; i < COUNT_OF(server->signals); i++)
        uv_unref((uv_handle_t *)&server->signals[i]);
    uv_timer_stop(&server->drain);
    llama_streams_stop(&server->calls);
    background_stop(&server->calls);
    slots_stop(&server->slots);
}

static void server_on_drain(uv_timer_t *drain) {
    Server *server = drain->data;
    size_t count = http_stats(server->http)->exchange_count;
    if (count && clock_seconds() < server->drain_end_seconds) return;
    if (count) log_warning("%zu requests have not finished in time, and are cut off", count);
    server_stop(server);
}

static void server_drain(Server *server, double seconds) {
    server->routes.is_leaving = server->routes.is_draining = true;
    server->drain_end_seconds = clock_seconds() + seconds;
    slots_finish_requests(&server->slots);
    uv_timer_start(&server->drain, server_on_drain, 0, DRAIN_POLL_MS);
}

static void server_on_delay_end(uv_timer_t *drain) {
    Server *server = drain->data;
    server_drain(server, server->slots.catalog->settings.drain_seconds);
}

// The delay gives a gateway time to notice, and to send its requests elsewhere.
static void server_leave(Server *server) {
    int delay_seconds = server->slots.catalog->settings.drain_delay_seconds;
    server->routes.is_leaving = true;
    if (delay_seconds) {
        uv_timer_start(&server->drain, server_on_delay_end, delay_seconds * UINT64_C(1000), 0);
    } else {
        server_on_delay_end(&server->drain);
    }
}

// ---- Reloading ----

// A model among several is opened only for its first request, which may come days later.
static void catalog_log_doubts(const Catalog *catalog) {
    const Settings *settings = &catalog->settings;
    if (*settings->ignored_flags)
        log_info("these settings of other servers have no effect here:%s", settings->ignored_flags);
    if (*settings->borrowed_variables)
        log_info("these variables of other servers are used:%s", settings->borrowed_variables);
    if (!catalog->entry_count && settings->models_dir)
        log_warning("%s holds no model yet", settings->models_dir);
    if (!catalog->entry_count && settings->serves_downloads)
        log_info("no model is downloaded yet; `pagoda pull MODEL` fetches one");
    for (size_t i = 0; !catalog->is_lone && i < catalog->model_count; i++) {
        const CatalogEntry *entry = &catalog->entries[i];
        if (entry->settings.model && access(entry->settings.model, R_OK))
            log_warning("%s will not load: cannot open %s: %s", entry->name, entry->settings.model,
                        strerror(errno));
    }
}

static void server_log_unapplied(const Server *server, const Settings *settings) {
    for (const Setting *setting = SETTINGS; setting < SETTINGS + SETTING_COUNT; setting++) {
        if (setting->needs_restart &&
            !value_is_equal(setting, &server->first_catalog->settings, settings))
            log_warning("it takes a restart to change %s", setting->flag + strlen("--"));
    }
}

// A mistake in a file must not open the server to everybody.
static bool server_keeps_keys(const Server *server, const Guard *guard, Error *error) {
    for (KeyKind kind = 0; kind < KEY_KIND_COUNT; kind++) {
        if (guard_has_keys(&server->guard, kind) && !guard_has_keys(guard, kind))
            return error_set(error, ERROR_INVALID, "it takes a restart to remove the last key");
    }
    return true;
}

static void on_pinned_load(void *waiter, const Error *error) {
    (void)error; // which the slot has logged
    free(waiter);
}

static void server_load_pinned(Server *server) {
    Slot *slot;
    TAILQ_FOREACH (slot, &server->slots.list, link) {
        bool is_due = slot->policy.is_pinned && (!slot->was_pinned || slot->state.error.kind);
        Waiter *waiter = is_due ? malloc(sizeof *waiter) : NULL;
        if (!waiter) continue;
        *waiter = (Waiter){GOAL_AWAKE, .on_end = on_pinned_load, .context = waiter};
        slot_add_waiter(slot, waiter);
    }
}

static void server_reload(void *context) {
    Server *server = context;
    Error error;
    Guard guard = {0};
    Catalog *catalog = catalog_reload(server->slots.catalog, &error);
    if (catalog && guard_open(&guard, &catalog->settings, &error) &&
        server_keeps_keys(server, &guard, &error) &&
        slots_use_catalog(&server->slots, catalog, &error)) {
        guard_close(&server->guard);
        server->guard = guard;
        catalog_release(server->reloaded);
        server->reloaded = catalog_retain(catalog);
        server_load_pinned(server);
        catalog_log_doubts(catalog);
        server_log_unapplied(server, &catalog->settings);
        log_info("reloaded, with %zu model%s", catalog->entry_count,
                 catalog->entry_count == 1 ? "" : "s");
    } else {
        guard_close(&guard);
        log_error("nothing is reloaded: %s", error.message);
    }
    catalog_release(catalog);
}

// SIGINT, or a second SIGTERM, does not wait for requests. No signal interrupts the saving.
static void server_on_signal(uv_signal_t *handle, int number) {
    Server *server = handle->data;
    if (!server->http) return;
    if (number == SIGHUP) {
        if (!server->routes.is_leaving) server_reload(server);
        return;
    }
    log_info("stopping on SIG%s", sigabbrev_np(number));
    sd_notify(0, "STOPPING=1");
    if (number == SIGTERM && !server->routes.is_leaving) {
        server_leave(server);
    } else {
        server_stop(server);
    }
}

// ---- Starting ----

static void server_on_first_load(void *context, const Error *error) {
    Server *server = context;
    if (!server->http) return;
    const Catalog *catalog = server->first_catalog;
    if (error && catalog->is_lone) {
        server->error = *error;
        server_drain(server, 1); // to tell those who waited for it
    } else if (!--server->loading_count && !server->routes.is_draining) {
        server->routes.is_starting = false;
        log_info("ready at %s in %.2f s, with %zu model%s and %d threads", http_url(server->http),
                 clock_seconds() - server->start_seconds, catalog->entry_count,
                 catalog->entry_count == 1 ? "" : "s", workers_count(server->slots.home.workers));
        sd_notify(0, "READY=1");
        background_resume(&server->calls);
    }
}

// A single model loads at once, like the pinned ones, unless it just happens to be the only
// download. The others wait for their first request.
static bool server_load_first(Server *server, Error *error) {
    const Catalog *catalog = server->first_catalog;
    bool loads_at_once = catalog->has_default && !catalog->settings.serves_downloads;
    server->first_loads = calloc(catalog->entry_count + 1, sizeof(Waiter));
    if (!server->first_loads) return error_memory(error);
    for (size_t i = 0; i < catalog->model_count; i++) {
        if (!(loads_at_once && i == 0) && !catalog->entries[i].settings.pinned) continue;
        server->first_loads[i] =
            (Waiter){GOAL_AWAKE, .on_end = server_on_first_load, .context = server};
        slot_add_waiter(server->slots.entry_slots[i], &server->first_loads[i]);
        server->loading_count++;
    }
    if (!server->loading_count) {
        server->loading_count = 1;
        server_on_first_load(server, NULL);
    }
    return true;
}

static bool server_watch_signals(Server *server, Error *error) {
    for (size_t i = 0; i < COUNT_OF(server->signals); i++) {
        uv_signal_t *handle = &server->signals[i];
        int status = uv_signal_init(&server->loop, handle);
        if (!status) {
            handle->data = server;
            status = uv_signal_start(handle, server_on_signal, SIGNALS[i]);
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
    int max_connections = server_fit_connections(settings->max_connections);
    calls_init(&server->calls, &server->loop, &server->slots, settings, max_connections);
    HttpOptions options = {
        .host = settings->host,
        .port = settings->port,
        .timeout_seconds = settings->timeout_seconds,
        .max_connections = max_connections,
        .memory = &server->calls.quotas[LIMIT_MEMORY],
        .upload_memory = &server->calls.quotas[LIMIT_AUDIO],
        .certificate_file = settings->certificate_file,
        .private_key_file = settings->private_key_file,
        .admit = dispatch_admit,
        .refuse = dispatch_refuse,
        .handle = dispatch_handle,
        .context = &server->routes,
    };
    server->http = http_start(&server->loop, &options, error);
    if (!server->http) return false;
    server->routes = (Routes){server->http,  &server->guard, &server->slots,     &server->calls,
                              server_reload, server,         .is_starting = true};
    log_info("listening at %s", http_url(server->http));
    if (!http_is_loopback(server->http) && !guard_has_keys(&server->guard, KEY_API))
        log_warning("there is no API key, so whoever can reach this port can use the server");
    return true;
}

// The port comes before the models, so that a port in use fails at once.
static bool server_start(Server *server, Error *error) {
    Catalog *catalog = server->first_catalog = catalog_load(server->command_line, error);
    if (!catalog) return false;
    const Settings *settings = &catalog->settings;
    if (settings->log_json) log_use_json();
    if (settings->log_file && !log_use_file(settings->log_file, error)) return false;
    if (!settings->dry_run && !log_start_service(error)) return false;
    catalog_log_doubts(catalog);
    device_allow_fp4(settings->fp4_activations); // which the settings file may have set
    if (!guard_open(&server->guard, settings, error)) return false;
    if (settings->dry_run)
        return slots_open(&server->slots, &server->loop, catalog, error) &&
               dry_run(&server->slots, error);
    return server_watch_signals(server, error) && server_listen(server, settings, error) &&
           background_open(&server->calls, settings, &server->guard, error) &&
           slots_open(&server->slots, &server->loop, catalog, error) &&
           server_load_first(server, error);
}

static void handle_close(uv_handle_t *handle, void *context) {
    (void)context;
    if (!uv_is_closing(handle)) uv_close(handle, NULL);
}

static void server_close(Server *server) {
    const EngineStats *stats = &server->slots.past_stats;
    if (!server->error.kind && !server->first_catalog->settings.dry_run) {
        log_info("computed %" PRIu64 " tokens in %" PRIu64 " steps, with %" PRIu64 " preemptions",
                 stats->computed_token_count, stats->step_count, stats->preemption_count);
    }
    uv_walk(&server->loop, handle_close, NULL);
    uv_run(&server->loop, UV_RUN_DEFAULT);
    uv_loop_close(&server->loop);
    histories_free(&server->calls.histories);
    recent_prompts_clear(&server->calls.recent_prompts);
    guard_close(&server->guard);
    catalog_release(server->reloaded);
    free(server->first_loads);
    catalog_release(server->first_catalog);
}

ServeResult serve_run(const Settings *settings, Error *error) {
    static Server server; // a load that is left running outlives this call
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); // a limit on files' size is a full disk like any other
    if (settings->log_json) log_use_json();
    int status = uv_loop_init(&server.loop);
    if (status) {
        error_set(error, ERROR_SYSTEM, "cannot start the event loop: %s", uv_strerror(status));
        return SERVE_FAILED;
    }
    server.command_line = settings;
    server.start_seconds = clock_seconds();
    uv_timer_init(&server.loop, &server.drain);
    server.drain.data = &server;
    if (!server_start(&server, error)) server.error = *error;
    if (server.error.kind || !server.http) server_stop(&server);
    uv_run(&server.loop, UV_RUN_DEFAULT);
    *error = server.error;
    background_close(&server.calls);
    if (!slots_close(&server.slots)) return SERVE_STOPPED_LOADING;
    server_close(&server);
    return error->kind ? SERVE_FAILED : SERVE_STOPPED;
}
