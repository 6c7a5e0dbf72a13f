// Slots and eviction, in a seeded simulation of callers, commands, engines, jobs and faults. Time
// is in ticks, and an engine takes one step in each.
#include <math.h>
#include <stdlib.h>

#include "base/common.h"
#include "server/slots/eviction.h"
#include "tests/support/testing.h"

enum {
    SEED_COUNT = 1500,
    MOST_MODELS = 4,
    CLIENT_COUNT = 12,
    ADMIN_COMMAND_COUNT = 3,
    TURN_STEPS = 8,
    MOST_JOB_TICKS = 4,
    MOST_TOKENS = 20,
    BUSY_TICKS = 400,
    CALM_TICKS = 3000, // in which all that is left has to end
    CARD = 1,
    CARD_BYTES = 4,
};

static const Error BROKEN = {ERROR_SYSTEM, "broken"}, FAULT = {ERROR_DEVICE, "fault"};

typedef struct {
    Slot slot;
    // Its engine and its job.
    bool is_open, takes_steps, is_pausing, has_weights, has_fault;
    int turn_left;      // negative if the turn has no end
    int job_ticks;      // 0 without a job
    int blocking_steps; // that it has taken while another model waited for its room
} Model;

typedef enum { IDLE, WAITING, PREPARING, HELD, BEGUN, STALLED, ABORTED } Stage;

typedef struct {
    Stage stage;
    Model *model;
    Waiter waiter;
    int token_count; // still to come; negative for no end
    int later_count; // of requests that it submits one after another, as a transcription does
    bool is_listed;  // for those, with GOAL_FINISHED
    bool was_paused; // by a sleep that keeps requests, and its model has not woken since
    bool is_kept;    // by a command, so it may wait until somebody wakes its model
    int waited_turns;
    unsigned command_bits; // the commands that have to let it finish
} Client;

typedef struct {
    Model *model; // NULL unless it waits
    Waiter waiter;
} AdminCommand;

typedef struct {
    uint64_t seed, random;
    bool has_commands, has_faults;
    int model_count, most_awake;
    Model models[MOST_MODELS];
    SlotList list;
    Client clients[CLIENT_COUNT];
    AdminCommand commands[ADMIN_COMMAND_COUNT];
    double now;
    bool has_changed; // an update has been asked for; none comes otherwise
} World;

static World world;
static struct {
    int answer_count, failure_count, pause_count, most_waited_turns, command_count;
} totals;

