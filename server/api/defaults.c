#include "server/api/defaults.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <strings.h>

#include "base/common.h"
#include "base/log.h"

enum { NO_LIMIT = -1 };

// A model's files give it like a sampling field, but each dialect reads it in its own way.
static const SamplingField MAX_TOKENS = {
    .minimum = 1, .maximum = INT_MAX, .neutral = NO_LIMIT, .folder_key = "max_new_tokens"};

#define GGUF_PREFIX "general.sampling."

// The keys of generation_config.json for what pagoda lacks, each with the number that turns it off.
// Keys that name tokens are the tokenizer's to read, and the rest change no token.
static const struct {
    const char *key;
    double neutral;
    bool needs_sampling; // it does nothing where do_sample is false
} LACKING[] = {
    {"epsilon_cutoff", 0, true},
    {"eta_cutoff", 0, true},
    {"top_h", 0, true},
    {"mirostat", 0, true},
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

// A faulty default is no reason to refuse a model.
static double read_default(const SamplingField *field, const Json *file, bool is_gguf) {
    const char *key = is_gguf ? field->gguf_key : field->folder_key;
    const Json *value = key ? json_get(file, key) : NULL;
    if (json_is(value, JSON_NUMBER) && value->number >= field->minimum &&
        value->number <= field->maximum)
        return value->number;
    if (value) {
        log_warning("the model's default %s is not used: it is no number from %g to %g", key,
                    field->minimum, field->maximum);
    }
    return field->neutral;
}

static bool value_is_off(const Json *value, double neutral) {
    if (json_is(value, JSON_NUMBER)) return value->number == neutral;
    return !value || (!json_true(value) && !value->count && !json_text(value).size);
}

static void model_defaults_note_unsupported(ModelDefaults *model_defaults, Text key) {
    if (*model_defaults->unsupported_key) return;
    snprintf(model_defaults->unsupported_key, sizeof model_defaults->unsupported_key, "%.*s",
             TEXT_ARGS(key));
}

static void model_defaults_read_folder_keys(ModelDefaults *model_defaults, const Json *file) {
    const Json *samples = json_get(file, "do_sample");
    bool is_greedy = json_is(samples, JSON_BOOL) && !samples->boolean;
    if (is_greedy) model_defaults->sampling[SAMPLING_TEMPERATURE] = 0;
    for (size_t i = 0; i < COUNT_OF(LACKING); i++) {
        if (!(is_greedy && LACKING[i].needs_sampling) &&
            !value_is_off(json_get(file, LACKING[i].key), LACKING[i].neutral))
            model_defaults_note_unsupported(model_defaults, text_of(LACKING[i].key));
    }
}

// A list of llama.cpp's samplers, such as "top_k;top_p;temperature". One that it leaves out is off
// unless a flag or a request turns it on, and then comes first.
static void model_defaults_follow_sequence(ModelDefaults *model_defaults, Text sequence) {
    SamplerOrder listed, *order = &model_defaults->samplers;
    sampler_order_parse(&listed, sequence);
    for (int i = 0; i < SAMPLING_FIELD_COUNT; i++) {
        const SamplingField *field = &SAMPLING_FIELDS[i];
        if (field->sampler && !sampler_order_has(&listed, field->sampler))
            model_defaults->sampling[i] = field->neutral;
    }
    for (const char *letter = SAMPLER_DEFAULT_LETTERS; *letter; letter++) {
        if (!sampler_order_has(&listed, *letter)) sampler_order_add(order, *letter);
    }
    for (const char *letter = listed.letters; *letter; letter++) sampler_order_add(order, *letter);
}

static bool gguf_key_is_met(ModelDefaults *model_defaults, const Json *member) {
    for (int i = 0; i < SAMPLING_FIELD_COUNT; i++) {
        const char *key = SAMPLING_FIELDS[i].gguf_key;
        if (key && text_is(member->key, key)) return true;
    }
    Text name = text_slice(member->key, strlen(GGUF_PREFIX), member->key.size);
    if (text_is(name, "sequence") && json_text(member).size) {
        model_defaults_follow_sequence(model_defaults, member->text);
        return true;
    }
    // These only tune a sampler that another key turns on.
    if (text_starts_with(name, TEXT("mirostat_")) || text_starts_with(name, TEXT("dry_")))
        return true;
    return value_is_off(member, text_starts_with(name, TEXT("typ")) ? 1 : 0);
}

static void model_defaults_read_gguf_keys(ModelDefaults *model_defaults, const Json *file) {
    for (size_t i = 0; i < file->count; i++) {
        const Json *member = &file->items[i];
        if (text_starts_with(member->key, TEXT(GGUF_PREFIX)) &&
            !gguf_key_is_met(model_defaults, member))
            model_defaults_note_unsupported(model_defaults, member->key);
    }
}

bool model_defaults_read(ModelDefaults *model_defaults, const Checkpoint *checkpoint,
                         Error *error) {
    Arena arena = {0};
    const Json *file = checkpoint->metadata;
    bool is_gguf = checkpoint->kind == CHECKPOINT_GGUF;
    bool ok =
        is_gguf || checkpoint_side_file(checkpoint, "generation_config.json", &arena, &file, error);
    file = file ?: checkpoint->metadata; // as in transformers
    *model_defaults = (ModelDefaults){0};
    if (ok) {
        for (int i = 0; i < SAMPLING_FIELD_COUNT; i++)
            model_defaults->sampling[i] = read_default(&SAMPLING_FIELDS[i], file, is_gguf);
        model_defaults->max_tokens = read_default(&MAX_TOKENS, file, is_gguf);
        (is_gguf ? model_defaults_read_gguf_keys : model_defaults_read_folder_keys)(model_defaults,
                                                                                    file);
    }
    arena_free(&arena);
    return ok;
}

bool model_defaults_check(const ModelDefaults *model_defaults, const Settings *settings,
                          Error *error) {
    const char *key = model_defaults->unsupported_key;
    if (!*key) return true;
    if (isnan(settings->sampling[SAMPLING_TEMPERATURE]))
        return error_set(error, ERROR_UNSUPPORTED,
                         "the model asks to be sampled with %s, which is not supported; give "
                         "--temp to sample without it",
                         key);
    log_warning("the model's %s is not used, since a temperature is set", key);
    return true;
}

ThinkingPlace thinking_place_of(const char *reasoning_format) {
    if (!strcasecmp(reasoning_format, "none")) return THINKING_IN_CONTENT;
    return strcasecmp(reasoning_format, "deepseek-legacy") ? THINKING_APART : THINKING_IN_BOTH;
}

static double given_or(double setting, double fallback) {
    return isnan(setting) ? fallback : setting;
}

Defaults defaults_choose(const CatalogEntry *entry, const ModelDefaults *model_defaults) {
    const Settings *settings = &entry->settings;
    double max_tokens = given_or(settings->max_tokens, model_defaults->max_tokens);
    Defaults defaults = {
        .request = {.max_tokens = max_tokens > 0 ? (int)max_tokens : NO_LIMIT,
                    .seed = settings->seed >= 0 ? (uint64_t)settings->seed : 0,
                    .samplers = model_defaults->samplers,
                    .ignore_eos = settings->ignore_eos},
        .has_seed = settings->seed >= 0,
        .has_max_tokens = !isnan(settings->max_tokens),
        .template_variables = entry->template_variables,
        .reasoning_budget = settings->reasoning_budget,
        .opens_new_turn = settings->no_prefill_assistant,
        .thinking_place = thinking_place_of(settings->reasoning_format),
    };
    for (int i = 0; i < SAMPLING_FIELD_COUNT; i++) {
        sampling_field_set(&SAMPLING_FIELDS[i], &defaults.request,
                           given_or(settings->sampling[i], model_defaults->sampling[i]));
    }
    if (settings->samplers)
        sampler_order_parse(&defaults.request.samplers, text_of(settings->samplers));
    defaults.request.dry.has_breakers = settings->dry_breakers.is_given;
    defaults.request.dry.breakers = settings->dry_breakers.items;
    defaults.request.dry.breaker_count = settings->dry_breakers.count;
    if (!strcasecmp(settings->reasoning, "on")) defaults.reasoning = REASONING_ON;
    if (!strcasecmp(settings->reasoning, "off")) defaults.reasoning = REASONING_OFF;
    return defaults;
}
