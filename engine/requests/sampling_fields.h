// The numbers that tune sampling, one row each. A row yields the request field of every dialect and
// its range, the flag with its variable, file key and help, the default that a model's files give,
// the entry in /props and the engine's own check. Constants and pure functions, for any thread.
//
// To add one: write its row, give it a member in Request, and use that member. A Request
// that is all zeroes must still be valid.
#pragma once

#include <limits.h>

#include "engine/requests/request.h"

typedef enum {
    SAMPLING_REAL,  // a float
    SAMPLING_COUNT, // an int
    SAMPLING_LIMIT, // an int; users write 0 or -1 for no limit, and the Request holds 0
    // An int: how many tokens the repetition penalty looks back on. Users write -1 for all, which
    // the Request holds as 0, and 0 to turn the penalty off. Its row must follow the penalty's.
    SAMPLING_WINDOW,
} SamplingType;

typedef struct {
    SamplingType type;
    size_t offset; // in Request
    double minimum, maximum;
    double neutral;           // the default where nobody gives one
    const char *name, *alias; // in a request; the alias may be NULL, and wins if both are given
    const char *folder_key;   // in generation_config.json, or NULL
    const char *gguf_key;     // or NULL
    Sampler sampler;          // the one that this field turns on, or 0 if it only tunes one
} SamplingField;

