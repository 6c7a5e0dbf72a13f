// Takes the scheduler's steps to the device, and their samples to the generations. For the engine's
// thread.
#pragma once

#include "engine/generation/generation.h"
#include "engine/steps/scheduler.h"

typedef struct {
    Scheduler *scheduler;
    Device *device; // set while the engine sleeps
    int logits;     // the activation
    ChainScratch scratch;
    Buffer steers;         // of all runs of a step, and then their adjustments
    double submit_seconds; // when the last step was submitted
} Runner;

// NULL if it has left the scheduler since the step was planned.
static inline Generation *step_generation(const Step *step, int run) {
    return (Generation *)step->sequences[run];
}

// Destroy the runner even if this fails.
bool runner_create(Runner *runner, Scheduler *scheduler, const ServedModel *served, Error *error);
void runner_destroy(Runner *runner);

bool runner_submit(Runner *runner, Step *step, Profile *profile, Error *error);
// Waits for the scheduler's `step`, and adds its tokens to the generations' `progress`.
// `seconds` is how long it took the device, unless another was submitted meanwhile.
bool runner_collect(Runner *runner, double *seconds, Error *error);
// After that: counts its rows as computed, but for those of drafts that did not hold.
void runner_commit(Runner *runner);