#define CHECK(condition)                                                                           \
    ((condition) ? (void)0 : (void)({ fail_msg("seed %d: %s", (int)world.seed, #condition); }))
#define EACH_CLIENT(client)                                                                        \
    for (Client * (client) = world.clients; (client) < world.clients + CLIENT_COUNT; (client)++)
#define EACH_MODEL(model)                                                                          \
    for (Model * (model) = world.models; (model) < world.models + world.model_count; (model)++)

static int draw(int count) {
    return (int)(random_next(&world.random) % (uint64_t)count);
}

static size_t model_count_in(const Model *model, Stage stage) {
    size_t count = 0;
    EACH_CLIENT(client) count += client->model == model && client->stage == stage;
    return count;
}

// ---- What slot.c does ----

static void model_abort(Model *model) {
    EACH_CLIENT(client) {
        if (client->model == model && client->stage >= HELD) client->stage = ABORTED;
    }
}

static bool model_is_to_keep(const Model *model) {
    for (const AdminCommand *command = world.commands;
         command < world.commands + ADMIN_COMMAND_COUNT; command++) {
        if (command->model == model && command->waiter.mode == MODE_KEEP) return true;
    }
    return false;
}

static void model_let_held_in(Model *model, bool is_pause) {
    EACH_CLIENT(client) {
        if (client->model == model) client->was_paused = is_pause && client->is_listed;
        if (client->model != model || (client->stage != HELD && client->stage != BEGUN)) continue;
        client->stage = BEGUN;
        client->is_kept = model_is_to_keep(model);
        client->waited_turns = 0;
    }
}

// Whoever waits for a sleeping model sees each other one wake at most once.
static void model_note_turn(const Model *model) {
    EACH_CLIENT(client) {
        bool waits = client->stage == HELD || (client->stage == BEGUN && !client->is_kept);
        if (!waits || client->model == model || client->model->slot.state.phase != SLOT_ASLEEP)
            continue;
        CHECK(++client->waited_turns < world.model_count);
        totals.most_waited_turns = MAX(totals.most_waited_turns, client->waited_turns);
    }
}

static void model_start_job(Model *model) {
    CHECK(!model->job_ticks);
    model->job_ticks = 1 + draw(MOST_JOB_TICKS);
    model->blocking_steps = 0;
    if (model->slot.state.phase != SLOT_WAKING) return;
    CHECK(model->is_open);
    model->turn_left = -1;
    model_note_turn(model);
}

static void send_event(Model *model, SlotEvent event) {
    event.now_seconds = world.now += 1e-6;
    event.policy = model->slot.policy;
    event.load = (SlotLoad){model_count_in(model, HELD), model_count_in(model, BEGUN),
                            model->is_open && !model->turn_left};
    SlotActions actions = slot_transition(&model->slot.state, &event);
    if (actions.closes) {
        CHECK(model->is_open && !model->takes_steps);
        EACH_CLIENT(client) CHECK(client->model != model || client->stage <= WAITING);
        model->is_open = model->has_weights = model->has_fault = false;
    }
    CHECK(!actions.adopts || !model->is_open);
    model->is_open |= actions.adopts;
    CHECK(model->is_open == model->slot.state.has_model);
    CHECK(model->is_open || !(actions.abort || actions.pause || actions.starts_turn));
    if (actions.abort) model_abort(model);
    model->is_pausing |= actions.pause != PAUSE_NONE;
    if (actions.pause == PAUSE_ALL) model_let_held_in(model, true);
    if (actions.starts_turn) model->turn_left = TURN_STEPS;
    if (actions.starts_job) model_start_job(model);
    for (Waiter *waiter = actions.ended, *next; waiter; waiter = next) {
        next = waiter->next_ended;
        waiter->on_end(waiter->context, waiter->error);
    }
    world.has_changed |= actions.updates;
}

static void tell(Slot *slot, SlotEventKind kind, const Error *error) {
    send_event((Model *)slot, (SlotEvent){kind, .error = error});
}

static void world_update(void) {
    world.has_changed = false;
    EACH_MODEL(model) {
        if (model->has_fault && !model->slot.state.fault.kind) {
            model->slot.is_spoiled = true;
            tell(&model->slot, SLOT_FAULTED, &FAULT);
        }
        tell(&model->slot, SLOT_UPDATED, NULL);
    }
    eviction_update(&world.list, world.most_awake, tell);
}

// ---- Clients ----

static void client_leave(Client *client) {
    Stage stage = client->stage;
    if (client->is_listed) send_event(client->model, (SlotEvent){SLOT_WITHDRAWN, &client->waiter});
    client->stage = IDLE;
    client->is_listed = false;
    send_event(client->model, stage == WAITING ? (SlotEvent){SLOT_WITHDRAWN, &client->waiter}
                                               : (SlotEvent){SLOT_LEFT});
}

static void client_note_failure(void) {
    CHECK(world.has_commands || world.has_faults);
    totals.failure_count++;
}

static void client_on_abort(void *context, const Error *error) {
    Client *client = context;
    CHECK(client->is_listed && error);
    client->is_listed = false;
    client->stage = ABORTED;
}

static void client_on_waiter_end(void *context, const Error *error) {
    Client *client = context;
    CHECK(client->stage == WAITING);
    client->stage = error ? IDLE : PREPARING;
    if (error) client_note_failure();
    if (error || !client->later_count) return;
    client->is_listed = true;
    client->waiter = (Waiter){GOAL_FINISHED, .on_end = client_on_abort, .context = client};
    send_event(client->model, (SlotEvent){SLOT_WAITER_ADDED, &client->waiter});
}

static void client_arrive(Client *client) {
    *client = (Client){WAITING,
                       &world.models[draw(world.model_count)],
                       {GOAL_OPEN, .on_end = client_on_waiter_end, .context = client},
                       draw(6) ? 1 + draw(MOST_TOKENS) : -1,
                       draw(4) ? 0 : draw(4)};
    send_event(client->model, (SlotEvent){SLOT_WAITER_ADDED, &client->waiter});
}

static void client_queue(Client *client) {
    const Model *model = client->model;
    CHECK(model->is_open);
    client->stage = model->slot.state.phase == SLOT_AWAKE && !model->has_fault ? BEGUN : HELD;
    if (client->was_paused) client->stage = BEGUN;
    client->is_kept = client->was_paused || (client->stage == BEGUN && model_is_to_keep(model));
    client->waited_turns = 0;
}

static void client_tick(Client *client, bool is_busy) {
    if (client->stage == IDLE) {
        if (is_busy && !draw(20)) client_arrive(client);
    } else if (client->stage == ABORTED) {
        client_note_failure();
        client_leave(client);
    } else if (is_busy && !draw(150)) {
        client_leave(client);
    } else if (client->stage == PREPARING && !draw(2)) {
        client_queue(client);
        send_event(client->model,
                   (SlotEvent){SLOT_SUBMITTED, .keep_alive_seconds = draw(8) ? NAN : 0});
    } else if (client->stage == BEGUN && is_busy && client->model->takes_steps &&
               !client->is_listed && !draw(60)) {
        client->stage = STALLED;
        client->command_bits = 0;
    } else if (client->stage == STALLED && !draw(20)) {
        client_queue(client);
        world.has_changed |= client->model->slot.state.phase != SLOT_AWAKE;
    }
}

// ---- Admin commands ----

static void command_on_end(void *context, const Error *error) {
    AdminCommand *command = context;
    CHECK(command->model && (!error || world.has_faults));
    unsigned bit = 1u << (command - world.commands);
    EACH_CLIENT(client) {
        bool is_unfinished = client->stage == HELD ||
                             (client->stage == BEGUN && !client->is_kept) || client->is_listed;
        CHECK(!is_unfinished || !(client->command_bits & bit));
        client->command_bits &= ~bit;
    }
    command->model = NULL;
    totals.command_count++;
}

static void command_give(AdminCommand *command, Model *model, Waiter waiter) {
    *command = (AdminCommand){model, waiter};
    command->waiter.on_end = command_on_end;
    command->waiter.context = command;
    EACH_CLIENT(client) {
        if (client->model != model) continue;
        if (waiter.mode == MODE_KEEP) client->command_bits = 0;
        if (waiter.goal != GOAL_AWAKE && waiter.mode == MODE_WAIT && !client->is_kept &&
            !client->was_paused &&
            (client->stage == HELD || client->stage == BEGUN || client->is_listed))
            client->command_bits |= 1u << (command - world.commands);
    }
    send_event(model, (SlotEvent){SLOT_WAITER_ADDED, &command->waiter});
}

static void command_tick(AdminCommand *command, bool is_busy) {
    if (command->model || !world.has_commands || draw(40)) return;
    Model *model = &world.models[draw(world.model_count)];
    Waiter waiter = {is_busy ? GOAL_AWAKE + draw(3) : GOAL_AWAKE};
    if (waiter.goal == GOAL_ASLEEP)
        waiter = (Waiter){GOAL_ASLEEP, SLEEP_KEEP_WEIGHTS + draw(2), draw(3)};
    bool keeps = false;
    EACH_CLIENT(client)
    keeps |= client->model == model && client->stage == BEGUN && client->is_kept;
    if (is_busy || keeps) command_give(command, model, waiter);
}

// ---- Engines and jobs ----

static void model_step(Model *model) {
    if (!model->takes_steps || !model_count_in(model, BEGUN) ||
        (model->is_pausing && model->slot.state.phase == SLOT_DRAINING))
        return;
    bool is_awaited = false;
    EACH_MODEL(other)
    is_awaited |= other != model && other->slot.state.phase == SLOT_ASLEEP &&
                  other->slot.state.wanted_seconds;
    model->blocking_steps = is_awaited && world.most_awake == 1 ? model->blocking_steps + 1 : 0;
    CHECK(model->blocking_steps <= TURN_STEPS + 1);
    if (model->turn_left > 0 && !--model->turn_left) world.has_changed = true;
    EACH_CLIENT(client) {
        if (client->model != model || client->stage != BEGUN || --client->token_count) continue;
        if (client->later_count--) {
            client->stage = PREPARING;
            client->token_count = 1 + draw(MOST_TOKENS);
            continue;
        }
        totals.answer_count++;
        client_leave(client);
    }
}

static void model_end_job(Model *model, bool fails) {
    const SlotState *state = &model->slot.state;
    SlotEvent event = {SLOT_JOB_ENDED};
    if (state->phase == SLOT_DRAINING) {
        totals.pause_count += state->turn == TURN_ENDING && model_count_in(model, BEGUN);
        model->takes_steps = false;
        model->has_weights &= state->level == SLEEP_KEEP_WEIGHTS && !model->has_fault;
    } else if (fails) {
        event.error = &BROKEN;
    } else if (state->phase == SLOT_OPENING) {
        event.is_new = !model->is_open || !draw(4);
    } else {
        model->takes_steps = model->has_weights = true;
        model->is_pausing = model->has_fault = false;
        model_let_held_in(model, false);
    }
    event.level = model->has_weights ? SLEEP_KEEP_WEIGHTS : SLEEP_FREE_WEIGHTS;
    model->job_ticks = 0;
    send_event(model, event);
}

static void model_tick(Model *model, bool is_busy) {
    bool may_fail = is_busy && world.has_faults;
    const SlotState *state = &model->slot.state;
    model_step(model);
    if (may_fail && model->takes_steps && !draw(200)) {
        model->has_fault = model->is_pausing = world.has_changed = true;
        model_abort(model);
    }
    bool still_drains = state->phase == SLOT_DRAINING && model->takes_steps && !model->is_pausing &&
                        model_count_in(model, BEGUN);
    if (model->job_ticks > 1) {
        model->job_ticks--;
    } else if (model->job_ticks && !still_drains) {
        model_end_job(model, may_fail && !draw(10));
    }
    world.has_changed |= slot_idle_deadline_seconds(state, &model->slot.policy) <= world.now;
}

// ---- The whole ----

static void world_create(uint64_t seed) {
    world = (World){seed, seed, .has_commands = seed & 1, .has_faults = seed & 2};
    world.model_count = 2 + draw(MOST_MODELS - 1);
    world.most_awake = 1 + draw(world.model_count);
    TAILQ_INIT(&world.list);
    EACH_MODEL(model) {
        Slot *slot = &model->slot;
        slot_state_init(&slot->state);
        slot->policy =
            (SlotPolicy){.idle_seconds = draw(2) ? 30 : INFINITY, .may_keep_weights = draw(4)};
        slot->info.weight_bytes = 1 + (uint64_t)draw(CARD_BYTES - 1);
        slot->info.placement = (Placement){
            {{.place = CARD, .footprint.weight_bytes = slot->info.weight_bytes}}, .share_count = 1};
        slot->info.budgets[CARD].place_bytes = CARD_BYTES;
        TAILQ_INSERT_TAIL(&world.list, slot, link);
    }
}

static void world_tick(bool is_busy) {
    world.now++;
    EACH_CLIENT(client) client_tick(client, is_busy);
    for (int i = 0; i < ADMIN_COMMAND_COUNT; i++) command_tick(&world.commands[i], is_busy);
    if (world.has_changed) world_update();
    EACH_MODEL(model) model_tick(model, is_busy);
    for (int round = 0; world.has_changed; round++) {
        CHECK(round < 10);
        world_update();
    }
    int awake_count = 0;
    uint64_t bytes = 0;
    EACH_MODEL(model) {
        int user_count = 0;
        EACH_CLIENT(client) user_count += client->model == model && client->stage > WAITING;
        CHECK(model->slot.state.user_count == user_count);
        bool is_up = model->takes_steps || model->slot.state.phase == SLOT_WAKING;
        awake_count += is_up;
        bytes += is_up ? model->slot.info.weight_bytes : 0;
    }
    CHECK(awake_count <= world.most_awake && bytes <= CARD_BYTES);
}

// A command that lets an endless answer finish holds later requests to its model up, as it should.
static bool client_is_in_the_way(const Client *client) {
    for (int i = 0; i < ADMIN_COMMAND_COUNT; i++) {
        const AdminCommand *command = &world.commands[i];
        if (command->model == client->model && command->waiter.goal != GOAL_AWAKE) return true;
    }
    return false;
}

// Endless answers stay for as long as any other request waits.
static bool world_calm_down(void) {
    bool is_done = true;
    EACH_CLIENT(client) is_done &= client->stage == IDLE || client->token_count < 0;
    EACH_CLIENT(client) {
        if (client->stage && client->token_count < 0 && (is_done || client_is_in_the_way(client)))
            client_leave(client);
    }
    for (int i = 0; i < ADMIN_COMMAND_COUNT; i++) is_done &= !world.commands[i].model;
    return is_done;
}

static void no_request_is_lost_and_each_waits_a_bounded_number_of_turns(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < SEED_COUNT; seed++) {
        world_create(seed);
        for (int tick = 0; tick < BUSY_TICKS; tick++) world_tick(true);
        for (int tick = 0; !world_calm_down(); tick++) {
            CHECK(tick < CALM_TICKS);
            world_tick(false);
        }
        EACH_MODEL(model)
        CHECK(TAILQ_EMPTY(&model->slot.state.waiters) && !model->slot.state.user_count);
    }
    print_message("%d answers, %d failures, %d turns cut short, %d commands\n", totals.answer_count,
                  totals.failure_count, totals.pause_count, totals.command_count);
    assert_true(MIN(MIN(totals.answer_count, totals.failure_count),
                    MIN(totals.pause_count, totals.command_count)) > SEED_COUNT);
    assert_int_equal(totals.most_waited_turns, MOST_MODELS - 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_request_is_lost_and_each_waits_a_bounded_number_of_turns),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
