#include "server/api/defaults.h"

#include <limits.h>
#include <math.h>
#include <strings.h>

#include "base/log.h"

enum { NO_LIMIT = -1 };

static const struct {
    const char *folder_key, *gguf_key; // NULL where that kind of file has none
    double minimum, maximum, neutral;
} KNOBS[] = {
    [KNOB_TEMPERATURE] = {"temperature", "general.sampling.temp", 0, 100, 1},
    [KNOB_TOP_K] = {"top_k", "general.sampling.top_k", NO_LIMIT, INT_MAX, 0},
    [KNOB_TOP_P] = {"top_p", "general.sampling.top_p", 0, 1, 1},
    [KNOB_MIN_P] = {"min_p", "general.sampling.min_p", 0, 1, 0},
    [KNOB_REPEAT_PENALTY] = {"repetition_penalty", "general.sampling.penalty_repeat", 0.01, 100, 1},
    [KNOB_REPEAT_WINDOW] = {NULL, "general.sampling.penalty_last_n", NO_LIMIT, INT_MAX, NO_LIMIT},
};

// A faulty suggestion is no reason to refuse a model.
static double knob_read(Knob knob, const Json *file, bool is_gguf) {
    const char *key = is_gguf ? KNOBS[knob].gguf_key : KNOBS[knob].folder_key;
    const Json *value = key ? json_get(file, key) : NULL;
    if (json_is(value, JSON_NUMBER) && value->number >= KNOBS[knob].minimum &&
        value->number <= KNOBS[knob].maximum)
        return value->number;
    if (value) {
        log_warning("the model's default %s is not used: it is no number from %g to %g", key,
                    KNOBS[knob].minimum, KNOBS[knob].maximum);
    }
    return KNOBS[knob].neutral;
}

bool suggestions_read(Suggestions *suggestions, const Checkpoint *checkpoint, Error *error) {
    Arena arena = {0};
    const Json *file = checkpoint->metadata;
    bool is_gguf = checkpoint->kind == CHECKPOINT_GGUF;
    bool ok =
        is_gguf || checkpoint_side_file(checkpoint, "generation_config.json", &arena, &file, error);
    for (Knob knob = 0; ok && knob < KNOB_COUNT; knob++)
        suggestions->knobs[knob] = knob_read(knob, file, is_gguf);
    arena_free(&arena);
    return ok;
}

static double given_or(double setting, double fallback) {
    return isnan(setting) ? fallback : setting;
}

static Sampling defaults_sampling(const Settings *settings, const double *knobs) {
    return (Sampling){
        .temperature = (float)given_or(settings->temperature, knobs[KNOB_TEMPERATURE]),
        .top_k = (int)fmax(given_or(settings->top_k, knobs[KNOB_TOP_K]), 0),
        .top_p = (float)given_or(settings->top_p, knobs[KNOB_TOP_P]),
        .min_p = (float)given_or(settings->min_p, knobs[KNOB_MIN_P]),
    };
}

// A window of 0 is no token to llama-server and GGUF, and every token to the engine.
static Penalties defaults_penalties(const Settings *settings, const double *knobs) {
    int window = (int)given_or(settings->repeat_window, knobs[KNOB_REPEAT_WINDOW]);
    return (Penalties){
        .repetition =
            window ? (float)given_or(settings->repeat_penalty, knobs[KNOB_REPEAT_PENALTY]) : 1,
        .repetition_window = window == NO_LIMIT ? 0 : window,
        .frequency = (float)given_or(settings->frequency_penalty, 0),
        .presence = (float)given_or(settings->presence_penalty, 0),
    };
}

Defaults defaults_choose(const CatalogEntry *entry, const Suggestions *suggestions) {
    const Settings *settings = &entry->settings;
    Defaults defaults = {
        .request = {.sampling = defaults_sampling(settings, suggestions->knobs),
                    .penalties = defaults_penalties(settings, suggestions->knobs),
                    .max_tokens = settings->max_tokens > 0 ? (int)settings->max_tokens : NO_LIMIT,
                    .seed = settings->seed >= 0 ? (uint64_t)settings->seed : 0,
                    .ignore_eos = settings->ignore_eos},
        .has_seed = settings->seed >= 0,
        .has_max_tokens = !isnan(settings->max_tokens),
        .template_variables = entry->template_variables,
        .reasoning_budget = settings->reasoning_budget,
    };
    if (!strcasecmp(settings->reasoning, "on")) defaults.reasoning = REASONING_ON;
    if (!strcasecmp(settings->reasoning, "off")) defaults.reasoning = REASONING_OFF;
    return defaults;
}
