// The chain of samplers, on the host. A device applies penalties, DRY, the temperature, top-k,
// top-p and min-p, in that order. For a request that needs more, the engine reads the row of logits
// back and draws here, so that one implementation serves every device.
//
// A chain is planned on any thread. The engine's thread draws, and owns the scratch.
#pragma once

#include "engine/sampling/steering.h"
#include "kernels/ops/candidates.h"

typedef struct {
    bool is_on_host;
    SamplerOrder order; // without the samplers that change nothing
    Cuts cuts;
    bool reports_final_probabilities;
} Chain;

// Room for one draw. It costs no memory until it is used.
typedef struct {
    int32_t vocabulary_size;
    float *logits; // the caller's to fill
    float *changed_logits;
    Candidate *candidates, *spare;
    Adjustment *adjustments;
    RepeatScratch repeats;
} ChainScratch;

// Free it even if this fails.
bool chain_scratch_create(ChainScratch *scratch, int32_t vocabulary_size, int context_size,
                          Error *error);
void chain_scratch_free(ChainScratch *scratch);

// Also turns off each sampler of the request's that the chain leaves out.
Chain chain_plan(Request *request);

// Draws the token after `row` from the scratch's logits, among those that `allowed` has, unless
// that is NULL. `sample` is what the device made of the same logits, and is changed to match.
void chain_draw(const Chain *chain, const Steering *steering, const Row *row,
                const uint32_t *allowed, ChainScratch *scratch, Sample *sample);
