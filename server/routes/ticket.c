#include "server/routes/ticket.h"

#include <math.h>
#include <stdlib.h>

#include "server/api/fields.h"
#include "server/api/keep_alive.h"
#include "server/routes/reply.h"

void ticket_close(Ticket *ticket) {
    if (ticket->on_close) ticket->on_close(ticket->state);
    if (ticket->model) slot_leave(ticket->slot);
    catalog_release(ticket->catalog);
    buffer_free(&ticket->bytes);
    arena_free(&ticket->arena);
    free(ticket);
}

void ticket_refuse(Ticket *ticket) {
    if (ticket->exchange) reply_error(ticket->exchange, ticket->dialect, &ticket->error);
    ticket_close(ticket);
}

// ---- On the pool ----

static void ticket_run_job(uv_work_t *work) {
    Ticket *ticket = work->data;
    ticket->job(ticket);
}

static void ticket_on_job_done(uv_work_t *work, int status) {
    (void)status;
    Ticket *ticket = work->data;
    if (ticket->exchange && !ticket->error.status) {
        ticket->after_job(ticket);
    } else {
        ticket_refuse(ticket);
    }
}

static void ticket_on_leave_job(void *context) {
    Ticket *ticket = context;
    ticket->exchange = NULL;
    uv_cancel((uv_req_t *)&ticket->work); // either way, ticket_on_job_done follows
}

void ticket_use_pool(Ticket *ticket, void (*job)(Ticket *ticket), TicketHandler *then) {
    ticket->job = job;
    ticket->after_job = then;
    exchange_hold(ticket->exchange, ticket_on_leave_job, ticket);
    uv_queue_work(ticket->slots->home.changed.loop, &ticket->work, ticket_run_job,
                  ticket_on_job_done);
}

static void ticket_parse(Ticket *ticket) {
    ticket->body = api_parse_body(buffer_text(&ticket->bytes), &ticket->arena, &ticket->error);
    buffer_free(&ticket->bytes);
    Fields fields = {ticket->body, &ticket->error};
    ticket->model_name = json_text(fields_get(&fields, "model", JSON_STRING));
    // Clients send it unasked, so it is not refused. But 0 would put everybody's model to sleep.
    double keep_alive_seconds = keep_alive_read(&fields);
    ticket->keep_alive_seconds = ticket->caller.may_control ? keep_alive_seconds : NAN;
}

// ---- Waiting for the model ----

static void ticket_on_open(void *context, const Error *error) {
    Ticket *ticket = context;
    if (error) {
        api_error_from(&ticket->error, error, "");
        ticket_refuse(ticket);
        return;
    }
    ticket->model = ticket->slot->model;
    ticket->defaults = defaults_choose(ticket->entry, &ticket->model->suggestions);
    ticket->handler(ticket);
}

static void ticket_on_leave_wait(void *context) {
    Ticket *ticket = context;
    slot_withdraw(ticket->slot, &ticket->wish);
    ticket_close(ticket);
}

static void ticket_pick_model(Ticket *ticket) {
    Error cause;
    ticket->catalog = catalog_retain(ticket->slots->catalog);
    ticket->entry = catalog_find(ticket->catalog, ticket->model_name, &cause);
    if (!ticket->entry) {
        api_error_from(&ticket->error, &cause, "model");
        ticket_refuse(ticket);
        return;
    }
    ticket->slot = slots_slot_of(ticket->slots, ticket->entry);
    ticket->wish = (Wish){GOAL_OPEN, .on_end = ticket_on_open, .context = ticket};
    exchange_hold(ticket->exchange, ticket_on_leave_wait, ticket);
    slot_wish(ticket->slot, &ticket->wish);
}

void ticket_start(Slots *slots, Exchange *exchange, const Caller *caller, const Dialect *dialect,
                  TicketHandler *handler) {
    Ticket *ticket = malloc(sizeof *ticket);
    if (!ticket) {
        reply_out_of_memory(exchange, dialect);
        return;
    }
    Buffer *body = &exchange_request(exchange)->body;
    *ticket =
        (Ticket){slots, exchange, dialect, handler, *caller, .bytes = *body, .work.data = ticket};
    *body = (Buffer){0};
    ticket_use_pool(ticket, ticket_parse, ticket_pick_model);
}

// A key's salt is:  0xff | the key's digest | the request's own salt
// No UTF-8 holds 0xff, so a client without a key cannot spell it either.
bool ticket_isolate_cache(Ticket *ticket, Text *cache_salt, ApiError *error) {
    const Caller *caller = &ticket->caller;
    if (!caller->has_key || ticket->catalog->settings.share_cache) return true;
    Buffer salt = {0};
    buffer_append_text(&salt, TEXT("\xff"));
    buffer_append(&salt, &caller->digest, sizeof caller->digest);
    buffer_append_text(&salt, *cache_salt);
    const char *copy = salt.failed ? NULL : arena_copy(&ticket->arena, buffer_text(&salt));
    *cache_salt = (Text){copy, salt.size};
    buffer_free(&salt);
    return copy || api_error_memory(error);
}

Query ticket_create_query(const Ticket *ticket, uint64_t seed) {
    return query_create(&ticket->defaults, seed,
                        engine_info(ticket->model->engine)->vocabulary_size);
}

bool ticket_check_purpose(const Ticket *ticket, ReadoutKind kind, ApiError *error) {
    static const char *const ROUTES[] = {
        [READOUT_EMBEDDING] = "/v1/embeddings", [READOUT_SCORE] = "/v1/rerank"};
    const EngineInfo *info = engine_info(ticket->model->engine);
    const Readout *readout = &info->readout;
    if (kind ? readout->kind == kind : info->generates) return true;
    Error cause;
    if (readout->kind) {
        error_set(&cause, ERROR_UNSUPPORTED, "the model '%s' is for %s", ticket->entry->name,
                  ROUTES[readout->kind]);
    } else {
        error_set(&cause, ERROR_UNSUPPORTED, "the model '%s' is not for %s: %s",
                  ticket->entry->name, ROUTES[kind],
                  kind == READOUT_SCORE ? "that takes a BERT or XLM-RoBERTa cross-encoder"
                                        : readout->obstacle.message);
    }
    return api_error_from(error, &cause, "model");
}
