#include "server/bench/report.h"

#include <ctype.h>
#include <math.h>

#include "base/common.h"

static const double GIGA = 1e9, MEBIBYTE = 1 << 20;

// How fast some work went, and what share that is of each of the machine's limits.
typedef struct {
    double bytes_per_second, multiply_adds_per_second;
    double memory_share, arithmetic_share;
} Pace;

// ---- Arithmetic ----

static Pace pace_of_op(const ProfileRow *op, double seconds, const DeviceLimits *limits) {
    if (seconds <= 0) return (Pace){0};
    double bytes = (double)op->bytes / seconds, multiply_adds = (double)op->multiply_adds / seconds;
    double in_int8 = (double)op->int8_multiply_adds / seconds;
    return (Pace){bytes, multiply_adds, bytes / limits->read_bytes_per_second,
                  in_int8 / limits->int8_multiply_adds_per_second +
                      (multiply_adds - in_int8) / limits->float_multiply_adds_per_second};
}

// Every round does the same work, so this is the pace of the median round.
static Pace pace_of_result(const Result *result, const DeviceLimits *limits) {
    Pace sum = {0};
    for (int i = 0; i < result->profile.row_count; i++) {
        const ProfileRow *op = &result->profile.rows[i];
        Pace pace = pace_of_op(op, result->seconds * result->round_count, limits);
        sum.multiply_adds_per_second += pace.multiply_adds_per_second;
        sum.arithmetic_share += pace.arithmetic_share;
        if (!*op->format) continue; // KV pages are not weights, and may well come from a cache
        sum.bytes_per_second += pace.bytes_per_second;
        sum.memory_share += pace.memory_share;
    }
    return sum;
}

static double report_share_outside_device(const Result *result) {
    double seconds = result->total_seconds;
    for (int i = 0; i < result->profile.row_count; i++) seconds -= result->profile.rows[i].seconds;
    return seconds / result->total_seconds;
}

// ---- Text ----

static void report_text_heading(const Target *target, Buffer *out) {
    buffer_printf(out, "model    ");
    for (const char *at = target->model; *at; at++) { // a server's name for it may be anything
        buffer_append(out, iscntrl((unsigned char)*at) ? "?" : at, 1);
    }
    buffer_printf(out, "\n");
    const LocalFacts *local = target->local;
    if (!local) return;
    const EngineInfo *info = local->info;
    buffer_printf(out, "weights  %s, %.2f G parameters, mostly %s, %.0f MiB\n", info->architecture,
                  (double)info->parameter_count / GIGA, info->format,
                  (double)info->weight_bytes / MEBIBYTE);
    buffer_printf(out, "cache    %.3g bits a value\n", info->kv_bits);
    buffer_printf(out, "load     %.2f s; resident %.0f MiB, and %.0f MiB at the end\n",
                  local->load_seconds, (double)local->loaded_resident_bytes / MEBIBYTE,
                  (double)local->resident_bytes / MEBIBYTE);
    if (!isnan(local->wake_seconds))
        buffer_printf(out, "wake     %.3f s from level 1\n", local->wake_seconds);
    buffer_printf(out, "device   %s, %d thread%s\n", info->device, local->thread_count,
                  local->thread_count == 1 ? "" : "s");
    buffer_printf(out, "limits   memory %.1f GB/s; arithmetic %.0f int8 or %.0f float GMAC/s\n",
                  local->limits.read_bytes_per_second / GIGA,
                  local->limits.int8_multiply_adds_per_second / GIGA,
                  local->limits.float_multiply_adds_per_second / GIGA);
}

static void report_text_pace(Pace pace, bool memory_bound, Buffer *out) {
    buffer_printf(out, " %8.1f %8.1f %5.0f%% of %s", pace.bytes_per_second / GIGA,
                  pace.multiply_adds_per_second / GIGA,
                  100 * (memory_bound ? pace.memory_share : pace.arithmetic_share),
                  memory_bound ? "memory" : "arithmetic");
}

static void report_text_result(const Result *result, const LocalFacts *local, Buffer *out) {
    const Workload *workload = &result->workload;
    buffer_printf(out, "%-8s %7d %7d %7d %10.1f %9.0f ms", workload->name, workload->stream_count,
                  workload->prompt_size, workload->max_tokens, result->tokens_per_second,
                  1000 * result->first_token_seconds);
    if (local)
        report_text_pace(pace_of_result(result, &local->limits), workload->memory_bound, out);
    buffer_printf(out, "\n");
}

static void report_text_ops(const Result *result, const DeviceLimits *limits, Buffer *out) {
    buffer_printf(out, "\n%-22s %7s     GB/s   GMAC/s  limit\n", result->workload.name, "time");
    for (int i = 0; i < result->profile.row_count; i++) {
        const ProfileRow *op = &result->profile.rows[i];
        buffer_printf(out, "  %-14s %-5s %6.1f%%", op->op, op->format,
                      100 * op->seconds / result->total_seconds);
        Pace pace = pace_of_op(op, op->seconds, limits);
        if (op->bytes || op->multiply_adds) {
            report_text_pace(pace, pace.memory_share > pace.arithmetic_share, out);
        }
        buffer_printf(out, "\n");
    }
    buffer_printf(out, "  %-20s %6.1f%%\n", "outside the device",
                  100 * report_share_outside_device(result));
}

