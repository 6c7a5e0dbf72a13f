// Runs a model's learned drafter, which is the second pass of its program. It is the one interface
// to all kinds: they differ only in what a row takes. For the engine's thread.
//
// Say that a sequence's last token is at position p, and guess i is for position p + 1 + i:
//
//     kind                 the row that makes guess i is at    keys and values
//     4-bit copy           p + i                               the model's
//     draft model          p + i                               its own
//     MTP, EAGLE-3         p + i - 1, with the next token      its own
//     assistant            p                                   the model's, before p
//
// A drafter's own keys and values are in the model's pages, so it has to *follow* the model through
// each page before that is named. A head does so after every step, while the step's hidden states
// are there, and makes its first guess on the way. A draft model waits until it has to.
#pragma once

#include "engine/generation/generation.h"
#include "engine/steps/scheduler.h"

// One run of the step that is drafted for, or followed.
typedef struct {
    const Run *run;
    Sequence *sequence;
    Generation *generation; // NULL if it makes no guess
    Steer steer;
    int asked_count; // of its guesses, with those that are under way
    int batch;       // the last one that it was in
} DraftStream;

typedef struct {
    Batch batch;
    DraftStream **streams; // of each output
    bool is_usual;         // it has no rows to catch up with
} DraftBatch;

typedef struct {
    const ServedModel *served;
    Scheduler *scheduler;
    DraftKind kind;
    Device *device; // set while the engine sleeps
    DraftCosts costs;
    Calibration calibrations[2]; // greedy, and at a temperature
    uint64_t step_count;         // that it has followed

    DraftStream *streams;
    int stream_count;
    DraftBatch batches[2];
    int submitted_count, collected_count;
    int32_t *tokens;       // of the batch that is being filled
    RepeatScratch scratch; // for steering_adjust
    Buffer adjustments;
} DraftRunner;

// Destroy the runner even if this fails.
bool draft_runner_create(DraftRunner *runner, const ServedModel *served, Scheduler *scheduler,
                         Error *error);
void draft_runner_destroy(DraftRunner *runner);

// For guesses that hold at this rate.
Terms draft_runner_terms(const DraftRunner *runner, const Sequence *sequence, double rate);
// How often the learned drafter's guesses hold for this generation.
double draft_runner_rate(const DraftRunner *runner, const Generation *generation);
// Whether it has what it needs to guess for the next step.
bool draft_runner_is_ready(const DraftRunner *runner, const Generation *generation);
// How many of a generation's guesses are worth their rows.
int draft_runner_worthwhile_count(const DraftRunner *runner, const Generation *generation);

// Before the scheduler's step is submitted: guesses for the runs that want that and have rows for a
// draft, for as long as it pays. The tokens stay on the device from one batch to the next.
bool draft_runner_guess(DraftRunner *runner, Error *error);
// After the step: compares a generation's guesses with the tokens that it got.
void draft_runner_judge(DraftRunner *runner, Generation *generation);
// Whether the drafter has to follow the scheduler's step before another is submitted.
bool draft_runner_must_follow(const DraftRunner *runner);
// After the step's tokens were accepted, and before it is committed. A forecast's sequence is part
// of no generation.
bool draft_runner_follow(DraftRunner *runner, bool is_forecast, Error *error);