// ROW(id, type, member of Request, minimum, maximum,
//     flag, help,
//     the rest of a SamplingField)
// clang-format off
#define SAMPLING_FIELD_TABLE(ROW) \
    ROW(TEMPERATURE, SAMPLING_REAL, sampling.temperature, 0, 100, \
        "--temp", "The default temperature", \
        .neutral = 1, .name = "temperature", .folder_key = "temperature", \
        .gguf_key = "general.sampling.temp", .sampler = SAMPLER_TEMPERATURE) \
    ROW(TOP_K, SAMPLING_LIMIT, sampling.top_k, -1, INT_MAX, \
        "--top-k", "The default top_k; 0 keeps all tokens", \
        .neutral = 0, .name = "top_k", .folder_key = "top_k", \
        .gguf_key = "general.sampling.top_k", .sampler = SAMPLER_TOP_K) \
    ROW(TOP_P, SAMPLING_REAL, sampling.top_p, 0, 1, \
        "--top-p", "The default top_p", \
        .neutral = 1, .name = "top_p", .folder_key = "top_p", \
        .gguf_key = "general.sampling.top_p", .sampler = SAMPLER_TOP_P) \
    ROW(MIN_P, SAMPLING_REAL, sampling.min_p, 0, 1, \
        "--min-p", "The default min_p", \
        .neutral = 0, .name = "min_p", .folder_key = "min_p", \
        .gguf_key = "general.sampling.min_p", .sampler = SAMPLER_MIN_P) \
    ROW(REPEAT_PENALTY, SAMPLING_REAL, penalties.repetition, 0.01, 100, \
        "--repeat-penalty", "The default repetition_penalty", \
        .neutral = 1, .name = "repeat_penalty", .alias = "repetition_penalty", \
        .folder_key = "repetition_penalty", \
        .gguf_key = "general.sampling.penalty_repeat", .sampler = SAMPLER_PENALTIES) \
    ROW(REPEAT_WINDOW, SAMPLING_WINDOW, penalties.repetition_window, -1, INT_MAX, \
        "--repeat-last-n", "The tokens that it looks back on; -1 is all, 0 none", \
        .neutral = -1, .name = "repeat_last_n", \
        .gguf_key = "general.sampling.penalty_last_n") \
    ROW(PRESENCE_PENALTY, SAMPLING_REAL, penalties.presence, -2, 2, \
        "--presence-penalty", "The default presence_penalty", \
        .neutral = 0, .name = "presence_penalty", .folder_key = "presence_penalty", \
        .gguf_key = "general.sampling.penalty_present", .sampler = SAMPLER_PENALTIES) \
    ROW(FREQUENCY_PENALTY, SAMPLING_REAL, penalties.frequency, -2, 2, \
        "--frequency-penalty", "The default frequency_penalty", \
        .neutral = 0, .name = "frequency_penalty", .folder_key = "frequency_penalty", \
        .gguf_key = "general.sampling.penalty_freq", .sampler = SAMPLER_PENALTIES) \
    ROW(TYPICAL_P, SAMPLING_REAL, cuts.typical_p, 0, 1, \
        "--typical", "The default typical_p; 1 is off", \
        .neutral = 1, .name = "typical_p", .folder_key = "typical_p", \
        .gguf_key = "general.sampling.typical_p", .sampler = SAMPLER_TYPICAL) \
    ROW(TOP_N_SIGMA, SAMPLING_REAL, cuts.top_n_sigma, -100, 100, \
        "--top-n-sigma", "The default top_n_sigma; 0 or less is off", \
        .neutral = -1, .name = "top_n_sigma", \
        .gguf_key = "general.sampling.top_n_sigma", .sampler = SAMPLER_TOP_N_SIGMA) \
    ROW(XTC_PROBABILITY, SAMPLING_REAL, cuts.xtc_probability, 0, 1, \
        "--xtc-probability", "The default chance that XTC drops the top choices", \
        .neutral = 0, .name = "xtc_probability", .folder_key = "xtc_probability", \
        .gguf_key = "general.sampling.xtc_probability", .sampler = SAMPLER_XTC) \
    ROW(XTC_THRESHOLD, SAMPLING_REAL, cuts.xtc_threshold, 0, 1, \
        "--xtc-threshold", "The probability that makes a token a top choice", \
        .neutral = 0.1, .name = "xtc_threshold", .folder_key = "xtc_threshold", \
        .gguf_key = "general.sampling.xtc_threshold") \
    ROW(MIN_KEEP, SAMPLING_COUNT, cuts.min_keep, 0, INT_MAX, \
        "--min-keep", "The fewest tokens that typical, top-p, min-p and XTC leave", \
        .neutral = 0, .name = "min_keep") \
    ROW(DRY_MULTIPLIER, SAMPLING_REAL, dry.multiplier, 0, 100, \
        "--dry-multiplier", "The default strength of DRY's penalty; 0 is off", \
        .neutral = 0, .name = "dry_multiplier", \
        .gguf_key = "general.sampling.dry_multiplier", .sampler = SAMPLER_DRY) \
    ROW(DRY_BASE, SAMPLING_REAL, dry.base, 0, 100, \
        "--dry-base", "The factor by which it grows with each token of a repeat", \
        .neutral = DRY_DEFAULT_BASE, .name = "dry_base", \
        .gguf_key = "general.sampling.dry_base") \
    ROW(DRY_ALLOWED_LENGTH, SAMPLING_COUNT, dry.allowed_length, 0, INT_MAX, \
        "--dry-allowed-length", "The longest repeat that it allows", \
        .neutral = 2, .name = "dry_allowed_length", \
        .gguf_key = "general.sampling.dry_allowed_length") \
    ROW(DRY_WINDOW, SAMPLING_COUNT, dry.window, -1, INT_MAX, \
        "--dry-penalty-last-n", "The tokens that it searches; -1 is all, 0 none", \
        .neutral = 64, .name = "dry_penalty_last_n", \
        .gguf_key = "general.sampling.dry_penalty_last_n")
// clang-format on

#define SAMPLING_FIELD_ID(id, ...) SAMPLING_##id,
enum { SAMPLING_FIELD_TABLE(SAMPLING_FIELD_ID) SAMPLING_FIELD_COUNT };

extern const SamplingField SAMPLING_FIELDS[SAMPLING_FIELD_COUNT];

// Both deal in the value as users write it. Set a request's fields in the order of the table.
void sampling_field_set(const SamplingField *field, Request *request, double value);
double sampling_field_get(const SamplingField *field, const Request *request);
// Whether each field is 0 or within its range.
bool sampling_fields_check(const Request *request, Error *error);
