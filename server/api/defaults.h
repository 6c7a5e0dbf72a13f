// What a request gets for the fields that it leaves out. A setting beats the model's files
// (generation_config.json, or GGUF's general.sampling.*), which beat OpenAI's neutral values.
//
// Plain values, for any thread. Defaults borrow from their catalog.
#pragma once

#include "config/catalog.h"

typedef enum { REASONING_AUTO, REASONING_ON, REASONING_OFF } Reasoning;
// Where a reply has the model's thinking. In the content, it has its markers around it.
typedef enum { THINKING_APART, THINKING_IN_CONTENT, THINKING_IN_BOTH } ThinkingPlace;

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
    ThinkingPlace thinking_place;
} Defaults;

// By llama-server's word for it, in --reasoning-format or a request.
ThinkingPlace thinking_place_of(const char *reasoning_format);

// What the model's files say, or else the neutral value.
typedef struct {
    double sampling[SAMPLING_FIELD_COUNT], max_tokens;
    SamplerOrder samplers;
    char unsupported_key[64]; // the first that asks for sampling which pagoda lacks, or empty
} ModelDefaults;

bool model_defaults_read(ModelDefaults *model_defaults, const Checkpoint *checkpoint, Error *error);
// Refuses a model that asks for sampling which pagoda lacks, unless a temperature is set: its
// operator has then chosen how to sample.
bool model_defaults_check(const ModelDefaults *model_defaults, const Settings *settings,
                          Error *error);
Defaults defaults_choose(const CatalogEntry *entry, const ModelDefaults *model_defaults);
