#include "server/routes/controls.h"

#include <stdlib.h>

#include "base/common.h"
#include "server/api/fields.h"
#include "server/api/openai.h"
#include "server/routes/reply.h"

enum { MAX_BODY_BYTES = 4096 }; // it is parsed on the loop

typedef struct {
    Exchange *exchange; // NULL once the client has left
    size_t open_count;  // of waiters
    ApiError error;     // the first
    Waiter waiters[];
} AdminCommand;

// ---- Carrying out ----

static void admin_command_finish(AdminCommand *command) {
    if (command->exchange && command->error.status) {
        reply_error(command->exchange, &OPENAI_CHAT, &command->error);
    } else if (command->exchange) {
        reply_success(command->exchange);
    }
    free(command);
}

static void admin_command_on_waiter_end(void *context, const Error *error) {
    AdminCommand *command = context;
    if (error && !command->error.status) api_error_from(&command->error, error, "");
    if (!--command->open_count) admin_command_finish(command);
}

static void admin_command_on_leave(void *context) {
    ((AdminCommand *)context)->exchange = NULL;
}

// To wake "all" is to undo the sleeps that were asked for.
static bool admin_command_concerns(const Slot *slot, const Slot *named, Goal goal) {
    if (named) return slot == named;
    bool keeps_requests = slot->state.phase == SLOT_ASLEEP && slot->state.load.begun_count;
    return goal != GOAL_AWAKE ||
           (!slot->policy.is_retired &&
            (slot->state.was_sent_to_sleep || keeps_requests || slot->policy.is_pinned));
}

static void admin_command_start(Slots *slots, Exchange *exchange, const Slot *named,
                                Waiter waiter) {
    size_t count = 0;
    Slot *slot;
    TAILQ_FOREACH (slot, &slots->list, link) count++;
    AdminCommand *command = calloc(1, sizeof *command + count * sizeof(Waiter));
    if (!command) {
        reply_out_of_memory(exchange, &OPENAI_CHAT);
        return;
    }
    command->exchange = exchange;
    exchange_hold(exchange, admin_command_on_leave, NULL, command);
    waiter.on_end = admin_command_on_waiter_end;
    waiter.context = command;
    TAILQ_FOREACH (slot, &slots->list, link) {
        if (!admin_command_concerns(slot, named, waiter.goal)) continue;
        command->waiters[command->open_count] = waiter;
        slot_add_waiter(slot, &command->waiters[command->open_count++]);
    }
    if (!command->open_count) admin_command_finish(command);
}

// ---- Reading ----

bool controls_check_body_size(Exchange *exchange, size_t most_bytes, ApiError *error) {
    return exchange_request(exchange)->body.size <= most_bytes ||
           api_error_set(error, STATUS_TOO_LARGE, "request_too_large",
                         "this route's body is limited to %zu bytes", most_bytes);
}

const Json *controls_parse_body(Exchange *exchange, size_t most_bytes, Arena *arena,
                                ApiError *error) {
    Text body = buffer_text(&exchange_request(exchange)->body);
    return body.size && controls_check_body_size(exchange, most_bytes, error)
               ? api_parse_body(body, arena, error)
               : NULL;
}

// Each argument may be in the query or in a JSON body.
typedef struct {
    Exchange *exchange;
    Fields fields;
} Arguments;

static Text arguments_get(const Arguments *arguments, const char *key) {
    const char *given = exchange_query(arguments->exchange, key);
    const Json *value = json_get(arguments->fields.object, key);
    if (given) return text_of(given);
    return json_is(value, JSON_NUMBER)
               ? value->text
               : json_text(fields_get(&arguments->fields, key, JSON_STRING));
}

// The index of an argument's value among `words`; 0 if it is absent.
static int arguments_choose(const Arguments *arguments, const char *key, const char *const words[3],
                            const char *expected) {
    Text word = arguments_get(arguments, key);
    for (int i = 0; i < 3 && words[i]; i++) {
        if (!word.size || text_is(word, words[i])) return i;
    }
    fields_refuse(&arguments->fields, key, "invalid_value", "must be %s", expected);
    return 0;
}

static const Slot *arguments_find_slot(const Arguments *arguments, const Slots *slots,
                                       bool is_needed) {
    Text name = arguments_get(arguments, "model");
    if (!fields_ok(&arguments->fields) ||
        (!name.size && !is_needed && slots->catalog->model_count != 1))
        return NULL;
    Error cause;
    const CatalogEntry *entry = catalog_find(slots->catalog, name, &cause);
    // A single model answers to any name, but a command that was meant for another must not hit it.
    if (entry && name.size && !catalog_match(slots->catalog, name)) {
        error_set(&cause, ERROR_NOT_FOUND, "there is no model '%.*s'; the only one is %s",
                  TEXT_ARGS(name), entry->name);
        entry = NULL;
    }
    if (!entry) api_error_from(arguments->fields.error, &cause, "model");
    return entry ? slots_slot_of(slots, entry) : NULL;
}

static void controls_handle(Slots *slots, Exchange *exchange, Goal goal, bool needs_model) {
    Arena arena = {0};
    ApiError error = {0};
    Arguments arguments = {exchange,
                           {controls_parse_body(exchange, MAX_BODY_BYTES, &arena, &error), &error}};
    Waiter waiter = {goal};
    if (goal == GOAL_ASLEEP) {
        waiter.level = SLEEP_KEEP_WEIGHTS +
                       arguments_choose(&arguments, "level", (const char *[3]){"1", "2"}, "1 or 2");
        waiter.mode = arguments_choose(
            &arguments, "mode", (const char *[3]){"wait", "abort", "keep"}, "wait, abort or keep");
    }
    const Slot *slot = arguments_find_slot(&arguments, slots, needs_model);
    arena_free(&arena);
    if (slot) exchange_name_model(exchange, slot->entry->name);
    if (error.status) {
        reply_error(exchange, &OPENAI_CHAT, &error);
    } else {
        admin_command_start(slots, exchange, slot, waiter);
    }
}

void controls_sleep(Slots *slots, Exchange *exchange) {
    controls_handle(slots, exchange, GOAL_ASLEEP, false);
}

void controls_wake(Slots *slots, Exchange *exchange) {
    controls_handle(slots, exchange, GOAL_AWAKE, false);
}

void controls_load(Slots *slots, Exchange *exchange) {
    controls_handle(slots, exchange, GOAL_AWAKE, true);
}

void controls_unload(Slots *slots, Exchange *exchange) {
    controls_handle(slots, exchange, GOAL_UNLOADED, true);
}
