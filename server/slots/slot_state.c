#include "server/slots/slot_state.h"

#include <math.h>

#include "base/common.h"

static const Error PUT_TO_SLEEP = {ERROR_UNAVAILABLE, "the model was put to sleep"};
static const Error UNLOADED = {ERROR_UNAVAILABLE, "the model was unloaded"};

// One transition under way.
typedef struct {
    SlotState *state;
    const SlotEvent *event;
    SlotActions actions;
    Waiter **ended_end;
} Move;

void slot_state_init(SlotState *state) {
    *state =
        (SlotState){.waiters = TAILQ_HEAD_INITIALIZER(state->waiters), .keep_alive_seconds = NAN};
}

// ---- Questions ----

// Of the waiters before `end`, or of all if that is NULL.
static bool has_waiter(const SlotState *state, Goal goal, const Waiter *end) {
    for (const Waiter *waiter = TAILQ_FIRST(&state->waiters); waiter != end;
         waiter = TAILQ_NEXT(waiter, link)) {
        if (waiter->goal == goal) return true;
    }
    return false;
}

// Of the waiters from `first` on.
static bool has_mode(const Waiter *first, SleepMode mode) {
    while (first && first->mode != mode) first = TAILQ_NEXT(first, link);
    return first != NULL;
}

static bool is_sought(const SlotState *state) {
    return has_waiter(state, GOAL_OPEN, NULL) || has_waiter(state, GOAL_AWAKE, NULL);
}

// An admin command that lets requests finish waits for the wakes that they need, unless they have
// gone. It also waits for the earlier users that have more to submit, unless a sleep keeps them.
static bool is_due(const SlotState *state, const Waiter *command) {
    bool keeps = state->phase == SLOT_ASLEEP && state->load.begun_count && !state->load.held_count;
    if (command->mode == MODE_WAIT &&
        (state->turn == TURN_OWED || (!keeps && has_waiter(state, GOAL_FINISHED, command))))
        return false;
    if (state->wake_count >= command->due_wake_count) return true;
    return !has_waiter(state, GOAL_OPEN, command) && !state->load.held_count &&
           (!state->user_count || state->load.begun_count);
}

// A request is tokenized for the files that were opened, so they are looked at before it is let in.
static bool is_open(const SlotState *state) {
    if (!state->has_model || state->phase == SLOT_OPENING || state->files == FILES_STALE)
        return false;
    return state->phase != SLOT_ASLEEP || state->level == SLEEP_KEEP_WEIGHTS ||
           state->files == FILES_CHECKED || state->user_count;
}

static bool is_granted(const SlotState *state, const Waiter *waiter) {
    switch (waiter->goal) {
    case GOAL_OPEN: return is_open(state) && !has_waiter(state, GOAL_UNLOADED, waiter);
    case GOAL_AWAKE: return state->phase == SLOT_AWAKE;
    case GOAL_ASLEEP:
        return is_due(state, waiter) &&
               (state->phase == SLOT_UNLOADED ||
                (state->phase == SLOT_OPENING && !is_sought(state)) ||
                (state->phase == SLOT_ASLEEP && state->level >= waiter->level));
    case GOAL_UNLOADED: return is_due(state, waiter) && state->phase == SLOT_UNLOADED;
    case GOAL_FINISHED: break;
    }
    return false;
}

double slot_idle_deadline_seconds(const SlotState *state, const SlotPolicy *policy) {
    bool has_weights = state->phase == SLOT_AWAKE || slot_keeps_weights(state);
    if (!has_weights || state->user_count || state->wanted_seconds || policy->is_pinned)
        return INFINITY;
    return state->used_seconds +
           (isnan(state->keep_alive_seconds) ? policy->idle_seconds : state->keep_alive_seconds);
}

// ---- Actions ----

static void end_waiter(Move *move, Waiter *waiter, const Error *error) {
    TAILQ_REMOVE(&move->state->waiters, waiter, link);
    waiter->error = error;
    waiter->next_ended = NULL;
    *move->ended_end = waiter;
    move->ended_end = &waiter->next_ended;
}

