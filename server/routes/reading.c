#include "server/routes/reading.h"

#include <stdlib.h>

#include "server/api/inputs.h"

enum { MAX_QUEUED_INPUTS = 8 * INPUTS_MAX_COUNT }; // of all requests

typedef struct {
    Ticket *ticket;
    const InputsRoute *route;
    uv_async_t news; // from the engine
    bool is_waiting; // or else the pool has the rest to itself
    Inputs inputs;
    Generation **generations; // for each input
    size_t queued_count, done_count;
    Progress progress; // which gathers the readouts of those that are done
} Reading;

static void reading_free(uv_handle_t *news) {
    free(news->data);
}

static void reading_on_close(void *state) {
    Reading *reading = state;
    for (size_t i = reading->done_count; reading->generations && i < reading->inputs.count; i++)
        generation_release(reading->generations[i]);
    reading->ticket->slots->input_count -= reading->queued_count;
    inputs_free(&reading->inputs);
    progress_free(&reading->progress);
    uv_close((uv_handle_t *)&reading->news, reading_free);
}

// ---- On the pool ----

static void reading_notify(void *context) {
    uv_async_send(&((Reading *)context)->news);
}

static bool reading_join_queue(Reading *reading, ApiError *error) {
    reading->queued_count = reading->inputs.count;
    size_t others = atomic_fetch_add(&reading->ticket->slots->input_count, reading->queued_count);
    return others + reading->queued_count <= MAX_QUEUED_INPUTS ||
           api_error_set(
               error, STATUS_BUSY, "queue_full",
               "the queue is full: %zu inputs are running or waiting, and the limit is %d", others,
               MAX_QUEUED_INPUTS);
}

static void job_submit(Ticket *ticket) {
    Reading *reading = ticket->state;
    Inputs *inputs = &reading->inputs;
    Engine *engine = ticket->model->engine;
    *inputs = (Inputs){ticket->entry->name, engine_info(engine), ticket->model->tokenizer,
                       &ticket->arena, .truncates = ticket->entry->settings.auto_truncate};
    if (!ticket_check_purpose(ticket, reading->route->kind, &ticket->error) ||
        !reading->route->read(inputs, ticket->body, &ticket->error) ||
        !ticket_isolate_cache(ticket, &inputs->cache_salt, &ticket->error) ||
        !reading_join_queue(reading, &ticket->error))
        return;
    Generation **generations = reading->generations =
        ARENA_NEW(&ticket->arena, Generation *, inputs->count + 1);
    if (!generations) api_error_memory(&ticket->error);
    for (size_t i = 0; generations && i < inputs->count && !ticket->error.status; i++) {
        Request request = inputs_request(inputs, i);
        request.adapter = ticket->entry->adapter;
        request.caller = caller_id(&ticket->caller);
        request.sibling = generations[0];
        request.notify = reading_notify;
        request.context = reading;
        Error cause;
        generations[i] = engine_submit(engine, &request, &cause);
        if (!generations[i]) api_error_from(&ticket->error, &cause, "");
    }
}

static void job_write(Ticket *ticket) {
    Reading *reading = ticket->state;
    reading->route->write(&reading->inputs, BUFFER_ITEMS(&reading->progress.readout, float),
                          &ticket->bytes);
}

// ---- On the loop ----

static void reading_on_written(Ticket *ticket) {
    const Inputs *inputs = &((Reading *)ticket->state)->inputs;
    exchange_note(ticket->exchange, "%zu inputs, %zu tokens", inputs->count,
                  inputs_token_count(inputs));
    slot_note_answer(ticket->slot);
    exchange_reply(ticket->exchange, STATUS_OK, &ticket->bytes);
    ticket_close(ticket);
}

static void reading_on_news(uv_async_t *news) {
    Reading *reading = news->data;
    Progress *progress = &reading->progress;
    if (!reading->is_waiting) return;
    for (; reading->done_count < reading->inputs.count; reading->done_count++) {
        generation_take(reading->generations[reading->done_count], progress);
        if (!progress->finish) return;
        if (progress->finish == FINISH_ERROR) {
            api_error_from(&reading->ticket->error, &progress->error, "");
            ticket_refuse(reading->ticket);
            return;
        }
        generation_release(reading->generations[reading->done_count]);
    }
    reading->is_waiting = false;
    ticket_use_pool(reading->ticket, job_write, reading_on_written);
}

static void reading_on_leave(void *ticket) {
    ticket_close(ticket);
}

static void reading_on_submitted(Ticket *ticket) {
    Reading *reading = ticket->state;
    reading->is_waiting = true;
    exchange_hold(ticket->exchange, reading_on_leave, ticket);
    slot_note_request(ticket->slot, ticket->keep_alive_seconds);
    reading_on_news(&reading->news);
}

static void reading_start(Ticket *ticket, const InputsRoute *route) {
    Reading *reading = calloc(1, sizeof *reading);
    if (!reading ||
        uv_async_init(ticket->slots->home.changed.loop, &reading->news, reading_on_news)) {
        free(reading);
        api_error_memory(&ticket->error);
        ticket_refuse(ticket);
        return;
    }
    reading->ticket = ticket;
    reading->route = route;
    reading->news.data = ticket->state = reading;
    ticket->on_close = reading_on_close;
    ticket_use_pool(ticket, job_submit, reading_on_submitted);
}

void reading_embed(Ticket *ticket) {
    reading_start(ticket, &EMBEDDINGS_ROUTE);
}

void reading_rank(Ticket *ticket) {
    reading_start(ticket, &RERANK_ROUTE);
}
