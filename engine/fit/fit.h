// Fitting a model into memory: its placement, its context and the size of its page pool.
// Arithmetic and a log, for any thread.
#pragma once

#include "base/common.h"
#include "engine/fit/placement.h"
#include "engine/fit/plan.h"

enum {
    FIT_CHUNK_ROWS = 512, // of a batch on one device, unless a size is given
    // For so much, unasked, weights leave the cards and a model takes the host's spare memory.
    FIT_USEFUL_CONTEXT = 4096,
};

// The devices that a model may use. Only their names, places, sizes and footprints count.
typedef struct {
    const Device *host; // for what the cards cannot hold; NULL if there is no card
    const Device *devices[MAX_SHARES - 1];
    int count;
    bool takes_all; // of `devices`, even if one would do
} DeviceSet;

// Whether the model can have a context of `wanted` tokens.
bool fit_check_context(const ModelConfig *config, int wanted, Error *error);

// Takes the first placement that fits: all on one device, then across them, then with ever more
// experts on the host, then with ever more layers there. Fills `capacity`, and the placement and
// the sizes in `info`. A model that does not fit is refused with the numbers.
bool fit_choose(const Model *model, const DeviceSet *set, const EngineOptions *options,
                EngineInfo *info, Capacity *capacity, Error *error);

// Whether memory has left the model less context than is of use, and none was asked for.
static inline bool fit_is_cramped(const EngineInfo *info, const EngineOptions *options) {
    return !options->context_size &&
           info->context_size < MIN(FIT_USEFUL_CONTEXT, info->trained_context_size);
}

// Whether two fits of a model give it the same devices, and the host the same part. Cards may trade
// layers among each other.
bool fit_is_placed_alike(const EngineInfo *plain, const EngineInfo *info);

// ---- For the files behind that: fit.c chooses, and fit_pool.c sizes what is chosen ----

enum { FIT_LEAST_CONTEXT = 256 }; // a model that would get less, unasked, does not fit

// Fills the context, the pool and the capacity for the placement and the budgets in `info`.
bool fit_size_pool(EngineInfo *info, const Program *program, const EngineOptions *options,
                   int least_context, Capacity *capacity, Error *error);
