// The pagoda command.
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/libcurl.h"
#include "base/log.h"
#include "base/version.h"
#include "config/command_line.h"
#include "config/help.h"
#include "kernels/registry/registry.h"
#include "server/commands/bench/bench.h"
#include "server/commands/client/models.h"
#include "server/commands/client/run.h"
#include "server/commands/devices.h"
#include "server/commands/pull.h"
#include "server/commands/rm.h"
#include "server/commands/serve.h"
#include "server/routes/jobs.h"

enum { EXIT_USAGE = 2 };

static bool run_help(const Settings *settings, Error *error) {
    Buffer help = {0};
    help_write(settings->command, &help);
    bool ok = !help.failed || error_memory(error);
    if (ok) fputs(help.data, stdout);
    buffer_free(&help);
    return ok;
}

static bool run_serve(const Settings *settings, Error *error) {
    ServeResult result = serve_run(settings, error);
    if (result != SERVE_STOPPED_LOADING) return result == SERVE_STOPPED;
    if (error->kind) log_error("%s", error->message);
    log_flush();
    _exit(error->kind ? EXIT_FAILURE : EXIT_SUCCESS);
}

static bool run(const Settings *settings, Error *error) {
    static bool (*const commands[COMMAND_COUNT])(const Settings *, Error *) = {
        [COMMAND_SERVE] = run_serve, [COMMAND_RUN] = run_model,   [COMMAND_PULL] = pull_run,
        [COMMAND_LIST] = list_run,   [COMMAND_PS] = ps_run,       [COMMAND_STOP] = stop_run,
        [COMMAND_RM] = rm_run,       [COMMAND_BENCH] = bench_run, [COMMAND_DEVICES] = devices_run,
    };
    if (settings->help) return run_help(settings, error);
    if (settings->version) {
        puts("pagoda " PAGODA_VERSION);
        return true;
    }
    device_allow_fp4(settings->fp4_activations);
    CURLcode code = curl_global_init(CURL_GLOBAL_DEFAULT);
    if (code != CURLE_OK)
        return error_set(error, ERROR_SYSTEM, "cannot start libcurl: %s", curl_easy_strerror(code));
    bool ok = commands[settings->command](settings, error);
    curl_global_cleanup();
    return ok;
}

int main(int argc, char *argv[]) {
    Settings settings;
    Error error = {0};
    jobs_size_pool();
    bool parsed = command_line_read(&settings, argc, argv, &error);
    bool ok = parsed && run(&settings, &error) &&
              (!fflush(stdout) || error_errno(&error, "cannot write the output"));
    arena_free(&settings.strings);
    if (ok) return EXIT_SUCCESS;
    log_error("%s", error.message);
    return parsed ? EXIT_FAILURE : EXIT_USAGE;
}
