#include "server/call.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "server/api/answer.h"
#include "server/api/prompt.h"

// Writing more log probabilities than this at once would hold the loop up, so the pool does it.
enum { MAX_SAMPLES_ON_LOOP = 16 };

typedef struct {
    const Slot *slot;
    const Dialect *dialect;
    Exchange *exchange; // NULL once the client has left or has its whole reply
    uv_async_t news;    // from the engine

    // While `in_pool`, the pool's thread has the rest to itself.
    uv_work_t work;
    bool in_pool;
    Buffer body, prompt_tokens, output;
    Arena arena;
    Query query;
    Reply reply;
    Answer answer;
    Generation *generation;
    ApiError error;
} Call;

void call_refuse(Exchange *exchange, const Dialect *dialect, const ApiError *error) {
    Buffer body = {0};
    dialect->write_error(error, &body);
    // The message stays out of the log, because it may quote the request.
    exchange_note(exchange, "%s%s%s", error->code, *error->param ? " in " : "", error->param);
    exchange_reply(exchange, error->status, &body);
}

// ---- The end ----

static void call_free(uv_handle_t *news) {
    Call *call = news->data;
    answer_free(&call->answer);
    buffer_free(&call->body);
    buffer_free(&call->prompt_tokens);
    buffer_free(&call->output);
    arena_free(&call->arena);
    free(call);
}

static void call_end(Call *call) {
    if (call->generation) generation_release(call->generation);
    uv_close((uv_handle_t *)&call->news, call_free);
}

static void call_note(const Call *call) {
    const Progress *progress = &call->answer.progress;
    exchange_note(call->exchange, "%s, %zu prompt tokens (%zu cached), %zu generated%s",
                  call->reply.id, call->query.request.prompt_size, progress->cached_count,
                  progress->generated_count, progress->finish == FINISH_ERROR ? ", failed" : "");
}

static void call_on_leave(void *context) {
    Call *call = context;
    if (call->in_pool) {
        uv_cancel((uv_req_t *)&call->work); // either way, its completion ends the call
    } else {
        call_note(call);
        call_end(call);
    }
    call->exchange = NULL;
}

// ---- On the pool ----

static void call_use_pool(Call *call, uv_work_cb job, uv_after_work_cb then) {
    call->in_pool = true;
    uv_queue_work(call->news.loop, &call->work, job, then);
}

// False if the client left meanwhile, which ends the call.
static bool call_leave_pool(Call *call) {
    call->in_pool = false;
    if (!call->exchange) call_end(call);
    return call->exchange != NULL;
}

static void call_notify(void *context) {
    Call *call = context;
    uv_async_send(&call->news);
}

static bool call_submit(Call *call) {
    Request *request = &call->query.request;
    request->prompt = BUFFER_ITEMS(&call->prompt_tokens, int32_t);
    request->prompt_size = BUFFER_COUNT(&call->prompt_tokens, int32_t);
    request->notify = call_notify;
    request->context = call;
    Error cause;
    call->generation = engine_submit(call->slot->engine, request, &cause);
    return call->generation ||
           api_error_from(&call->error, &cause, query_prompt_field(&call->query));
}

static void call_prepare(uv_work_t *work) {
    Call *call = work->data;
    const Slot *slot = call->slot;
    Prompter prompter = {slot->tokenizer, slot->chat, slot->chat_error.message};
    if (query_read(&call->query, call->dialect, buffer_text(&call->body), &call->arena,
                   &call->error) &&
        prompt_build(&prompter, &call->query, &call->arena, &call->prompt_tokens, &call->error))
        call_submit(call);
    buffer_free(&call->body);
}

static void call_write(uv_work_t *work) {
    Call *call = work->data;
    answer_write(&call->answer, call->dialect, &call->reply, &call->output);
}

// ---- On the loop ----

// Hands the output to the client. False if that ended the call.
static bool call_send(Call *call) {
    bool is_last = call->answer.progress.finish != FINISH_NONE;
    if (is_last) call_note(call);
    if (call->query.stream) {
        exchange_stream(call->exchange, &call->output, is_last);
    } else {
        exchange_reply(call->exchange, STATUS_OK, &call->output);
    }
    if (is_last) call_end(call);
    return !is_last;
}

static void call_on_written(uv_work_t *work, int status) {
    (void)status;
    Call *call = work->data;
    if (call_leave_pool(call) && call_send(call)) call_notify(call); // for news that came meanwhile
}

static void call_on_news(uv_async_t *news) {
    Call *call = news->data;
    Progress *progress = &call->answer.progress;
    if (call->in_pool) return;
    generation_take(call->generation, progress);
    if (progress->finish == FINISH_ERROR && !call->query.stream) {
        api_error_from(&call->error, &progress->error, "");
        call_refuse(call->exchange, call->dialect, &call->error);
        call_end(call);
    } else if (!answer_is_due(&call->answer, &call->query)) {
        return;
    } else if (answer_sample_count(&call->answer, &call->query) > MAX_SAMPLES_ON_LOOP) {
        call_use_pool(call, call_write, call_on_written);
    } else {
        call_write(&call->work);
        call_send(call);
    }
}

static void call_on_prepared(uv_work_t *work, int status) {
    (void)status;
    Call *call = work->data;
    if (!call_leave_pool(call)) return;
    if (!call->generation) {
        call_refuse(call->exchange, call->dialect, &call->error);
        call_end(call);
        return;
    }
    if (call->query.stream) {
        call->dialect->write_event(&call->reply, &(Event){EVENT_START, .text = TEXT("")},
                                   &call->output);
        call_send(call);
    }
    call_on_news(&call->news);
}

void call_start(uv_loop_t *loop, const Slot *slot, const Dialect *dialect, Exchange *exchange) {
    struct {
        uint64_t seed, id[2];
    } drawn;
    Call *call = calloc(1, sizeof *call);
    int status = call ? uv_random(NULL, NULL, &drawn, sizeof drawn, 0, NULL) : UV_ENOMEM;
    if (!status) status = uv_async_init(loop, &call->news, call_on_news);
    if (status) {
        ApiError error = {0};
        api_error_set(&error, STATUS_SERVER_ERROR, "server_error", "cannot start the request: %s",
                      uv_strerror(status));
        call_refuse(exchange, dialect, &error);
        free(call);
        return;
    }
    call->slot = slot;
    call->dialect = dialect;
    call->exchange = exchange;
    call->news.data = call->work.data = call;
    call->query.request.seed = drawn.seed;
    call->reply = (Reply){&call->query, slot->tokenizer, slot->name, .created = time(NULL)};
    snprintf(call->reply.id, sizeof call->reply.id, "%s%016" PRIx64 "%016" PRIx64,
             dialect->id_prefix, drawn.id[0], drawn.id[1]);

    Buffer *body = &exchange_request(exchange)->body;
    call->body = *body;
    *body = (Buffer){0};
    exchange_hold(exchange, call_on_leave, call);
    call_use_pool(call, call_prepare, call_on_prepared);
}
