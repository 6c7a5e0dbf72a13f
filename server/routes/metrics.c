#include "server/routes/metrics.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/common.h"
#include "base/log.h"
#include "kernels/ops/program.h"

typedef struct {
    const char *name, *help; // a name that ends in _total is a counter's
    double value;
} Metric;

static void metrics_write_head(const char *name, const char *type, const char *help, Buffer *out) {
    buffer_printf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void metrics_write_list(const Metric *metrics, size_t count, Buffer *out) {
    for (const Metric *metric = metrics; metric < metrics + count; metric++) {
        bool is_counter = text_ends_with(text_of(metric->name), TEXT("_total"));
        metrics_write_head(metric->name, is_counter ? "counter" : "gauge", metric->help, out);
        buffer_printf(out, "%s %.16g\n", metric->name, metric->value);
    }
}

static void metrics_write_remote(RemoteStats stats, Buffer *out) {
    const Metric metrics[] = {
        {"pagoda_kv_store_up", "Whether the shared KV store answers.", stats.is_up},
        {"pagoda_kv_store_hits_total", "Pages that came from it.", (double)stats.hit_count},
        {"pagoda_kv_store_writes_total", "Pages that it has taken.", (double)stats.written_count},
        {"pagoda_kv_store_failures_total", "Times that it did not answer as it should.",
         (double)stats.failure_count},
    };
    metrics_write_list(metrics, COUNT_OF(metrics), out);
}

static void metrics_write_plain(size_t page_count, const EngineStats *stats,
                                const StoreStats *store, const HttpStats *http, Buffer *out) {
    double usage = (double)stats->used_page_count / (double)MAX(page_count, 1);
    const Metric metrics[] = {
        {"pagoda_requests_waiting", "Answers in the engine's queue.", (double)stats->waiting_count},
        {"pagoda_requests_running", "Answers being computed.", (double)stats->running_count},
        {"pagoda_requests_stalled", "Answers that wait for their client to read.",
         (double)stats->stalled_count},
        {"pagoda_kv_pages", "Pages in the KV pools of the open models.", (double)page_count},
        {"pagoda_kv_pages_used", "Pages that requests hold.", (double)stats->used_page_count},
        {"pagoda_kv_pages_cached", "Pages that only the prefix cache holds.",
         (double)stats->cached_page_count},
        {"pagoda_kv_host_bytes", "KV pages in host memory.", (double)store->host_bytes},
        {"pagoda_kv_disk_bytes", "KV pages on disk.", (double)store->disk_bytes},
        {"pagoda_kv_host_hits_total", "Pages that came back from host memory.",
         (double)store->host_hit_count},
        {"pagoda_kv_disk_hits_total", "Pages that came back from disk.",
         (double)store->disk_hit_count},
        {"pagoda_prompt_tokens_total", "Tokens of prompts.", (double)stats->prompt_token_count},
        {"pagoda_cached_tokens_total", "Tokens of prompts that the prefix cache had.",
         (double)stats->cached_token_count},
        {"pagoda_generated_tokens_total", "Tokens of answers.",
         (double)stats->generated_token_count},
        {"pagoda_computed_tokens_total", "Tokens that went through the model.",
         (double)stats->computed_token_count},
        {"pagoda_precomputed_tokens_total", "Tokens of next turns that were computed while idle.",
         (double)stats->precomputed_token_count},
        {"pagoda_forecasts_waiting", "Next turns that have yet to be computed.",
         (double)stats->forecast_count},
        {"pagoda_steps_total", "Steps of the engine.", (double)stats->step_count},
        {"pagoda_steps_ahead_total", "Steps that were submitted while another was under way.",
         (double)stats->ahead_step_count},
        {"pagoda_picture_decodes_total", "Times that a picture's file was decoded.",
         (double)stats->decoded_picture_count},
        {"pagoda_picture_views_total", "Pictures, or tiles of one, that a tower has encoded.",
         (double)stats->encoded_view_count},
        {"pagoda_audio_windows_total", "Windows of recordings that an encoder has read.",
         (double)stats->encoded_sound_count},
        {"pagoda_drafted_tokens_total", "Tokens that were guessed ahead, and computed.",
         (double)stats->drafted_token_count},
        {"pagoda_kept_drafted_tokens_total", "Those of them that were right.",
         (double)stats->kept_draft_count},
        {"pagoda_preemptions_total", "Times that an answer gave its pages back.",
         (double)stats->preemption_count},
        {"pagoda_http_connections", "Open connections.", (double)http->connection_count},
        {"pagoda_http_requests_active", "Requests that count against the queue's limit.",
         (double)http->held_count},
        {"pagoda_http_body_bytes", "Bodies of unfinished requests.", (double)http->body_bytes},
        // Kubernetes inference gateways pick a replica by these.
        {"vllm:num_requests_waiting", "As pagoda_requests_waiting.", (double)stats->waiting_count},
        {"vllm:num_requests_running", "As pagoda_requests_running.", (double)stats->running_count},
        {"vllm:kv_cache_usage_perc", "The used part of the KV pool, from 0 to 1.", usage},
        {"vllm:gpu_cache_usage_perc", "An older name of vllm:kv_cache_usage_perc.", usage},
    };
    metrics_write_list(metrics, COUNT_OF(metrics), out);
}

static double ratio(double part, double whole) {
    return whole > 0 ? part / whole : 0;
}

// For dashboards that were made for llama-server. The averages are since the start.
static void metrics_write_llama(const EngineStats *stats, Buffer *out) {
    double read_count = (double)(stats->prompt_token_count - stats->cached_token_count);
    double answer_seconds = stats->token_gap.sum_seconds;
    const Metric metrics[] = {
        {"llamacpp:prompt_tokens_total", "Tokens of prompts that the cache lacked.", read_count},
        {"llamacpp:prompt_seconds_total", "The time that requests have spent on those.",
         stats->prompt_seconds},
        {"llamacpp:prompt_tokens_seconds", "A request's average speed at that, in tokens a second.",
         ratio(read_count, stats->prompt_seconds)},
        {"llamacpp:tokens_predicted_total", "As pagoda_generated_tokens_total.",
         (double)stats->generated_token_count},
        {"llamacpp:tokens_predicted_seconds_total",
         "The time of answers, from their first token to their last.", answer_seconds},
        {"llamacpp:predicted_tokens_seconds", "An answer's average speed, in tokens a second.",
         ratio((double)histogram_count(&stats->token_gap), answer_seconds)},
        {"llamacpp:requests_processing", "As pagoda_requests_running.",
         (double)stats->running_count},
        {"llamacpp:requests_deferred", "As pagoda_requests_waiting.", (double)stats->waiting_count},
        {"llamacpp:n_decode_total", "As pagoda_steps_total.", (double)stats->step_count},
        {"llamacpp:n_busy_slots_per_decode", "The average number of requests in a step.",
         ratio((double)stats->run_count, (double)stats->step_count)},
        {"llamacpp:n_tokens_max", "The most tokens of a prompt and its answer.",
         (double)stats->longest_count},
        {"llamacpp:spec_decode_num_drafts_total", "Drafts that were checked.",
         (double)stats->draft_count},
        {"llamacpp:spec_decode_num_draft_tokens_total", "As pagoda_drafted_tokens_total.",
         (double)stats->drafted_token_count},
        {"llamacpp:spec_decode_num_accepted_tokens_total", "As pagoda_kept_drafted_tokens_total.",
         (double)stats->kept_draft_count},
    };
    metrics_write_list(metrics, COUNT_OF(metrics), out);
}

static void metrics_write_sharing(const Calls *calls, const HttpStats *http, Buffer *out) {
    const Quota *memory = &calls->quotas[LIMIT_MEMORY], *audio = &calls->quotas[LIMIT_AUDIO];
    const Jobs *jobs = &calls->jobs;
    const Metric metrics[] = {
        {"pagoda_request_memory_bytes", "All that requests hold.", (double)memory->used},
        {"pagoda_request_memory_limit_bytes", "The most that they may.", (double)memory->limit},
        {"pagoda_audio_memory_bytes", "All that recordings and their transcriptions hold.",
         (double)audio->used},
        {"pagoda_audio_memory_limit_bytes", "The most that they may.", (double)audio->limit},
        {"pagoda_transcribed_seconds_total", "The length of the recordings that were transcribed.",
         calls->transcribed_seconds},
        {"pagoda_jobs_waiting", "Bodies to prepare and replies to write, that wait for a thread.",
         (double)jobs->waiting_count},
        {"pagoda_jobs_running", "Those that have one.", (double)jobs->running_count},
        {"pagoda_jobs_stopped_total", "Those that lost their client, or moved to the slow lane.",
         (double)jobs->stopped_count},
        {"pagoda_http_connections_displaced_total", "Connections that were closed to make room.",
         (double)http->displaced_count},
        {"pagoda_log_dropped_lines_total", "Lines that the log's reader was too slow for.",
         (double)log_dropped_count()},
    };
    metrics_write_list(metrics, COUNT_OF(metrics), out);
}

// Writes `model="NAME"`.
static void metrics_write_model_label(const char *name, Buffer *out) {
    Buffer valid = {0};
    buffer_append_utf8(&valid, text_of(name));
    buffer_printf(out, "model=\"");
    for (const char *at = buffer_text(&valid).data; *at; at++)
        buffer_printf(out, strchr("\\\"\n", *at) ? "\\%c" : "%c", *at == '\n' ? 'n' : *at);
    buffer_printf(out, "\"");
    buffer_free(&valid);
}

// `model` and `bound` are its labels, or NULL.
static void metrics_write_sample(const char *name, const char *suffix, const char *model,
                                 const char *bound, double value, Buffer *out) {
    buffer_printf(out, "%s%s%s", name, suffix, model || bound ? "{" : "");
    if (model) metrics_write_model_label(model, out);
    if (bound) buffer_printf(out, "%sle=\"%s\"", model ? "," : "", bound);
    buffer_printf(out, "%s %.16g\n", model || bound ? "}" : "", value);
}

static void metrics_write_buckets(const char *name, const char *model, const Histogram *histogram,
                                  Buffer *out) {
    double count = 0;
    for (int i = 0; i < HISTOGRAM_BUCKETS; i++) {
        char bound[24] = "+Inf";
        if (i < HISTOGRAM_BUCKETS - 1)
            snprintf(bound, sizeof bound, "%.9g", ldexp(HISTOGRAM_FIRST_SECONDS, i));
        count += (double)histogram->counts[i];
        metrics_write_sample(name, "_bucket", model, bound, count, out);
    }
    metrics_write_sample(name, "_sum", model, NULL, histogram->sum_seconds, out);
    metrics_write_sample(name, "_count", model, NULL, count, out);
}

static void metrics_write_histogram(const char *name, const char *help, const Histogram *histogram,
                                    Buffer *out) {
    metrics_write_head(name, "histogram", help, out);
    metrics_write_buckets(name, NULL, histogram, out);
}

static void metrics_write_requests(const HttpStats *http, Buffer *out) {
    const char *name = "pagoda_http_requests_total";
    metrics_write_head(name, "counter", "Requests that have ended, by status.", out);
    for (int status = 0; status < HTTP_STATUS_COUNT; status++) {
        uint64_t count = http->request_counts[status];
        if (count) buffer_printf(out, "%s{status=\"%d\"} %" PRIu64 "\n", name, status, count);
    }
}

static void metrics_write_pool(size_t page_count, Buffer *out) {
    const char *name = "vllm:cache_config_info";
    metrics_write_head(name, "gauge", "The shape of the KV pool.", out);
    buffer_printf(out, "%s{block_size=\"%d\",num_gpu_blocks=\"%zu\"} 1\n", name, PAGE_TOKENS,
                  page_count);
}

static void metrics_write_models(const Slots *slots, Buffer *out) {
    const char *awake = "pagoda_model_awake", *wakes = "pagoda_model_wakes_total";
    const CatalogEntry *first = slots->catalog->entries;
    size_t count = slots->catalog->entry_count;
    metrics_write_head(awake, "gauge", "Whether a model is awake.", out);
    for (size_t i = 0; i < count; i++)
        metrics_write_sample(awake, "", first[i].name, NULL,
                             !slot_is_sleeping(slots->entry_slots[i]), out);
    metrics_write_head(wakes, "counter", "Times that a model was loaded or woken.", out);
    for (size_t i = 0; i < count; i++)
        metrics_write_sample(wakes, "", first[i].name, NULL,
                             (double)slots->entry_slots[i]->state.wake_count, out);
}

// Names that share a slot count under the first of them, so that the models add up. One that has
// never been opened is left out.
static bool is_counted(const Slots *slots, size_t index) {
    const Slot *slot = slots->entry_slots[index];
    if (!slot->info.context_size) return false;
    size_t first = 0;
    while (slots->entry_slots[first] != slot) first++;
    return first == index;
}

static void metrics_write_model_work(const Slots *slots, Buffer *out) {
    static const struct {
        const char *name;
        size_t offset;
        bool is_histogram;
    } FAMILIES[] = {
        {"pagoda_model_prompt_tokens_total", offsetof(EngineStats, prompt_token_count)},
        {"pagoda_model_cached_tokens_total", offsetof(EngineStats, cached_token_count)},
        {"pagoda_model_generated_tokens_total", offsetof(EngineStats, generated_token_count)},
        {"pagoda_model_time_to_first_token_seconds", offsetof(EngineStats, first_token), true},
        {"pagoda_model_time_between_tokens_seconds", offsetof(EngineStats, token_gap), true},
    };
    for (size_t family = 0; family < COUNT_OF(FAMILIES); family++) {
        const char *name = FAMILIES[family].name;
        bool is_histogram = FAMILIES[family].is_histogram;
        metrics_write_head(name, is_histogram ? "histogram" : "counter",
                           "As without model_, for each model.", out);
        for (size_t i = 0; i < slots->catalog->entry_count; i++) {
            if (!is_counted(slots, i)) continue;
            const char *model = slots->catalog->entries[i].name;
            EngineStats stats = slot_stats(slots->entry_slots[i]);
            const void *value = (const char *)&stats + FAMILIES[family].offset;
            if (is_histogram) {
                metrics_write_buckets(name, model, value, out);
            } else {
                metrics_write_sample(name, "", model, NULL, (double)*(const uint64_t *)value, out);
            }
        }
    }
}

void metrics_write(const Calls *calls, const HttpStats *http, Buffer *out) {
    const Slots *slots = calls->slots;
    EngineStats stats = slots_stats(slots);
    StoreStats store = store_stats(slots->home.store);
    size_t page_count = 0;
    const Slot *slot;
    TAILQ_FOREACH (slot, &slots->list, link) page_count += slot->model ? slot->info.page_count : 0;
    metrics_write_plain(page_count, &stats, &store, http, out);
    if (slots->home.remote) metrics_write_remote(remote_stats(slots->home.remote), out);
    metrics_write_pool(page_count, out);
    metrics_write_llama(&stats, out);
    metrics_write_sharing(calls, http, out);
    metrics_write_models(slots, out);
    metrics_write_model_work(slots, out);
    metrics_write_requests(http, out);
    metrics_write_histogram("pagoda_time_to_first_token_seconds",
                            "From entering the engine's queue to the first token.",
                            &stats.first_token, out);
    metrics_write_histogram("pagoda_time_between_tokens_seconds",
                            "From one token of an answer to the next.", &stats.token_gap, out);
}
