// The target that is an engine in this process.
#include "server/commands/bench/target.h"

#include <math.h>
#include <semaphore.h>
#include <stdlib.h>
#include <uv.h>

#include "base/common.h"
#include "base/machine.h"
#include "engine/load/synthetic.h"
#include "kernels/registry/registry.h"
#include "server/hub/hub.h"

// The CPU's limits are measured again at most this often, and only if that much memory is free.
#define MEASURE_EVERY_SECONDS 1.0
#define MEASURE_FREE_BYTES (2ull << 30)

typedef struct {
    Target target;
    LocalFacts facts;
    Workers *workers;
    Engine *engine;
    sem_t news;
    double measured_seconds; // when the limits last were
} Local;

static void local_notify(void *context) {
    sem_post(context);
}

static Generation *local_submit(Local *local, const Query *query, Error *error) {
    Request request = {.prompt = query->prompt,
                       .prompt_size = (size_t)query->prompt_size,
                       .max_tokens = query->max_tokens,
                       .sampling = {.top_p = 1},
                       .ignore_eos = true,
                       .notify = local_notify,
                       .context = &local->news};
    return engine_submit(local->engine, &request, error);
}

// The engine notes the times itself, so it does not matter in which order queries are waited for.
static bool local_wait(Local *local, Generation *generation, Query *query, Error *error) {
    Progress progress = {0};
    for (generation_take(generation, &progress); progress.finish == FINISH_NONE;
         generation_take(generation, &progress)) {
        sem_wait(&local->news);
    }
    query->cached_count = (int)progress.cached_count;
    query->generated_count = (int)progress.generated_count;
    query->first_token_seconds = progress.first_token_seconds;
    query->last_token_seconds = progress.last_token_seconds;
    bool ok = progress.finish != FINISH_ERROR;
    if (!ok) *error = progress.error;
    progress_free(&progress);
    return ok;
}

// On a shared host, the bandwidth that a process gets changes every few seconds, with the other
// tenants and with the cores that it is given. So the limits are the best of the whole run.
static bool local_measure_share(Local *local, int share, Error *error) {
    LocalFacts *facts = &local->facts;
    DeviceLimits now, *best = &facts->limits[share];
    if (!device_measure(facts->info->placement.shares[share].device, local->workers, &now, error))
        return false;
    double *least = &facts->least_read_bytes_per_second[share];
    *least = fmin(*least ?: INFINITY, now.read_bytes_per_second);
    *best = (DeviceLimits){
        fmax(best->read_bytes_per_second, now.read_bytes_per_second),
        fmax(best->int8_multiply_adds_per_second, now.int8_multiply_adds_per_second),
        fmax(best->float_multiply_adds_per_second, now.float_multiply_adds_per_second)};
    local->measured_seconds = clock_seconds();
    return true;
}

static bool local_measure_again(Local *local, Error *error) {
    if (clock_seconds() - local->measured_seconds < MEASURE_EVERY_SECONDS ||
        machine_free_bytes("") < MEASURE_FREE_BYTES) {
        return true;
    }
    const Placement *placement = &local->facts.info->placement;
    for (int i = 0; i < placement->share_count; i++) {
        if (placement->shares[i].place == PLACE_HOST && !local_measure_share(local, i, error))
            return false;
    }
    return true;
}

static bool local_run(Target *target, Query *queries, int query_count, Profile *profile,
                      Error *error) {
    Local *local = (Local *)target;
    Generation **generations = calloc((size_t)query_count, sizeof(Generation *));
    if (!generations) return error_memory(error);
    engine_profile(local->engine, profile);
    bool ok = true;
    for (int i = 0; ok && i < query_count; i++) {
        generations[i] = local_submit(local, &queries[i], error);
        ok = generations[i] != NULL;
    }
    for (int i = 0; i < query_count && generations[i]; i++) {
        ok = ok && local_wait(local, generations[i], &queries[i], error);
        generation_release(generations[i]);
    }
    free(generations);
    uv_resident_set_memory(&local->facts.resident_bytes);
    return ok && local_measure_again(local, error);
}

static Checkpoint *local_open_shape(const Settings *settings, Error *error) {
    const Shape *shape = synthetic_shape(settings->shape, error);
    return shape ? synthetic_open(shape, settings->quantize, error) : NULL;
}

// Before the wake, after which a card has no memory left to be measured with.
static bool local_measure(Local *local, Error *error) {
    LocalFacts *facts = &local->facts;
    facts->info = engine_info(local->engine);
    facts->thread_count = workers_count(local->workers);
    for (int i = 0; i < facts->info->placement.share_count; i++) {
        if (!local_measure_share(local, i, error)) return false;
    }
    return true;
}

// `path` is NULL for a shape.
static bool local_load(Local *local, const Settings *settings, const char *path, Error *error) {
    EngineOptions options = settings_engine_options(settings);
    if (!path) options.quantize = NULL;
    if (!options.parallel) options.parallel = settings->streams;

    double start_seconds = clock_seconds();
    Checkpoint *checkpoint =
        path ? settings_open_checkpoint(settings, path, error) : local_open_shape(settings, error);
    if (!checkpoint) return false;
    local->engine = engine_create(checkpoint, NULL, local->workers, &options, error);
    LocalFacts *facts = &local->facts;
    facts->load_seconds = clock_seconds() - start_seconds;
    bool ok = local->engine &&
              (!engine_speech(local->engine) ||
               error_set(error, ERROR_UNSUPPORTED,
                         "bench measures models of text, and %s is for speech", path)) &&
              local_measure(local, error);
    start_seconds = clock_seconds();
    ok = ok && engine_wake(local->engine, error);
    checkpoint_close(checkpoint);
    facts->load_seconds += clock_seconds() - start_seconds;
    uv_resident_set_memory(&facts->loaded_resident_bytes);
    return ok;
}

static bool local_time_wake(Target *target, Error *error) {
    Local *local = (Local *)target;
    local->facts.wake_seconds = NAN;
    engine_sleep(local->engine, SLEEP_KEEP_WEIGHTS);
    if (engine_fault(local->engine, error)) return false;
    if (engine_sleep_level(local->engine) != SLEEP_KEEP_WEIGHTS) return true;
    double start_seconds = clock_seconds();
    if (!engine_wake(local->engine, error)) return false;
    local->facts.wake_seconds = clock_seconds() - start_seconds;
    return true;
}

static void local_close(Target *target) {
    Local *local = (Local *)target;
    if (local->engine) engine_close(local->engine);
    if (local->workers) workers_destroy(local->workers);
    sem_destroy(&local->news);
    free(local);
}

Target *local_open(const Settings *settings, Error *error) {
    Local *local = calloc(1, sizeof *local);
    if (!local) {
        error_memory(error);
        return NULL;
    }
    local->target = (Target){.model = settings->model ?: settings->hf_repo ?: settings->shape,
                             .local = &local->facts,
                             .run = local_run,
                             .time_wake = local_time_wake,
                             .close = local_close};
    sem_init(&local->news, 0, 0);
    local->workers = workers_create(settings_thread_count(settings), error);
    Buffer fetched = {0};
    bool ok = local->workers && (!settings->hf_repo || hub_fetch(settings, &fetched, error)) &&
              local_load(local, settings, settings->model ?: fetched.data, error);
    buffer_free(&fetched);
    if (ok) return &local->target;
    local_close(&local->target);
    return NULL;
}
