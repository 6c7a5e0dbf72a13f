// A model whose files have been read but for the weights: all that a request needs until it is
// queued. It never changes once open, so any thread may use it.
#pragma once

#include "config/catalog.h"
#include "server/api/defaults.h"
#include "server/api/prompt.h"
#include "server/api/task_prompts.h"

typedef struct {
    Checkpoint *checkpoint; // resting, except during a wake
    Checkpoint *tower;      // the files that may have one, or NULL
    Tokenizer *tokenizer;
    ChatTemplate *chat; // NULL if the model cannot chat
    Error chat_error;   // and then, why not
    ModelDefaults model_defaults;
    TaskPrompts task_prompts;
    Engine *engine;
} OpenModel;

// The last two may be NULL.
typedef struct {
    const char *model, *projector, *drafter;
} ModelPaths;

// The engine starts asleep. Of the entry it reads the template and the adapters, and whether
// the projector and the drafter were asked for. If not, the model opens even if they are unusable.
OpenModel *open_model_create(ModelPaths paths, const CatalogEntry *entry, Workers *workers,
                             const EngineOptions *options, Error *error);
// No request may be using it.
void open_model_free(OpenModel *model);

// For one that sleeps. ERROR_UNAVAILABLE if any of its files has changed.
bool open_model_check_unchanged(const OpenModel *model, Error *error);

// These block, like the engine's own.
bool open_model_wake(OpenModel *model, SleepLevel level, Error *error);
void open_model_sleep(OpenModel *model, SleepLevel level);

Prompter open_model_prompter(const OpenModel *model);
