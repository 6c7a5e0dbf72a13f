#include "server/commands/client/private_server.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/common.h"
#include "base/log.h"
#include "config/catalog.h"
#include "server/commands/client/screen.h"
#include "server/commands/serve.h"
#include "server/hub/hub.h"

// ---- The model ----

static bool settings_take_from_folder(Settings *settings, const char *name, Arena *arena,
                                      Error *error) {
    Catalog *catalog = catalog_load(settings, error);
    if (!catalog) return false;
    const CatalogEntry *entry = catalog_match(catalog, text_of(name));
    const char *path = entry ? entry->settings.model : NULL;
    bool ok = !path || (settings->model = arena_copy(arena, text_of(path))) || error_memory(error);
    catalog_release(catalog);
    return ok;
}

// The download is not left to the server, so that its progress shows on the terminal.
static bool settings_take_model(Settings *settings, const char *name, Arena *arena, Error *error) {
    if (settings->models_dir && !settings_take_from_folder(settings, name, arena, error))
        return false;
    settings->models_dir = NULL;
    HubModel model = {0};
    bool ok = (settings->model || settings_name_model(settings, name, error)) &&
              hub_fetch_model(settings, HUB_AS_NEEDED, NULL, &model, error);
    hub_model_free(&model);
    return ok;
}

// ---- In the child ----

// In a session of its own, it does not get the terminal's Ctrl-C.
static _Noreturn void child_serve(const Settings *settings, pid_t parent, int log) {
    int nothing = open("/dev/null", O_RDWR);
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent || setsid() < 0 ||
        dup2(log, STDERR_FILENO) < 0 || dup2(nothing, STDIN_FILENO) < 0 ||
        dup2(nothing, STDOUT_FILENO) < 0)
        _exit(EXIT_FAILURE);
    closefrom(STDERR_FILENO + 1);
    unsetenv("NOTIFY_SOCKET"); // it is nobody's service
    Error error = {0};
    serve_run(settings, &error);
    if (error.kind) log_error("%s", error.message);
    log_flush();
    _exit(EXIT_FAILURE);
}

// ---- In the parent ----

// Warnings are passed on. The last error is why the server stops, if it does.
static void server_read_log_line(PrivateServer *server, Text line, Error *error) {
    Arena arena = {0};
    const Json *entry = json_parse(&arena, line, &(Error){0});
    Text level = json_text(json_get(entry, "level"));
    Text message = json_text(json_get(entry, "message"));
    if (text_is(level, "error")) {
        error_set(error, ERROR_SYSTEM, "%s", message.data);
    } else if (text_starts_with(message, TEXT("ready at "))) {
        sscanf(message.data, "ready at %63s", server->url);
    } else if (!text_is(level, "info")) {
        screen_show_status(NULL);
        Text shown = entry ? message : text_trim(line);
        log_warning("%.*s", (int)shown.size, shown.data);
    }
    arena_free(&arena);
}

// Follows its log until it is ready. Later lines are dropped, since requests get their own errors.
static bool server_await(PrivateServer *server, FILE *log, Error *error) {
    error_set(error, ERROR_SYSTEM, "the process that loads the model has died; is memory short?");
    char *line = NULL;
    screen_show_status("Loading the model...");
    for (size_t capacity = 0; !*server->url && getline(&line, &capacity, log) > 0;)
        server_read_log_line(server, text_of(line), error);
    screen_show_status(NULL);
    free(line);
    return *server->url;
}

static bool server_fork(PrivateServer *server, const Settings *settings, Error *error) {
    int ends[2];
    if (pipe(ends)) return error_errno(error, "cannot make a pipe");
    pid_t parent = getpid(), child = fork();
    if (!child) child_serve(settings, parent, ends[1]);
    server->id = MAX(child, 0);
    FILE *log = child > 0 ? fdopen(ends[0], "r") : NULL;
    if (!log) error_errno(error, "cannot start a process for the model");
    close(ends[1]);
    if (!log) {
        close(ends[0]);
        return false;
    }
    bool ok = server_await(server, log, error);
    fclose(log);
    return ok;
}

static bool server_draw_key(PrivateServer *server, Error *error) {
    unsigned long long bits[2];
    if (getentropy(bits, sizeof bits)) return error_errno(error, "cannot draw a random key");
    snprintf(server->key, sizeof server->key, "%016llx%016llx", bits[0], bits[1]);
    return true;
}

bool private_server_start(PrivateServer *server, const Settings *settings, const char *name,
                          Error *error) {
    *server = (PrivateServer){0};
    Settings own = *settings;
    own.command = COMMAND_SERVE;
    own.host = "127.0.0.1";
    own.port = 0;
    own.api_key = server->key;
    own.admin_key = NULL;
    own.no_ui = own.log_json = true;
    Arena arena = {0};
    bool ok = settings_take_model(&own, name, &arena, error) && server_draw_key(server, error) &&
              server_fork(server, &own, error);
    arena_free(&arena);
    return ok;
}

bool private_server_check(PrivateServer *server, Error *error) {
    if (server->id && waitpid(server->id, NULL, WNOHANG)) server->id = 0;
    return server->id || !*server->url ||
           error_set(error, ERROR_SYSTEM, "the process that runs the model has died");
}

// It keeps nothing that would have to be saved.
void private_server_stop(PrivateServer *server) {
    if (!server->id) return;
    kill(server->id, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(server->id, NULL, 0));
    server->id = 0;
}
