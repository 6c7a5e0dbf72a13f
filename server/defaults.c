#include "server/defaults.h"

#include <limits.h>
#include <math.h>
#include <strings.h>

#include "base/log.h"

enum { NO_LIMIT = -1 };

typedef enum { TEMPERATURE, TOP_K, TOP_P, MIN_P, REPEAT_PENALTY, REPEAT_WINDOW } Knob;

static const struct {
    const char *folder_key, *gguf_key; // NULL where that kind of file has none
    double minimum, maximum, neutral;
} KNOBS[] = {
    [TEMPERATURE] = {"temperature", "general.sampling.temp", 0, 100, 1},
    [TOP_K] = {"top_k", "general.sampling.top_k", NO_LIMIT, INT_MAX, 0},
    [TOP_P] = {"top_p", "general.sampling.top_p", 0, 1, 1},
    [MIN_P] = {"min_p", "general.sampling.min_p", 0, 1, 0},
    [REPEAT_PENALTY] = {"repetition_penalty", "general.sampling.penalty_repeat", 0.01, 100, 1},
    [REPEAT_WINDOW] = {NULL, "general.sampling.penalty_last_n", NO_LIMIT, INT_MAX, NO_LIMIT},
};

typedef struct {
    const Json *object; // may be NULL
    bool is_gguf;
} ModelFile;

// A faulty suggestion is no reason to refuse a model.
static double knob_choose(Knob knob, double setting, const ModelFile *file) {
    if (!isnan(setting)) return setting;
    const char *key = file->is_gguf ? KNOBS[knob].gguf_key : KNOBS[knob].folder_key;
    const Json *value = key ? json_get(file->object, key) : NULL;
    if (json_is(value, JSON_NUMBER) && value->number >= KNOBS[knob].minimum &&
        value->number <= KNOBS[knob].maximum)
        return value->number;
    if (value) {
        log_warning("the model's default %s is not used: it is no number from %g to %g", key,
                    KNOBS[knob].minimum, KNOBS[knob].maximum);
    }
    return KNOBS[knob].neutral;
}

static Sampling defaults_sampling(const Settings *settings, const ModelFile *file) {
    return (Sampling){
        .temperature = (float)knob_choose(TEMPERATURE, settings->temperature, file),
        .top_k = (int)fmax(knob_choose(TOP_K, settings->top_k, file), 0),
        .top_p = (float)knob_choose(TOP_P, settings->top_p, file),
        .min_p = (float)knob_choose(MIN_P, settings->min_p, file),
    };
}

// A window of 0 is no token to llama-server and GGUF, and every token to the engine.
static Penalties defaults_penalties(const Settings *settings, const ModelFile *file) {
    int window = (int)knob_choose(REPEAT_WINDOW, settings->repeat_window, file);
    return (Penalties){
        .repetition =
            window ? (float)knob_choose(REPEAT_PENALTY, settings->repeat_penalty, file) : 1,
        .repetition_window = window == NO_LIMIT ? 0 : window,
        .frequency = isnan(settings->frequency_penalty) ? 0 : (float)settings->frequency_penalty,
        .presence = isnan(settings->presence_penalty) ? 0 : (float)settings->presence_penalty,
    };
}

static bool defaults_read_variables(Defaults *defaults, const char *source, Error *error) {
    if (!source) return true;
    const Json *variables = json_parse(&defaults->arena, text_of(source), error);
    defaults->template_variables = variables;
    if (json_is(variables, JSON_OBJECT)) return true;
    if (variables)
        error_set(error, ERROR_INVALID, "expected an object, not %s",
                  json_kind_name(variables->kind));
    return error_prefix(error, "--chat-template-kwargs");
}

bool defaults_load(Defaults *defaults, const Checkpoint *checkpoint, const Settings *settings,
                   Error *error) {
    *defaults = (Defaults){
        .has_seed = settings->seed >= 0,
        .has_max_tokens = !isnan(settings->max_tokens),
        .reasoning_budget = settings->reasoning_budget,
    };
    if (!strcasecmp(settings->reasoning, "on")) defaults->reasoning = REASONING_ON;
    if (!strcasecmp(settings->reasoning, "off")) defaults->reasoning = REASONING_OFF;

    ModelFile file = {checkpoint->metadata, .is_gguf = checkpoint->kind == CHECKPOINT_GGUF};
    if (!file.is_gguf && !checkpoint_side_file(checkpoint, "generation_config.json",
                                               &defaults->arena, &file.object, error))
        return false;
    defaults->request = (Request){
        .sampling = defaults_sampling(settings, &file),
        .penalties = defaults_penalties(settings, &file),
        .max_tokens = settings->max_tokens > 0 ? (int)settings->max_tokens : NO_LIMIT,
        .seed = defaults->has_seed ? (uint64_t)settings->seed : 0,
        .ignore_eos = settings->ignore_eos,
    };
    return defaults_read_variables(defaults, settings->template_variables, error);
}

void defaults_free(Defaults *defaults) {
    arena_free(&defaults->arena);
    *defaults = (Defaults){0};
}