static void start_job(Move *move, SlotPhase phase) {
    move->state->phase = phase;
    move->actions.starts_job = true;
}

static void start_sleep(Move *move, SleepLevel level) {
    SlotState *state = move->state;
    move->actions.drops_weights =
        level == SLEEP_KEEP_WEIGHTS && !move->event->policy.may_keep_weights;
    state->level = move->actions.drops_weights ? SLEEP_FREE_WEIGHTS : level;
    state->was_asleep = state->phase == SLOT_ASLEEP;
    start_job(move, SLOT_DRAINING);
}

static void abort_requests(Move *move, const Error *error) {
    if (move->state->has_model) move->actions.abort = error;
    if (move->state->turn == TURN_OWED) move->state->turn = TURN_OPEN;
    for (Waiter *waiter = TAILQ_FIRST(&move->state->waiters), *next; waiter; waiter = next) {
        next = TAILQ_NEXT(waiter, link);
        if (waiter->goal == GOAL_FINISHED) end_waiter(move, waiter, error);
    }
}

static void close_model(Move *move) {
    SlotState *state = move->state;
    move->actions.closes = state->has_model;
    move->actions.updates = true;
    state->has_model = false;
    state->phase = SLOT_UNLOADED;
    state->files = FILES_UNCHECKED;
}

// Gives up on opening or waking it, and tells all who waited for that.
static void fail(Move *move) {
    SlotState *state = move->state;
    state->error = *move->event->error;
    state->wanted_seconds = 0;
    state->failed_seconds = move->event->now_seconds;
    abort_requests(move, &state->error);
    move->actions.updates = true;
    for (Waiter *waiter = TAILQ_FIRST(&state->waiters), *next; waiter; waiter = next) {
        next = TAILQ_NEXT(waiter, link);
        waiter->due_wake_count = 0;
        if (waiter->goal == GOAL_AWAKE || (waiter->goal == GOAL_OPEN && !state->has_model))
            end_waiter(move, waiter, &state->error);
    }
}

// ---- Users ----

static void on_waiter_added(Move *move) {
    SlotState *state = move->state;
    Waiter *waiter = move->event->waiter;
    bool is_command = waiter->goal == GOAL_ASLEEP || waiter->goal == GOAL_UNLOADED;
    bool needs_wake = is_command && waiter->mode == MODE_WAIT && state->phase != SLOT_AWAKE &&
                      (state->load.held_count || has_waiter(state, GOAL_OPEN, NULL));
    waiter->due_wake_count = needs_wake ? state->wake_count + 1 : 0;
    if (waiter->mode == MODE_ABORT) abort_requests(move, &PUT_TO_SLEEP);
    if (waiter->mode == MODE_KEEP && state->has_model) {
        move->actions.pause = PAUSE_ALL;
        state->turn = TURN_OPEN;
    }
    TAILQ_INSERT_TAIL(&state->waiters, waiter, link);
}

static void on_withdrawn(Move *move) {
    TAILQ_REMOVE(&move->state->waiters, move->event->waiter, link);
}

static void on_submitted(Move *move) {
    move->state->keep_alive_seconds = move->event->keep_alive_seconds;
}

static void on_left(Move *move) {
    move->state->user_count--;
    move->state->used_seconds = move->event->now_seconds;
}

// ---- The model ----

static void on_opened(Move *move) {
    SlotState *state = move->state;
    const SlotEvent *event = move->event;
    if (event->is_new || event->error) close_model(move);
    if (event->error) return;
    move->actions.adopts = event->is_new;
    if (event->is_new) state->error.kind = ERROR_NONE;
    state->has_model = true;
    state->phase = SLOT_ASLEEP;
    state->level = SLEEP_FREE_WEIGHTS;
    state->files = FILES_CHECKED;
}

