// The numbers that tune sampling, one row each. A row yields the request field of every dialect and
// its range, the flag with its variable, file key and help, the default that a model's files give,
// the entry in /props and the engine's own check. Constants and pure functions, for any thread.
//
// To add one: write its row, give it a member in Sampling or Penalties, and use that member. A
// Request that is all zeroes must still be valid.
#pragma once

#include <limits.h>

#include "engine/requests/request.h"

typedef enum {
    SAMPLING_REAL,  // a float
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
    // Its stage in GGUF's general.sampling.sequence, or NULL. A file whose sequence lacks the stage
    // turns the field off.
    const char *stage;
    bool is_cut; // it drops tokens; such rows stand in the order in which they apply
} SamplingField;

// ROW(id, type, member of Request, minimum, maximum,
//     flag, help,
//     the rest of a SamplingField)
// clang-format off
#define SAMPLING_FIELD_TABLE(ROW) \
    ROW(TEMPERATURE, SAMPLING_REAL, sampling.temperature, 0, 100, \
        "--temp", "The default temperature", \
        .neutral = 1, .name = "temperature", .folder_key = "temperature", \
        .gguf_key = "general.sampling.temp", .stage = "temp") \
    ROW(TOP_K, SAMPLING_LIMIT, sampling.top_k, -1, INT_MAX, \
        "--top-k", "The default top_k; 0 keeps all tokens", \
        .neutral = 0, .name = "top_k", .folder_key = "top_k", \
        .gguf_key = "general.sampling.top_k", .stage = "top_k", .is_cut = true) \
    ROW(TOP_P, SAMPLING_REAL, sampling.top_p, 0, 1, \
        "--top-p", "The default top_p", \
        .neutral = 1, .name = "top_p", .folder_key = "top_p", \
        .gguf_key = "general.sampling.top_p", .stage = "top_p", .is_cut = true) \
    ROW(MIN_P, SAMPLING_REAL, sampling.min_p, 0, 1, \
        "--min-p", "The default min_p", \
        .neutral = 0, .name = "min_p", .folder_key = "min_p", \
        .gguf_key = "general.sampling.min_p", .stage = "min_p", .is_cut = true) \
    ROW(REPEAT_PENALTY, SAMPLING_REAL, penalties.repetition, 0.01, 100, \
        "--repeat-penalty", "The default repetition_penalty", \
        .neutral = 1, .name = "repeat_penalty", .alias = "repetition_penalty", \
        .folder_key = "repetition_penalty", \
        .gguf_key = "general.sampling.penalty_repeat", .stage = "penalties") \
    ROW(REPEAT_WINDOW, SAMPLING_WINDOW, penalties.repetition_window, -1, INT_MAX, \
        "--repeat-last-n", "The tokens that it looks back on; -1 is all, 0 none", \
        .neutral = -1, .name = "repeat_last_n", \
        .gguf_key = "general.sampling.penalty_last_n") \
    ROW(PRESENCE_PENALTY, SAMPLING_REAL, penalties.presence, -2, 2, \
        "--presence-penalty", "The default presence_penalty", \
        .neutral = 0, .name = "presence_penalty", .folder_key = "presence_penalty", \
        .gguf_key = "general.sampling.penalty_present", .stage = "penalties") \
    ROW(FREQUENCY_PENALTY, SAMPLING_REAL, penalties.frequency, -2, 2, \
        "--frequency-penalty", "The default frequency_penalty", \
        .neutral = 0, .name = "frequency_penalty", .folder_key = "frequency_penalty", \
        .gguf_key = "general.sampling.penalty_freq", .stage = "penalties")
// clang-format on

#define SAMPLING_FIELD_ID(id, ...) SAMPLING_##id,
enum { SAMPLING_FIELD_TABLE(SAMPLING_FIELD_ID) SAMPLING_FIELD_COUNT };

extern const SamplingField SAMPLING_FIELDS[SAMPLING_FIELD_COUNT];

// Both deal in the value as users write it. Set a request's fields in the order of the table.
void sampling_field_set(const SamplingField *field, Request *request, double value);
double sampling_field_get(const SamplingField *field, const Request *request);
// Whether each field is 0 or within its range.
bool sampling_fields_check(const Request *request, Error *error);
