#include "server/commands/bench/bench.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/common.h"
#include "base/log.h"
#include "server/commands/bench/quality.h"
#include "server/commands/bench/report.h"

enum {
    WORKLOAD_COUNT = 3,
    PROMPT_ID_COUNT = 256, // a server does not tell its vocabulary's size, but none is smaller
    WARM_UP_PROMPT_SIZE = 32,
    WARM_UP_TOKENS = 4,
};

typedef struct {
    Target *target;
    uint64_t random;
    Result results[WORKLOAD_COUNT];
    size_t result_count;
} Bench;

typedef struct {
    double seconds, tokens_per_second, first_token_seconds;
} Round;

static int bench_compare(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static double bench_median(double *values, int count) {
    qsort(values, (size_t)count, sizeof *values, bench_compare);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

// Prompts are new each time, so that no cache holds them. The depth before them never changes.
static Query *bench_make_queries(Bench *bench, const Workload *workload, Arena *arena) {
    Query *queries = ARENA_NEW(arena, Query, workload->stream_count);
    for (int i = 0; queries && i < workload->stream_count; i++) {
        int size = workload->depth + workload->prompt_size;
        int32_t *prompt = ARENA_NEW(arena, int32_t, size);
        if (!prompt) return NULL;
        uint64_t fixed = 0;
        for (int at = 0; at < size; at++) {
            prompt[at] = (int32_t)(random_next(at < workload->depth ? &fixed : &bench->random) %
                                   PROMPT_ID_COUNT);
        }
        queries[i] =
            (Query){.prompt = prompt, .prompt_size = size, .max_tokens = workload->max_tokens};
    }
    return queries;
}

static bool bench_round(Bench *bench, const Workload *workload, Profile *profile, Round *round,
                        Error *error) {
    Arena arena = {0};
    int count = workload->stream_count;
    Query *queries = bench_make_queries(bench, workload, &arena);
    double *waits = ARENA_NEW(&arena, double, count);
    double start_seconds = clock_seconds(), end_seconds = start_seconds, token_count = 0;
    bool ok = (queries && waits) || error_memory(error);
    ok = ok && bench->target->run(bench->target, queries, count, profile, error);
    for (int i = 0; ok && i < count; i++) {
        const Query *query = &queries[i];
        bool prefill = workload->counts_prompt;
        // Not every server tells what it had cached.
        int cached_count = query->cached_count ?: workload->depth;
        token_count += prefill ? query->prompt_size - cached_count : query->generated_count;
        end_seconds =
            MAX(end_seconds, prefill ? query->first_token_seconds : query->last_token_seconds);
        waits[i] = query->first_token_seconds - start_seconds;
    }
    if (ok) {
        double seconds = end_seconds - start_seconds, rate = token_count / seconds;
        // Finding a long prompt in the cache is no part of decoding.
        if (workload->depth && workload->memory_bound && seconds > waits[0])
            rate = (token_count - 1) / (seconds - waits[0]);
        *round = (Round){seconds, rate, bench_median(waits, count)};
    }
    arena_free(&arena);
    return ok;
}

static bool bench_warm_up(Bench *bench, Workload workload, Error *error) {
    workload.prompt_size = MIN(workload.prompt_size, WARM_UP_PROMPT_SIZE);
    workload.max_tokens = MIN(workload.max_tokens, WARM_UP_TOKENS);
    return bench_round(bench, &workload, NULL, &(Round){0}, error);
}

static bool bench_check_depth(const Bench *bench, const Workload *workload, Error *error) {
    const LocalFacts *local = bench->target->local;
    int size = workload->depth + workload->prompt_size + workload->max_tokens;
    return !local || !workload->depth || size <= local->info->context_size ||
           error_set(error, ERROR_INVALID,
                     "at this depth it needs a context of %d tokens, and has %d", size,
                     local->info->context_size);
}

static bool bench_measure(Bench *bench, Result *result, Error *error) {
    int count = result->round_count;
    double *seconds = calloc(3 * (size_t)count, sizeof *seconds);
    if (!seconds) return error_memory(error);
    double *rates = seconds + count, *waits = rates + count;
    bool ok = bench_check_depth(bench, &result->workload, error) &&
              bench_warm_up(bench, result->workload, error);
    for (int i = 0; ok && i < count; i++) {
        Round round = {0};
        ok = bench_round(bench, &result->workload, result->profiles, &round, error);
        result->total_seconds += seconds[i] = round.seconds;
        rates[i] = round.tokens_per_second;
        waits[i] = round.first_token_seconds;
        if (ok && isatty(STDERR_FILENO)) {
            log_info("%s, round %d of %d: %.1f tokens/s", result->workload.name, i + 1, count,
                     rates[i]);
        }
    }
    result->seconds = bench_median(seconds, count);
    result->tokens_per_second = bench_median(rates, count);
    result->first_token_seconds = bench_median(waits, count);
    free(seconds);
    return ok;
}

static bool bench_plan(Bench *bench, const Settings *settings, Error *error) {
    // Decode's prompt is one token, so that every step that it times is a step of one row.
    const Workload workloads[WORKLOAD_COUNT] = {
        {"prefill", 1, settings->prompt_tokens, 1, .counts_prompt = true},
        {"decode", 1, 1, settings->generate_tokens, .memory_bound = true},
        {"streams", settings->streams, settings->stream_prompt_tokens,
         .max_tokens = settings->generate_tokens},
    };
    for (const Workload *workload = workloads; workload < workloads + WORKLOAD_COUNT; workload++) {
        if (!workload->stream_count || !workload->prompt_size || !workload->max_tokens) continue;
        Result *result = &bench->results[bench->result_count++];
        *result = (Result){*workload, .round_count = settings->rounds};
        for (int i = 0; i < MAX_SHARES; i++) result->profiles[i].times_ops = settings->profile;
        result->workload.depth = settings->depth;
    }
    return bench->result_count ||
           error_set(error, ERROR_INVALID, "with -p 0 and -n 0 there is nothing to measure");
}

static bool bench_open_target(Bench *bench, const Settings *settings, Error *error) {
    bool has_model = settings->model || settings->hf_repo || settings->shape;
    if (has_model == (settings->url != NULL)) {
        return error_set(error, ERROR_INVALID, "bench needs one of -m, -hf, --shape and --url");
    }
    if (settings->url && settings->profile) {
        return error_set(error, ERROR_INVALID, "--profile cannot see inside the server at --url");
    }
    if (settings->depth && settings->no_prefix_cache) {
        return error_set(error, ERROR_INVALID,
                         "--depth needs the cache that --no-prefix-cache turns off");
    }
    bench->target = settings->url ? endpoint_open(settings, error) : local_open(settings, error);
    return bench->target != NULL;
}

static bool bench_speed(const Settings *settings, Buffer *out, Error *error) {
    // Seeded by the clock, because a server may remember the prompts of an earlier run.
    Bench bench = {.random = (uint64_t)(clock_seconds() * 1e9)};
    if (!bench_plan(&bench, settings, error) || !bench_open_target(&bench, settings, error)) {
        return false;
    }
    bool ok = true;
    for (size_t i = 0; ok && i < bench.result_count; i++) {
        Result *result = &bench.results[i];
        ok = bench_measure(&bench, result, error) ||
             error_prefix(error, "%s", result->workload.name);
    }
    if (ok && bench.target->time_wake && !bench.target->time_wake(bench.target, error))
        log_warning("the wake was not timed: %s", error->message);
    Report report = {bench.target, bench.results, bench.result_count, settings->profile};
    if (ok) (settings->json ? report_json : report_text)(&report, out);
    bench.target->close(bench.target);
    return ok;
}

bool bench_run(const Settings *settings, Error *error) {
    Buffer out = {0};
    bool ok = (settings->quality_file ? quality_run : bench_speed)(settings, &out, error) &&
              (!out.failed || error_memory(error));
    if (ok && (fputs(out.data, stdout) == EOF || fflush(stdout))) {
        ok = error_errno(error, "cannot write the results");
    }
    buffer_free(&out);
    return ok;
}