static void on_woken(Move *move) {
    SlotState *state = move->state;
    const SlotEvent *event = move->event;
    if (event->error) {
        state->phase = SLOT_ASLEEP;
        state->level = event->level;
        state->files = event->level == SLEEP_FREE_WEIGHTS ? FILES_STALE : FILES_UNCHECKED;
        return;
    }
    state->phase = SLOT_AWAKE;
    state->files = FILES_UNCHECKED;
    state->turn = TURN_OPEN;
    state->error.kind = state->fault.kind = ERROR_NONE;
    state->was_sent_to_sleep = false;
    state->used_seconds = event->now_seconds;
    state->failed_seconds = 0;
    state->wake_count++;
}

static void on_drained(Move *move) {
    SlotState *state = move->state;
    state->phase = SLOT_ASLEEP;
    state->level = move->event->level;
    if (state->turn == TURN_ENDING) state->turn = state->fault.kind ? TURN_OPEN : TURN_OWED;
}

static void on_job_ended(Move *move) {
    SlotPhase phase = move->state->phase;
    (phase == SLOT_OPENING ? on_opened : phase == SLOT_WAKING ? on_woken : on_drained)(move);
    if (move->event->error) fail(move);
}

static void on_faulted(Move *move) {
    SlotState *state = move->state;
    state->fault = *move->event->error;
    state->was_sent_to_sleep = true; // so that the command to wake all brings it back
    if (state->error.kind != ERROR_DEVICE) state->error = state->fault;
}

// ---- Updating ----

static void note_demand(Move *move) {
    SlotState *state = move->state;
    if (state->turn == TURN_OWED && !state->load.begun_count) state->turn = TURN_OPEN;
    bool must_finish = move->event->policy.must_finish && state->phase == SLOT_ASLEEP &&
                       state->files != FILES_STALE && state->load.begun_count;
    bool is_wanted = state->load.held_count || state->turn == TURN_OWED || must_finish ||
                     has_waiter(state, GOAL_AWAKE, NULL);
    if (!is_wanted || state->phase == SLOT_WAKING || state->phase == SLOT_AWAKE) {
        state->wanted_seconds = 0;
    } else if (!state->wanted_seconds) {
        state->wanted_seconds = move->event->now_seconds;
    }
}

static void grant_waiters(Move *move) {
    SlotState *state = move->state;
    bool may_abort = has_mode(TAILQ_FIRST(&state->waiters), MODE_ABORT);
    for (Waiter *waiter = TAILQ_FIRST(&state->waiters), *next; waiter; waiter = next) {
        next = TAILQ_NEXT(waiter, link);
        if (may_abort && waiter->goal == GOAL_OPEN && has_mode(waiter, MODE_ABORT)) {
            end_waiter(move, waiter, &PUT_TO_SLEEP);
        } else if (is_granted(state, waiter)) {
            state->user_count += waiter->goal == GOAL_OPEN;
            if (waiter->goal == GOAL_UNLOADED) {
                state->fault.kind = ERROR_NONE;
                state->failed_seconds = 0;
            }
            end_waiter(move, waiter, NULL);
        }
    }
}

static void start_what_is_due(Move *move) {
    SlotState *state = move->state;
    const SlotPolicy *policy = &move->event->policy;
    bool is_abandoned = policy->is_retired && !state->user_count && !is_sought(state);
    bool is_closing = is_abandoned;
    SleepLevel level = SLEEP_NONE; // the deepest that is due
    const Waiter *waiter;
    TAILQ_FOREACH (waiter, &state->waiters, link) {
        if (waiter->goal == GOAL_ASLEEP && is_due(state, waiter)) level = MAX(level, waiter->level);
        is_closing |= waiter->goal == GOAL_UNLOADED && is_due(state, waiter);
    }
    state->was_sent_to_sleep |= level && state->phase == SLOT_AWAKE;
    if (is_closing || move->event->now_seconds >= slot_idle_deadline_seconds(state, policy))
        level = SLEEP_FREE_WEIGHTS;

    SleepLevel present = state->phase == SLOT_AWAKE ? SLEEP_NONE : state->level;
    bool skips_sleep = is_abandoned && policy->skips_saving;
    if (state->has_model && level > present && !skips_sleep) {
        start_sleep(move, level);
    } else if (state->has_model && is_closing && !state->user_count) {
        close_model(move);
        state->was_sent_to_sleep = false;
    } else if (state->has_model && is_closing) { // requests that a sleep has kept would never leave
        if (state->load.begun_count) abort_requests(move, &UNLOADED);
    } else if (is_sought(state) && !is_open(state) && !state->user_count) {
        start_job(move, SLOT_OPENING);
    }
}

