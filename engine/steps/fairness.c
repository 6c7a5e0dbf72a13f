#include "engine/steps/fairness.h"

#include <limits.h>
#include <stdlib.h>

#include "base/common.h"

// A turn is longer for the lost tokens that a sequence had to fetch or compute again. Otherwise
// long sequences that take turns in a small pool would do little else. A lost token costs about as
// much as a row of a prompt, and much less than a token of an answer.
enum { PROMPT_ROWS_PER_LOST_TOKEN = 4, LOST_TOKENS_PER_ANSWER_TOKEN = 4 };

// ---- Callers ----

bool fairness_join(Fairness *fairness, Sequence *sequence) {
    CallerShare *caller = LIST_FIRST(&fairness->callers);
    while (caller && caller->id != sequence->caller_id) caller = LIST_NEXT(caller, link);
    if (!caller) {
        caller = malloc(sizeof *caller);
        if (!caller) return false;
        uint64_t now = ++fairness->clock;
        *caller = (CallerShare){sequence->caller_id, .place_time = now, .prompt_time = now};
        LIST_INSERT_HEAD(&fairness->callers, caller, link);
    }
    caller->sequence_count++;
    sequence->caller = caller;
    return true;
}

void fairness_leave(Sequence *sequence) {
    CallerShare *caller = sequence->caller;
    sequence->caller = NULL;
    if (--caller->sequence_count) return;
    LIST_REMOVE(caller, link);
    free(caller);
}

// ---- Places ----

void fairness_note_running(Fairness *fairness, Sequence *sequence) {
    int change = sequence->running ? 1 : -1;
    sequence->caller->running_count += change;
    sequence->caller->place_time = ++fairness->clock;
    if (sequence->siblings) sequence->siblings->running_count += change;
    if (!sequence->running) return;
    sequence->turn_end = sequence->token_count - 1 + fairness->turn_tokens +
                         sequence->lost_count / LOST_TOKENS_PER_ANSWER_TOKEN;
    sequence->prompt_turn_end = MAX(sequence->computed_count, sequence->furthest_count) +
                                fairness->turn_tokens +
                                sequence->lost_count * PROMPT_ROWS_PER_LOST_TOKEN;
}

static bool is_short_beside(const Sequence *waiting, const Sequence *running) {
    return waiting->token_count < sequence_pending_count(running) / 2;
}

// Long prompts that took turns would all end later, and push each other's pages out.
static bool has_had_turn(const Sequence *running, const Sequence *next) {
    return running->computed_count >= running->turn_end ||
           (running->computed_count >= running->prompt_turn_end && is_short_beside(next, running));
}

static int group_running_count(const Sequence *sequence) {
    return sequence->siblings ? sequence->siblings->running_count : sequence->running;
}

// Whether `a` has a stronger claim to a place than `b`.
static bool comes_before(const Sequence *a, const Sequence *b) {
    if (a->caller->running_count != b->caller->running_count)
        return a->caller->running_count < b->caller->running_count;
    if (a->caller != b->caller) return a->caller->place_time < b->caller->place_time;
    if (a->priority != b->priority) return a->priority < b->priority;
    return group_running_count(a) < group_running_count(b);
}

Sequence *fairness_pick_next(Sequence *first_waiting) {
    Sequence *next = first_waiting;
    for (Sequence *other = next; other; other = TAILQ_NEXT(other, link)) {
        if (comes_before(other, next)) next = other;
    }
    return next;
}

Sequence *fairness_pick_short(const SequenceList *sequences, int batch_rows) {
    const Sequence *longest = NULL;
    FOR_RUNNING (sequence, sequences) {
        if (!longest || sequence_pending_count(sequence) > sequence_pending_count(longest))
            longest = sequence;
    }
    if (!longest || sequence_pending_count(longest) <= batch_rows) return NULL;
    Sequence *next = NULL, *other;
    TAILQ_FOREACH (other, sequences, link) {
        if (!other->caller->running_count && is_short_beside(other, longest) &&
            (!next || comes_before(other, next)))
            next = other;
    }
    return next;
}

bool fairness_gives_way(const Sequence *running, const Sequence *next) {
    if (running->caller != next->caller)
        return running->caller->running_count >= next->caller->running_count + 2 ||
               (!next->caller->running_count && has_had_turn(running, next));
    if (running->priority != next->priority) return running->priority > next->priority;
    return group_running_count(running) >= group_running_count(next) + 2;
}

// Of two with equal claims, the younger is the weaker.
static Sequence *weaker_of(Sequence *older, Sequence *younger) {
    return older && comes_before(younger, older) ? older : younger;
}

Sequence *fairness_pick_victim(const SequenceList *sequences, const Sequence *next) {
    Sequence *victim = NULL;
    FOR_RUNNING (sequence, sequences) {
        if (!next || fairness_gives_way(sequence, next)) victim = weaker_of(victim, sequence);
    }
    return victim;
}

static void note_priority(const Sequence *sequence) {
    sequence->caller->best_priority = MIN(sequence->caller->best_priority, sequence->priority);
}

Sequence *fairness_pick_outranked(const SequenceList *sequences) {
    FOR_RUNNING (sequence, sequences) sequence->caller->best_priority = INT_MAX;
    const Sequence *other;
    TAILQ_FOREACH (other, sequences, link) {
        if (!other->running) note_priority(other);
    }
    Sequence *victim = NULL;
    FOR_RUNNING (sequence, sequences) {
        if (sequence->priority > sequence->caller->best_priority)
            victim = weaker_of(victim, sequence);
    }
    return victim;
}

// ---- Prompt rows ----

PromptTurn fairness_take_prompt(const Fairness *fairness, PromptList *prompts) {
    Sequence **items = prompts->items;
    for (int i = 0; i < prompts->count; i++) items[i]->caller->best_priority = INT_MAX;
    for (int i = 0; i < prompts->count; i++) note_priority(items[i]);
    int first = 0;
    while (items[first]->priority > items[first]->caller->best_priority) first++;
    int due = first, shortest = first;
    for (int i = first + 1; i < prompts->count; i++) {
        if (items[i]->priority > items[i]->caller->best_priority) continue;
        if (items[i]->caller->prompt_time < items[due]->caller->prompt_time) due = i;
        if (sequence_pending_count(items[i]) < sequence_pending_count(items[shortest]))
            shortest = i;
    }
    bool overtakes = fairness->overtaking_rows < fairness->most_overtaking_rows &&
                     sequence_pending_count(items[shortest]) < sequence_pending_count(items[due]);
    int taken = overtakes ? shortest : due;
    PromptTurn turn = {items[taken], overtakes};
    memmove(&items[taken], &items[taken + 1], (--prompts->count - taken) * sizeof(Sequence *));
    return turn;
}

void fairness_note_rows(Fairness *fairness, PromptTurn turn, int row_count) {
    fairness->overtaking_rows =
        MAX(0, fairness->overtaking_rows + (turn.overtakes ? row_count : -row_count));
    if (!turn.overtakes) turn.sequence->caller->prompt_time = ++fairness->clock;
}
