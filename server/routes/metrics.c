#include "server/routes/metrics.h"

#include <inttypes.h>
#include <math.h>

#include "base/common.h"
#include "kernels/program.h"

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
        {"pagoda_steps_total", "Steps of the engine.", (double)stats->step_count},
        {"pagoda_steps_ahead_total", "Steps that were submitted while another was under way.",
         (double)stats->ahead_step_count},
        {"pagoda_drafted_tokens_total", "Tokens that were guessed ahead, and computed.",
         (double)stats->drafted_token_count},
        {"pagoda_kept_drafted_tokens_total", "Those of them that were right.",
         (double)stats->kept_draft_count},
        {"pagoda_preemptions_total", "Times that an answer gave its pages back.",
         (double)stats->preemption_count},
        {"pagoda_http_connections", "Open connections.", (double)http->connection_count},
        {"pagoda_http_requests_active", "Requests that count against the queue's limit.",
         (double)http->held_count},
        {"pagoda_http_body_bytes", "Bodies of unfinished requests.", (double)http->held_bytes},
        // Kubernetes inference gateways pick a replica by these.
        {"vllm:num_requests_waiting", "As pagoda_requests_waiting.", (double)stats->waiting_count},
        {"vllm:num_requests_running", "As pagoda_requests_running.", (double)stats->running_count},
        {"vllm:kv_cache_usage_perc", "The used part of the KV pool, from 0 to 1.", usage},
        {"vllm:gpu_cache_usage_perc", "An older name of vllm:kv_cache_usage_perc.", usage},
    };
    metrics_write_list(metrics, COUNT_OF(metrics), out);
}

static void metrics_write_histogram(const char *name, const char *help, const Histogram *histogram,
                                    Buffer *out) {
    metrics_write_head(name, "histogram", help, out);
    uint64_t count = 0;
    for (int i = 0; i < HISTOGRAM_BUCKETS - 1; i++) {
        count += histogram->counts[i];
        buffer_printf(out, "%s_bucket{le=\"%.9g\"} %" PRIu64 "\n", name,
                      ldexp(HISTOGRAM_FIRST_SECONDS, i), count);
    }
    count += histogram->counts[HISTOGRAM_BUCKETS - 1];
    buffer_printf(out, "%s_bucket{le=\"+Inf\"} %" PRIu64 "\n", name, count);
    buffer_printf(out, "%s_sum %.16g\n%s_count %" PRIu64 "\n", name, histogram->sum_seconds, name,
                  count);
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

static void metrics_write_model_label(const char *metric, const char *name, Buffer *out) {
    Buffer valid = {0};
    buffer_append_utf8(&valid, text_of(name));
    buffer_printf(out, "%s{model=\"", metric);
    for (const char *at = buffer_text(&valid).data; *at; at++)
        buffer_printf(out, strchr("\\\"\n", *at) ? "\\%c" : "%c", *at == '\n' ? 'n' : *at);
    buffer_printf(out, "\"} ");
    buffer_free(&valid);
}

static void metrics_write_models(const Slots *slots, Buffer *out) {
    const char *awake = "pagoda_model_awake", *wakes = "pagoda_model_wakes_total";
    const CatalogEntry *first = slots->catalog->entries;
    size_t count = slots->catalog->entry_count;
    metrics_write_head(awake, "gauge", "Whether a model is awake.", out);
    for (size_t i = 0; i < count; i++) {
        metrics_write_model_label(awake, first[i].name, out);
        buffer_printf(out, "%d\n", !slot_is_sleeping(slots->entry_slots[i]));
    }
    metrics_write_head(wakes, "counter", "Times that a model was loaded or woken.", out);
    for (size_t i = 0; i < count; i++) {
        metrics_write_model_label(wakes, first[i].name, out);
        buffer_printf(out, "%" PRIu64 "\n", slots->entry_slots[i]->wake_count);
    }
}

void metrics_write(const Slots *slots, const HttpStats *http, Buffer *out) {
    EngineStats stats = slots_stats(slots);
    StoreStats store = store_stats(slots->home.store);
    size_t page_count = 0;
    const Slot *slot;
    TAILQ_FOREACH (slot, &slots->list, link) page_count += slot->model ? slot->info.page_count : 0;
    metrics_write_plain(page_count, &stats, &store, http, out);
    if (slots->home.remote) metrics_write_remote(remote_stats(slots->home.remote), out);
    metrics_write_pool(page_count, out);
    metrics_write_models(slots, out);
    metrics_write_requests(http, out);
    metrics_write_histogram("pagoda_time_to_first_token_seconds",
                            "From entering the engine's queue to the first token.",
                            &stats.first_token, out);
    metrics_write_histogram("pagoda_time_between_tokens_seconds",
                            "From one token of an answer to the next.", &stats.token_gap, out);
}
