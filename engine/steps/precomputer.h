// Computes forecasts while no model of the process has a request, since models share processors and
// cards. For the engine's thread.
//
// Its steps are short, and between them a forecast holds no page, so a request that arrives waits
// for one step at most. It writes only to free pages, and to those that its forecast supersedes.
#pragma once

#include "engine/generation/forecast.h"
#include "engine/steps/scheduler.h"

typedef struct {
    ForecastList forecasts;
    int step_pages; // of tokens, as suits the device's speed
    bool is_busy;   // its engine has requests
} Precomputer;

// It must not move afterwards.
void precomputer_init(Precomputer *precomputer);
void precomputer_destroy(Precomputer *precomputer);

// Takes all of `arrived`, but for those that a request in the scheduler has overtaken.
void precomputer_take(Precomputer *precomputer, ForecastList *arrived, const Scheduler *scheduler);
// Drops the forecasts that a new request has overtaken.
void precomputer_note_request(Precomputer *precomputer, const Sequence *sequence);
void precomputer_set_busy(Precomputer *precomputer, bool is_busy);

// How long it has yet to wait before it looks again: 0 if it may work now, and INFINITY if it has
// nothing to do.
double precomputer_wait_seconds(const Precomputer *precomputer);
// Fills the step of an empty scheduler from the first forecast. False if it has dropped that
// instead, because it is computed or cannot get further.
bool precomputer_plan(Precomputer *precomputer, Scheduler *scheduler);
// Ends that step, which has taken so long or else has failed.
void precomputer_finish(Precomputer *precomputer, Scheduler *scheduler, bool ok, double seconds);
