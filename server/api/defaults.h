// What a request gets for the fields that it leaves out. A setting beats the model's files
// (generation_config.json, or GGUF's general.sampling.*), which beat OpenAI's neutral values.
//
// Plain values, for any thread. Defaults borrow from their catalog.
#pragma once

#include "config/catalog.h"

typedef enum { REASONING_AUTO, REASONING_ON, REASONING_OFF } Reasoning;

typedef struct {
    // Its sampling, penalties, ignore_eos, max_tokens (-1 for no limit) and seed. The rest is zero.
    Request request;
    bool has_seed;       // or else each request draws its own
    bool has_max_tokens; // or else a dialect may have a default of its own
    // An object, or NULL. A request's own variables beat these one by one.
    const Json *template_variables;
    Reasoning reasoning;  // REASONING_AUTO leaves it to the template
    int reasoning_budget; // in tokens; -1 for no limit
    bool opens_new_turn;  // as a Query has it
} Defaults;

typedef enum {
    KNOB_TEMPERATURE,
    KNOB_TOP_K,
    KNOB_TOP_P,
    KNOB_MIN_P,
    KNOB_REPEAT_PENALTY,
    KNOB_REPEAT_WINDOW,
    KNOB_FREQUENCY_PENALTY,
    KNOB_PRESENCE_PENALTY,
    KNOB_MAX_TOKENS,
    KNOB_COUNT
} Knob;

// What the model's files say, or else the neutral value.
typedef struct {
    double knobs[KNOB_COUNT];
    char unsupported_key[64]; // the first that asks for sampling which pagoda lacks, or empty
} Suggestions;

bool suggestions_read(Suggestions *suggestions, const Checkpoint *checkpoint, Error *error);
// Refuses a model that asks for sampling which pagoda lacks, unless a temperature is set: its
// operator has then chosen how to sample.
bool suggestions_check(const Suggestions *suggestions, const Settings *settings, Error *error);
Defaults defaults_choose(const CatalogEntry *entry, const Suggestions *suggestions);
