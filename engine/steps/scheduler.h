// The scheduler: which tokens the next step computes. It is bookkeeping, with no I/O and no model,
// and a step allocates nothing. One thread at a time.
//
// There are no phases. A step's budget goes first to sequences that lack one token, then to chunks
// of prompts. When pages run out a sequence gives its own back, and later resumes through the
// prefix cache. The pool holds a longest sequence, so the last one always gets on. A sequence whose
// pages are in a lower tier starts when they have been fetched. fairness.h says who goes first.
//
// A sequence that is whole starts only in a step that has room for all of it. Either all of a
// scheduler's sequences are whole, or none is.
//
// A prompt gets as far as it has the features of its pictures, and waits there. A picture whose
// rows see each other goes into one step whole, even where prompts would get fewer rows.
//
// A sequence of a model with cross-attention takes its memory's pages as it starts, and waits until
// they are filled.
//
// A sequence that outgrows the program's short context is preempted, and computed again as a long
// one. No draft and no step ahead has a row past that point.
//
// A step may be planned ahead, while the one before is under way. Pages that a step under way uses
// may be given back, and given to the next: steps run in order. A fetch does not, so it is planned
// only while no step is under way.
#pragma once

#include "engine/steps/fairness.h"

// By default drafts fill a step of streams up to so many rows, which share one read of the weights.
enum { DRAFT_STEP_ROWS = 12 };

// Rows past a run's `token_count` are a draft, and each gives a Sample.
static inline int run_draft_count(const Run *run) {
    return run->earlier_output ? 0 : MAX(0, run->position + run->row_count - run->token_count);
}

typedef struct {
    Batch batch;
    Sequence **sequences;               // of each run; NULL once it has been removed
    int stream_count, prompt_row_count; // its other rows are drafts, or what was kept of one
    bool catches_up;                    // one of its runs only repeats what a sleep has lost
} Step;

typedef struct {
    Cache cache;
    Capacity capacity;
    int parallel;
    // While some sequences decode, prompts get so many rows of a step, or as many as those do.
    // With 0 they get none, and neither do drafts beside them.
    int prompt_rows;
    int lone_prompt_rows; // the same while none decodes; whole sequences need all rows
    int draft_rows;       // the most rows of a step with drafts
    Fairness fairness;
    Sequence **prompts; // room for the running ones, during a plan
    // The running ones, oldest first, and then the waiting ones that are not in line behind a
    // sibling.
    SequenceList sequences;
    Sequence *first_waiting;
    int running_count, waiting_count;
    uint64_t preemption_count;
    bool is_settled; // no sequence has come, started, stopped or left since the last plan began

    uint64_t answered_round; // a sequence whose `due_round` is later does not start yet
    Fetch fetch;             // while it has pages, no sequence starts
    Step steps[2];
    Step *step, *ahead; // the next to be committed, and the one after it; either may have no rows
} Scheduler;

// `parallel` is at most the capacity's outputs. Destroy the scheduler even if this fails, and only
// once it is empty.
bool scheduler_create(Scheduler *scheduler, const Program *program, const Capacity *capacity,
                      int parallel, Error *error);
void scheduler_destroy(Scheduler *scheduler);

bool scheduler_add(Scheduler *scheduler, Sequence *sequence, Error *error);
// Its rows in steps that are planned stay there, and count for nothing. It may be added again, and
// then goes on as after a preemption.
void scheduler_remove(Scheduler *scheduler, Sequence *sequence);

// The shared store has answered up to this round.
void scheduler_note_round(Scheduler *scheduler, uint64_t round);

// Takes back the pages of all sequences, and evicts every page. No fetch may be under way.
void scheduler_vacate(Scheduler *scheduler);

// Fills `step`, which has rows as long as there is any sequence, unless they wait for the fetch or
// a round, or one is paused or waits for an encoder. The pool then lists the pages that the step or
// a new fetch will overwrite. No step may be under way.
void scheduler_plan(Scheduler *scheduler);
// Leaves the draft of one of its runs only `count` tokens. The sequence keeps the pages.
void scheduler_cut_draft(Scheduler *scheduler, int run, int count);
// In place of a plan, while the scheduler is empty: fills `step` with up to `row_count` rows of a
// sequence that it does not have. The pool must have room for them.
void scheduler_plan_alone(Scheduler *scheduler, Sequence *sequence, int row_count);
// Before `step` is committed: fills `ahead` with a row for each token that `step` draws, if the
// next plan would hold just those, and lists the pages that they will overwrite. Otherwise it
// changes nothing. A token that fills its sequence gets no row.
bool scheduler_plan_ahead(Scheduler *scheduler);
// Takes back a step that was planned ahead. Its sequences keep the pages.
void scheduler_drop_ahead(Scheduler *scheduler);
// Whether a running sequence lacks more than its last token, and can get on with that.
bool scheduler_reads_prompt(const Scheduler *scheduler);
// Whether a running sequence is paused.
bool scheduler_has_paused(const Scheduler *scheduler);
// The step was computed. A sequence that now has all of its tokens computed must get another one,
// or be removed, before the next plan. It passes over runs with a draft.
void scheduler_commit(Scheduler *scheduler);
// For such a run, once the sequence has got the first `kept_count` tokens of the draft. A recurrent
// state counts only if all were kept. If not, the next run starts from the state before again.
void scheduler_commit_draft(Scheduler *scheduler, Sequence *sequence, const Run *run,
                            int kept_count);
// The step is over, committed or not, and `ahead` takes its place.
void scheduler_advance(Scheduler *scheduler);
