// An engine's counters and histograms, for /metrics and /status. Plain values, for any thread.
#pragma once

#include "base/common.h"

// Bucket i counts the times up to HISTOGRAM_FIRST_SECONDS * 2^i that no earlier bucket has, and the
// last one all that are left.
#define HISTOGRAM_FIRST_SECONDS 0.001
enum { HISTOGRAM_BUCKETS = 21 };

typedef struct {
    uint64_t counts[HISTOGRAM_BUCKETS];
    double sum_seconds;
} Histogram;

typedef struct {
    size_t running_count, waiting_count;
    size_t held_count;     // those of the waiting that came during a sleep, and need a wake
    size_t stalled_count;  // neither running nor waiting: they go on once they are read
    size_t forecast_count; // of next turns, that have yet to be computed
    size_t used_page_count, cached_page_count; // the rest are free
    size_t shared_page_count;                  // those of the used that several requests hold
    uint64_t step_count, preemption_count;
    uint64_t ahead_step_count;     // those that were submitted while another was under way
    uint64_t computed_token_count; // rows that went through the model
    uint64_t prompt_token_count, cached_token_count; // of all prompts, and of those the cache's
    uint64_t generated_token_count;
    uint64_t precomputed_token_count;               // of forecasts, which no other count includes
    uint64_t drafted_token_count, kept_draft_count; // rows for guesses, and those that were right
    uint64_t decoded_picture_count, encoded_view_count, encoded_sound_count;
    uint64_t run_count;    // of all steps: one for each sequence in each
    uint64_t draft_count;  // those of the runs that had guesses
    size_t longest_count;  // the most tokens that a prompt and its answer have had
    double prompt_seconds; // of all requests, each from its first step to its first token
    Histogram first_token; // seconds from engine_submit
    Histogram token_gap;   // seconds between two tokens of an answer
} EngineStats;

// How far a request has come. The counts are of tokens, as in Progress.
typedef struct {
    uint64_t number; // in the order of arrival, from 0
    bool is_running;
    double submit_seconds; // by clock_seconds
    size_t prompt_count, cached_count, computed_count, generated_count;
    uint64_t caller; // as in its Request
} RequestSummary;

void histogram_add(Histogram *histogram, double seconds);
uint64_t histogram_count(const Histogram *histogram);
// Adds what only grows: the counts of steps and tokens, and the histograms.
void engine_stats_add_counts(EngineStats *sum, const EngineStats *part);
