#include "engine/requests/stats.h"

void histogram_add(Histogram *histogram, double seconds) {
    int bucket = 0;
    while (bucket < HISTOGRAM_BUCKETS - 1 && seconds > HISTOGRAM_FIRST_SECONDS * (1 << bucket))
        bucket++;
    histogram->counts[bucket]++;
    histogram->sum_seconds += seconds;
}

uint64_t histogram_count(const Histogram *histogram) {
    uint64_t count = 0;
    for (int i = 0; i < HISTOGRAM_BUCKETS; i++) count += histogram->counts[i];
    return count;
}

static void histogram_merge(Histogram *sum, const Histogram *part) {
    for (int i = 0; i < HISTOGRAM_BUCKETS; i++) sum->counts[i] += part->counts[i];
    sum->sum_seconds += part->sum_seconds;
}

void engine_stats_add_counts(EngineStats *sum, const EngineStats *part) {
    sum->step_count += part->step_count;
    sum->ahead_step_count += part->ahead_step_count;
    sum->preemption_count += part->preemption_count;
    sum->computed_token_count += part->computed_token_count;
    sum->prompt_token_count += part->prompt_token_count;
    sum->cached_token_count += part->cached_token_count;
    sum->generated_token_count += part->generated_token_count;
    sum->precomputed_token_count += part->precomputed_token_count;
    sum->drafted_token_count += part->drafted_token_count;
    sum->kept_draft_count += part->kept_draft_count;
    sum->decoded_picture_count += part->decoded_picture_count;
    sum->encoded_view_count += part->encoded_view_count;
    sum->encoded_sound_count += part->encoded_sound_count;
    sum->run_count += part->run_count;
    sum->draft_count += part->draft_count;
    sum->longest_count = MAX(sum->longest_count, part->longest_count);
    sum->prompt_seconds += part->prompt_seconds;
    histogram_merge(&sum->first_token, &part->first_token);
    histogram_merge(&sum->token_gap, &part->token_gap);
}
