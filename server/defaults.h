// What a request gets for the fields that it leaves out. A setting beats the model's files
// (generation_config.json, or GGUF's general.sampling.*), which beat OpenAI's neutral values.
//
// Defaults own their memory and never change once loaded, so any thread may read them.
#pragma once

#include "config/settings.h"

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
    Arena arena;
} Defaults;

// Call defaults_free afterwards, also on failure.
bool defaults_load(Defaults *defaults, const Checkpoint *checkpoint, const Settings *settings,
                   Error *error);
void defaults_free(Defaults *defaults);