// A request may have got in between an abort or a pause and the start of the drain.
static void hurry_drain(Move *move) {
    const SlotState *state = move->state;
    const Waiter *first = TAILQ_FIRST(&state->waiters);
    if (has_mode(first, MODE_KEEP) || (state->turn == TURN_ENDING && state->load.turn_is_over))
        move->actions.pause = PAUSE_BEGUN;
    if (has_mode(first, MODE_ABORT) && state->load.begun_count) abort_requests(move, &PUT_TO_SLEEP);
}

static void on_updated(Move *move) {
    SlotState *state = move->state;
    if (state->fault.kind && state->phase == SLOT_AWAKE) start_sleep(move, SLEEP_FREE_WEIGHTS);
    note_demand(move);
    grant_waiters(move);
    if (!state->user_count && !state->wanted_seconds && state->files == FILES_CHECKED)
        state->files = FILES_UNCHECKED;
    if (state->phase == SLOT_UNLOADED || state->phase == SLOT_ASLEEP || state->phase == SLOT_AWAKE)
        start_what_is_due(move);
    if (state->phase == SLOT_DRAINING) hurry_drain(move);
}

// ---- The owner ----

static void on_admitted(Move *move) {
    SlotState *state = move->state;
    state->wanted_seconds = 0;
    if (!state->load.held_count && !state->load.begun_count)
        state->keep_alive_seconds = NAN; // that request is over
    start_job(move, SLOT_WAKING);
}

static void on_evicted(Move *move) {
    SlotState *state = move->state;
    if (state->phase != SLOT_DRAINING) start_sleep(move, SLEEP_FREE_WEIGHTS);
    if (state->was_asleep || state->turn == TURN_ENDING ||
        has_mode(TAILQ_FIRST(&state->waiters), MODE_KEEP))
        return;
    state->turn = TURN_ENDING;
    move->actions.starts_turn = true;
}

static void on_cleared(Move *move) {
    move->state->was_sent_to_sleep |= move->state->phase == SLOT_AWAKE;
    on_evicted(move);
}

static void on_dismissed(Move *move) {
    for (Waiter *waiter; (waiter = TAILQ_FIRST(&move->state->waiters));)
        end_waiter(move, waiter, move->event->error);
}

SlotActions slot_transition(SlotState *state, const SlotEvent *event) {
    static const struct {
        void (*handle)(Move *move);
        bool updates;
    } EVENTS[] = {
        [SLOT_WAITER_ADDED] = {on_waiter_added, true},
        [SLOT_WITHDRAWN] = {on_withdrawn, true},
        [SLOT_SUBMITTED] = {on_submitted, true},
        [SLOT_LEFT] = {on_left, true},
        [SLOT_JOB_ENDED] = {on_job_ended, true},
        [SLOT_FAULTED] = {on_faulted, true},
        [SLOT_UPDATED] = {on_updated},
        [SLOT_ADMITTED] = {on_admitted},
        [SLOT_REFUSED] = {fail},
        [SLOT_EVICTED] = {on_evicted},
        [SLOT_CLEARED] = {on_cleared},
        [SLOT_DISMISSED] = {on_dismissed, true},
    };
    Move move = {state, event, {.updates = EVENTS[event->kind].updates}, &move.actions.ended};
    state->load = event->load;
    EVENTS[event->kind].handle(&move);
    return move.actions;
}
