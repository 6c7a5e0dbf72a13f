#include "server/commands/bench/report.h"

#include <ctype.h>
#include <math.h>

#include "base/common.h"
#include "kernels/ops/program.h"
#include "server/slots/plan.h"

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

#define FOR_SHARES(share, local)                                                                   \
    for (int(share) = 0; (share) < (local)->info->placement.share_count; (share)++)
#define FOR_OPS(op, profile)                                                                       \
    for (const ProfileRow *(op) = (profile).rows; (op) < (profile).rows + (profile).row_count;     \
         (op)++)

// Every round does the same work, so this is the pace of the median round. Each op is held against
// its own device, so the shares are those of devices that take turns.
static Pace pace_of_result(const Result *result, const LocalFacts *local) {
    Pace sum = {0};
    FOR_SHARES (share, local) {
        FOR_OPS (op, result->profiles[share]) {
            Pace pace =
                pace_of_op(op, result->seconds * result->round_count, &local->limits[share]);
            sum.multiply_adds_per_second += pace.multiply_adds_per_second;
            sum.arithmetic_share += pace.arithmetic_share;
            if (!*op->format) continue; // KV pages are not weights, and may well come from a cache
            sum.bytes_per_second += pace.bytes_per_second;
            sum.memory_share += pace.memory_share;
        }
    }
    return sum;
}

// The ops of experts on the host, as one. The CPU always times its ops.
static ProfileRow report_host_experts(const Result *result, const LocalFacts *local) {
    ProfileRow sum = {0};
    if (!local->info->placement.host_expert_layer_count) return sum;
    FOR_OPS (op, result->profiles[0]) {
        if (op->op != OPS[OP_EXPERT_UP].name && op->op != OPS[OP_EXPERT_PLAIN_UP].name &&
            op->op != OPS[OP_EXPERT_DOWN].name)
            continue;
        sum.seconds += op->seconds;
        sum.bytes += op->bytes;
        sum.multiply_adds += op->multiply_adds;
        sum.int8_multiply_adds += op->int8_multiply_adds;
    }
    return sum;
}

// Cards that work at once may be busy for longer, together, than the test took.
static double report_share_outside_device(const Result *result, const LocalFacts *local) {
    double seconds = result->total_seconds;
    FOR_SHARES (share, local) {
        FOR_OPS (op, result->profiles[share]) seconds -= op->seconds;
    }
    return MAX(0, seconds) / result->total_seconds;
}

// ---- Text ----

static void report_text_limits(const LocalFacts *local, int index, Buffer *out) {
    const DeviceLimits *limits = &local->limits[index];
    const Share *share = &local->info->placement.shares[index];
    double least = local->least_read_bytes_per_second[index];
    buffer_printf(out, "limits   memory %.1f GB/s", limits->read_bytes_per_second / GIGA);
    if (least < 0.9 * limits->read_bytes_per_second)
        buffer_printf(out, ", at times only %.1f", least / GIGA);
    buffer_printf(out, "; arithmetic %.0f int8 or %.0f float GMAC/s",
                  limits->int8_multiply_adds_per_second / GIGA,
                  limits->float_multiply_adds_per_second / GIGA);
    if (local->info->placement.share_count > 1) {
        buffer_printf(out, " on %s, with %d layer%s", share->device, share->layer_count,
                      share->layer_count == 1 ? "" : "s");
        if (share->expert_layer_count != share->layer_count && share->expert_layer_count)
            buffer_printf(out, " and the experts of %d", share->expert_layer_count);
    }
    buffer_printf(out, "\n");
}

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
    FOR_SHARES (share, local) report_text_limits(local, share, out);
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
    if (local) report_text_pace(pace_of_result(result, local), workload->memory_bound, out);
    buffer_printf(out, "\n");
}

static void report_text_host_experts(const Result *result, const LocalFacts *local, Buffer *out) {
    ProfileRow experts = report_host_experts(result, local);
    if (!experts.bytes || !result->workload.memory_bound) return;
    Pace pace = pace_of_op(&experts, experts.seconds, local->limits);
    buffer_printf(
        out,
        "\nexperts on the host decode at %.1f GB/s, %.0f%% of its memory, in %.0f%% of the time\n",
        pace.bytes_per_second / GIGA, 100 * pace.memory_share,
        100 * experts.seconds / result->total_seconds);
}

