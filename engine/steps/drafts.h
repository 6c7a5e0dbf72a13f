// The work between two steps: computing grammars' token masks, and choosing draft tokens for
// speculative decoding, both within a time budget. For the engine's thread. Each of the scheduler's
// sequences must be part of a Generation.
#pragma once

#include "engine/generation/generation.h"
#include "engine/steps/scheduler.h"

// Start from zeroes.
typedef struct {
    double step_seconds;                   // how long the last step took; the loop sets it
    double allowed_seconds, spent_seconds; // on masks, between the last step and the next
} Drafts;

// Gives sequences their masks for the next plan, and pauses those that lack one. One whose mask
// fails gets an error as its `progress.finish`. True if it worked on any.
bool drafts_find_masks(Drafts *drafts, const Scheduler *scheduler);
// After that, gives them their drafts.
void drafts_offer(Drafts *drafts, const Scheduler *scheduler);
// How many tokens it would draft from its context.
int drafts_count(const Scheduler *scheduler, Generation *generation);
