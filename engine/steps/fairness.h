// Who goes first: the scheduler's choices among callers, and among each caller's sequences. One
// thread at a time.
//
// Places. The caller with the fewest running sequences starts one next, and callers that are level
// take turns. It starts the one with the lowest `priority`, and then one of the request group with
// the fewest running. When places or pages are short, these give way to it:
//   - those of a caller that has at least two more running;
//   - if its caller has none running, those whose turn is over;
//   - its caller's own with a higher `priority`, or of a group that has at least two more running.
// A caller alone may have all places. A waiting sequence is *short* if it has under half as many
// tokens as a running prompt has left. If its caller has none running, it passes one that has to
// wait.
//
// Prompt rows. They go to the callers in turn, and to each one's oldest prompt of the lowest
// `priority`. The prompt that is nearest to its end overtakes these, for at most half of all rows
// in the long run. So a short prompt gets through at once, and a long one in bounded time.
#pragma once

#include "engine/kv/sequence.h"

// A turn is a sequence's prompt and so many new tokens, or for a short one that waits, so many
// rows. Giving way costs less than a page, if the pool keeps the rest.
enum { TURN_TOKENS = 256 };

// A caller that has sequences. Its two times are by the clock of Fairness.
typedef struct CallerShare {
    uint64_t id;
    int sequence_count, running_count;
    uint64_t place_time;  // when it came, or a sequence last started or stopped
    uint64_t prompt_time; // when it came, or last had its turn at prompt rows
    int best_priority;    // scratch, for one choice
    LIST_ENTRY(CallerShare) link;
} CallerShare;

// Set the first two, and zero the rest.
typedef struct {
    int turn_tokens;
    int most_overtaking_rows;
    int overtaking_rows; // those that overtook, less those that went in turn since
    uint64_t clock;      // counts events
    LIST_HEAD(, CallerShare) callers;
} Fairness;

// Gives a sequence its `caller`. False if memory runs out.
bool fairness_join(Fairness *fairness, Sequence *sequence);
void fairness_leave(Sequence *sequence);
// After it has started or stopped.
void fairness_note_running(Fairness *fairness, Sequence *sequence);

Sequence *fairness_pick_next(Sequence *first_waiting);
// The short one that may pass it, or NULL. None does if each prompt has at most one batch left.
Sequence *fairness_pick_short(const SequenceList *sequences, int batch_rows);
bool fairness_gives_way(const Sequence *running, const Sequence *next);
// The running sequence with the weakest claim, of those that give way to `next`, or of all if that
// is NULL. NULL if there is none.
Sequence *fairness_pick_victim(const SequenceList *sequences, const Sequence *next);
// The same, of those whose own caller has one waiting with a lower `priority`.
Sequence *fairness_pick_outranked(const SequenceList *sequences);

// Running sequences that want rows for their prompts, oldest first.
typedef struct {
    Sequence **items;
    int count;
} PromptList;

typedef struct {
    Sequence *sequence;
    bool overtakes;
} PromptTurn;

// Takes the one that is to get rows next out of the list.
PromptTurn fairness_take_prompt(const Fairness *fairness, PromptList *prompts);
void fairness_note_rows(Fairness *fairness, PromptTurn turn, int row_count);
