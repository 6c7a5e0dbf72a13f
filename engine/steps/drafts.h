// The work between two steps: computing grammars' token masks, and choosing each stream's draft for
// speculative decoding. A draft comes from the n-grams or the learned drafter, whichever saves more
// time, and a grammar then cuts it short or adds to it. For the engine's thread. Each of the
// scheduler's sequences must be part of a Generation.
#pragma once

#include "engine/steps/draft_runner.h"

// Start from zeroes, and create the runner.
typedef struct {
    DraftRunner runner;
    double step_seconds;                   // how long the last step took; the loop sets it
    double allowed_seconds, spent_seconds; // on masks, between the last step and the next
    double guessing_seconds;               // for the step that is under way
} Drafts;

// Gives sequences their masks for the next plan, and pauses those that lack one. One whose mask
// fails gets an error as its `progress.finish`. True if it worked on any.
bool drafts_find_masks(Drafts *drafts, const Scheduler *scheduler);
// After that, gives them their drafts from n-grams, or asks for rows for the learned drafter.
void drafts_offer(Drafts *drafts, const Scheduler *scheduler);
// After the plan: has the learned drafter fill those rows, and gives back what is left of them.
bool drafts_guess(Drafts *drafts, Scheduler *scheduler, Error *error);
// Whether the next step may be submitted before the scheduler's `step` has ended.
bool drafts_allow_look_ahead(const Drafts *drafts, const Scheduler *scheduler);
// After the step's tokens were accepted, and before it is committed.
bool drafts_follow(Drafts *drafts, const Scheduler *scheduler, Error *error);
