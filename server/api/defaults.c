#include "server/api/defaults.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <strings.h>

#include "base/common.h"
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
    [KNOB_FREQUENCY_PENALTY] = {"frequency_penalty", "general.sampling.penalty_freq", -2, 2, 0},
    [KNOB_PRESENCE_PENALTY] = {"presence_penalty", "general.sampling.penalty_present", -2, 2, 0},
    [KNOB_MAX_TOKENS] = {"max_new_tokens", NULL, 1, INT_MAX, NO_LIMIT},
};

#define GGUF_PREFIX "general.sampling."

// The keys of generation_config.json for what pagoda lacks, each with the number that turns it off.
// Keys that name tokens are the tokenizer's to read, and the rest change no token.
static const struct {
    const char *key;
    double neutral;
    bool needs_sampling; // it does nothing where do_sample is false
} LACKING[] = {
    {"typical_p", 1, true},
    {"epsilon_cutoff", 0, true},
    {"eta_cutoff", 0, true},
    {"top_h", 0, true},
    {"mirostat", 0, true},
    {"xtc_probability", 0, true},
    {"num_beams", 1},
    {"num_beam_groups", 1},
    {"penalty_alpha", 0},
    {"dola_layers", 0},
    {"guidance_scale", 1},
    {"encoder_repetition_penalty", 1},
    {"encoder_no_repeat_ngram_size", 0},
    {"exponential_decay_length_penalty", 0},
    {"forced_eos_token_id", NAN},
    {"forced_decoder_ids", 0},
    {"force_words_ids", 0},
    {"constraints", 0},
    {"token_healing", 0},
    {"watermarking_config", 0},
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

static bool value_is_off(const Json *value, double neutral) {
    if (json_is(value, JSON_NUMBER)) return value->number == neutral;
    return !value || (!json_true(value) && !value->count && !json_text(value).size);
}

static void suggestions_note_unsupported(Suggestions *suggestions, Text key) {
    if (*suggestions->unsupported_key) return;
    snprintf(suggestions->unsupported_key, sizeof suggestions->unsupported_key, "%.*s",
             TEXT_ARGS(key));
}

static void suggestions_read_folder_keys(Suggestions *suggestions, const Json *file) {
    const Json *samples = json_get(file, "do_sample");
    bool is_greedy = json_is(samples, JSON_BOOL) && !samples->boolean;
    if (is_greedy) suggestions->knobs[KNOB_TEMPERATURE] = 0;
    for (size_t i = 0; i < COUNT_OF(LACKING); i++) {
        if (!(is_greedy && LACKING[i].needs_sampling) &&
            !value_is_off(json_get(file, LACKING[i].key), LACKING[i].neutral))
            suggestions_note_unsupported(suggestions, text_of(LACKING[i].key));
    }
}

// A list of llama.cpp's samplers, such as "top_k;top_p;temperature". One that it leaves out is off.
// False if it has the three cuts in another order than pagoda's.
static bool suggestions_follow_sequence(Suggestions *suggestions, const char *sequence) {
    static const struct {
        const char *name;
        Knob knob;
        bool is_cut;
    } SAMPLERS[] = {{"penalties", KNOB_REPEAT_PENALTY},
                    {"penalties", KNOB_FREQUENCY_PENALTY},
                    {"penalties", KNOB_PRESENCE_PENALTY},
                    {"top_k", KNOB_TOP_K, true},
                    {"top_p", KNOB_TOP_P, true},
                    {"min_p", KNOB_MIN_P, true},
                    {"temp", KNOB_TEMPERATURE}};
    const char *last_cut = sequence;
    for (size_t i = 0; i < COUNT_OF(SAMPLERS); i++) {
        const char *at = strstr(sequence, SAMPLERS[i].name);
        if (!at) suggestions->knobs[SAMPLERS[i].knob] = KNOBS[SAMPLERS[i].knob].neutral;
        if (!at || !SAMPLERS[i].is_cut) continue;
        if (at < last_cut) return false;
        last_cut = at;
    }
    return true;
}

static bool gguf_key_is_met(Suggestions *suggestions, const Json *member) {
    for (Knob knob = 0; knob < KNOB_COUNT; knob++) {
        if (KNOBS[knob].gguf_key && text_is(member->key, KNOBS[knob].gguf_key)) return true;
    }
    Text name = text_slice(member->key, strlen(GGUF_PREFIX), member->key.size);
    if (text_is(name, "sequence") && json_text(member).size)
        return suggestions_follow_sequence(suggestions, member->text.data);
    // These only tune a sampler that another key turns on.
    if (text_starts_with(name, TEXT("mirostat_")) || text_is(name, "xtc_threshold") ||
        (text_starts_with(name, TEXT("dry_")) && !text_is(name, "dry_multiplier")))
        return true;
    return value_is_off(member, text_starts_with(name, TEXT("typ")) ? 1 : 0);
}

static void suggestions_read_gguf_keys(Suggestions *suggestions, const Json *file) {
    for (size_t i = 0; i < file->count; i++) {
        const Json *member = &file->items[i];
        if (text_starts_with(member->key, TEXT(GGUF_PREFIX)) &&
            !gguf_key_is_met(suggestions, member))
            suggestions_note_unsupported(suggestions, member->key);
    }
}

bool suggestions_read(Suggestions *suggestions, const Checkpoint *checkpoint, Error *error) {
    Arena arena = {0};
    const Json *file = checkpoint->metadata;
    bool is_gguf = checkpoint->kind == CHECKPOINT_GGUF;
    bool ok =
        is_gguf || checkpoint_side_file(checkpoint, "generation_config.json", &arena, &file, error);
    file = file ?: checkpoint->metadata; // as in transformers
    *suggestions = (Suggestions){0};
    for (Knob knob = 0; ok && knob < KNOB_COUNT; knob++)
        suggestions->knobs[knob] = knob_read(knob, file, is_gguf);
    if (ok)
        (is_gguf ? suggestions_read_gguf_keys : suggestions_read_folder_keys)(suggestions, file);
    arena_free(&arena);
    return ok;
}

bool suggestions_check(const Suggestions *suggestions, const Settings *settings, Error *error) {
    const char *key = suggestions->unsupported_key;
    if (!*key) return true;
    if (isnan(settings->temperature))
        return error_set(error, ERROR_UNSUPPORTED,
                         "the model asks to be sampled with %s, which is not supported; give "
                         "--temp to sample without it",
                         key);
    log_warning("the model's %s is not used, since a temperature is set", key);
    return true;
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
        .frequency = (float)given_or(settings->frequency_penalty, knobs[KNOB_FREQUENCY_PENALTY]),
        .presence = (float)given_or(settings->presence_penalty, knobs[KNOB_PRESENCE_PENALTY]),
    };
}

Defaults defaults_choose(const CatalogEntry *entry, const Suggestions *suggestions) {
    const Settings *settings = &entry->settings;
    double max_tokens = given_or(settings->max_tokens, suggestions->knobs[KNOB_MAX_TOKENS]);
    Defaults defaults = {
        .request = {.sampling = defaults_sampling(settings, suggestions->knobs),
                    .penalties = defaults_penalties(settings, suggestions->knobs),
                    .max_tokens = max_tokens > 0 ? (int)max_tokens : NO_LIMIT,
                    .seed = settings->seed >= 0 ? (uint64_t)settings->seed : 0,
                    .ignore_eos = settings->ignore_eos},
        .has_seed = settings->seed >= 0,
        .has_max_tokens = !isnan(settings->max_tokens),
        .template_variables = entry->template_variables,
        .reasoning_budget = settings->reasoning_budget,
        .opens_new_turn = settings->no_prefill_assistant,
    };
    if (!strcasecmp(settings->reasoning, "on")) defaults.reasoning = REASONING_ON;
    if (!strcasecmp(settings->reasoning, "off")) defaults.reasoning = REASONING_OFF;
    return defaults;
}