static void report_text_ops(const Result *result, const LocalFacts *local, Buffer *out) {
    const Placement *placement = &local->info->placement;
    buffer_printf(out, "\n%-25s %7s     GB/s   GMAC/s  limit\n", result->workload.name, "time");
    FOR_SHARES (share, local) {
        if (placement->share_count > 1)
            buffer_printf(out, " on %s\n", placement->shares[share].device);
        FOR_OPS (op, result->profiles[share]) {
            buffer_printf(out, "  %-15s %-7s %6.1f%%", op->op, op->format,
                          100 * op->seconds / result->total_seconds);
            Pace pace = pace_of_op(op, op->seconds, &local->limits[share]);
            if (op->bytes || op->multiply_adds) {
                report_text_pace(pace, pace.memory_share > pace.arithmetic_share, out);
            }
            buffer_printf(out, "\n");
        }
    }
    buffer_printf(out, "  %-23s %6.1f%%\n", "outside the device",
                  100 * report_share_outside_device(result, local));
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
    for (size_t i = 0; local && i < report->result_count; i++) {
        report_text_host_experts(&report->results[i], local, out);
    }
    for (size_t i = 0; local && report->with_ops && i < report->result_count; i++) {
        report_text_ops(&report->results[i], local, out);
    }
}

// ---- JSON ----

static void report_json_limits(const LocalFacts *local, int share, cJSON *parent) {
    const DeviceLimits *limits = &local->limits[share];
    cJSON *object = cJSON_AddObjectToObject(parent, "limits");
    cJSON_AddNumberToObject(object, "read_bytes_per_second", limits->read_bytes_per_second);
    cJSON_AddNumberToObject(object, "least_read_bytes_per_second",
                            local->least_read_bytes_per_second[share]);
    cJSON_AddNumberToObject(object, "int8_multiply_adds_per_second",
                            limits->int8_multiply_adds_per_second);
    cJSON_AddNumberToObject(object, "float_multiply_adds_per_second",
                            limits->float_multiply_adds_per_second);
}

static void report_json_local(const LocalFacts *local, cJSON *root) {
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
    report_json_limits(local, 0, root);
    cJSON *plan = cJSON_AddObjectToObject(root, "plan");
    plan_describe(local->info, plan);
    FOR_SHARES (share, local) {
        report_json_limits(local, share,
                           cJSON_GetArrayItem(cJSON_GetObjectItem(plan, "shares"), share));
    }
}

static void report_json_pace(Pace pace, cJSON *object) {
    cJSON_AddNumberToObject(object, "bytes_per_second", pace.bytes_per_second);
    cJSON_AddNumberToObject(object, "multiply_adds_per_second", pace.multiply_adds_per_second);
    cJSON_AddNumberToObject(object, "memory_share", pace.memory_share);
    cJSON_AddNumberToObject(object, "arithmetic_share", pace.arithmetic_share);
}

static void report_json_op(const Result *result, const ProfileRow *op, const DeviceLimits *limits,
                           cJSON *object) {
    cJSON_AddNumberToObject(object, "time_share", op->seconds / result->total_seconds);
    report_json_pace(pace_of_op(op, op->seconds, limits), object);
}

static void report_json_ops(const Result *result, const LocalFacts *local, cJSON *test) {
    cJSON_AddNumberToObject(test, "outside_device_share",
                            report_share_outside_device(result, local));
    cJSON *ops = cJSON_AddArrayToObject(test, "ops");
    if (!ops) return;
    FOR_SHARES (share, local) {
        FOR_OPS (op, result->profiles[share]) {
            cJSON *object = cJSON_CreateObject();
            cJSON_AddItemToArray(ops, object);
            cJSON_AddStringToObject(object, "op", op->op);
            cJSON_AddStringToObject(object, "format", op->format);
            cJSON_AddStringToObject(object, "device", local->info->placement.shares[share].device);
            report_json_op(result, op, &local->limits[share], object);
        }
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
        report_json_pace(pace_of_result(result, local), test);
        ProfileRow experts = report_host_experts(result, local);
        if (experts.bytes)
            report_json_op(result, &experts, local->limits,
                           cJSON_AddObjectToObject(test, "host_experts"));
        if (report->with_ops) report_json_ops(result, local, test);
    }
    json_print(root, out);
    buffer_printf(out, "\n");
}