void report_text(const Report *report, Buffer *out) {
    const LocalFacts *local = report->target->local;
    report_text_heading(report->target, out);
    int depth = report->results[0].workload.depth;
    if (depth) buffer_printf(out, "depth    %d cached tokens before each prompt\n", depth);
    buffer_printf(out, "\ntest     streams  prompt  answer   tokens/s  first token%s\n",
                  local ? "     GB/s   GMAC/s  limit" : "");
    for (size_t i = 0; i < report->result_count; i++) {
        report_text_result(&report->results[i], local, out);
    }
    for (size_t i = 0; local && report->with_ops && i < report->result_count; i++) {
        report_text_ops(&report->results[i], &local->limits, out);
    }
}

// ---- JSON ----

static void report_json_local(const LocalFacts *local, cJSON *root) {
    const DeviceLimits *limits = &local->limits;
    cJSON_AddStringToObject(root, "architecture", local->info->architecture);
    cJSON_AddStringToObject(root, "format", local->info->format);
    cJSON_AddStringToObject(root, "device", local->info->device);
    cJSON_AddNumberToObject(root, "threads", local->thread_count);
    cJSON_AddNumberToObject(root, "parameters", (double)local->info->parameter_count);
    cJSON_AddNumberToObject(root, "weight_bytes", (double)local->info->weight_bytes);
    cJSON_AddNumberToObject(root, "kv_bits", local->info->kv_bits);
    cJSON_AddNumberToObject(root, "page_bytes", (double)local->info->page_bytes);
    cJSON_AddNumberToObject(root, "load_seconds", local->load_seconds);
    if (!isnan(local->wake_seconds))
        cJSON_AddNumberToObject(root, "wake_seconds", local->wake_seconds);
    cJSON_AddNumberToObject(root, "loaded_resident_bytes", (double)local->loaded_resident_bytes);
    cJSON_AddNumberToObject(root, "resident_bytes", (double)local->resident_bytes);
    cJSON *object = cJSON_AddObjectToObject(root, "limits");
    cJSON_AddNumberToObject(object, "read_bytes_per_second", limits->read_bytes_per_second);
    cJSON_AddNumberToObject(object, "int8_multiply_adds_per_second",
                            limits->int8_multiply_adds_per_second);
    cJSON_AddNumberToObject(object, "float_multiply_adds_per_second",
                            limits->float_multiply_adds_per_second);
}

static void report_json_pace(Pace pace, cJSON *object) {
    cJSON_AddNumberToObject(object, "bytes_per_second", pace.bytes_per_second);
    cJSON_AddNumberToObject(object, "multiply_adds_per_second", pace.multiply_adds_per_second);
    cJSON_AddNumberToObject(object, "memory_share", pace.memory_share);
    cJSON_AddNumberToObject(object, "arithmetic_share", pace.arithmetic_share);
}

static void report_json_ops(const Result *result, const DeviceLimits *limits, cJSON *test) {
    cJSON_AddNumberToObject(test, "outside_device_share", report_share_outside_device(result));
    cJSON *ops = cJSON_AddArrayToObject(test, "ops");
    for (int i = 0; ops && i < result->profile.row_count; i++) {
        const ProfileRow *op = &result->profile.rows[i];
        cJSON *object = cJSON_CreateObject();
        cJSON_AddItemToArray(ops, object);
        cJSON_AddStringToObject(object, "op", op->op);
        cJSON_AddStringToObject(object, "format", op->format);
        cJSON_AddNumberToObject(object, "time_share", op->seconds / result->total_seconds);
        report_json_pace(pace_of_op(op, op->seconds, limits), object);
    }
}

void report_json(const Report *report, Buffer *out) {
    const LocalFacts *local = report->target->local;
    cJSON *root = cJSON_CreateObject();
    json_add_text(root, "model", text_of(report->target->model));
    if (local) report_json_local(local, root);
    cJSON *tests = cJSON_AddObjectToObject(root, "tests");
    for (size_t i = 0; i < report->result_count; i++) {
        const Result *result = &report->results[i];
        cJSON *test = cJSON_AddObjectToObject(tests, result->workload.name);
        cJSON_AddNumberToObject(test, "streams", result->workload.stream_count);
        cJSON_AddNumberToObject(test, "depth", result->workload.depth);
        cJSON_AddNumberToObject(test, "prompt_tokens", result->workload.prompt_size);
        cJSON_AddNumberToObject(test, "max_tokens", result->workload.max_tokens);
        cJSON_AddNumberToObject(test, "seconds", result->seconds);
        cJSON_AddNumberToObject(test, "tokens_per_second", result->tokens_per_second);
        cJSON_AddNumberToObject(test, "first_token_seconds", result->first_token_seconds);
        if (!local) continue;
        report_json_pace(pace_of_result(result, &local->limits), test);
        if (report->with_ops) report_json_ops(result, &local->limits, test);
    }
    json_print(root, out);
    buffer_printf(out, "\n");
}
