#include "server/routes/call.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/common.h"
#include "base/log.h"
#include "server/api/answer.h"
#include "server/routes/reply.h"

enum {
    // Writing more tokens than this at once could hold the loop up, so the pool does it.
    MAX_SAMPLES_ON_LOOP = 256,
    MAX_SCORED_SAMPLES_ON_LOOP = 16,
};

typedef struct {
    Ticket *ticket;
    Exchange *exchange;   // NULL once the client has left or has its whole reply
    uv_async_t news;      // from the engine
    uv_timer_t keepalive; // of a stream that has nothing to say

    // While `in_pool`, the pool's thread has the rest to itself; the generations only until the
    // call `is_prepared`.
    uv_work_t work;
    bool in_pool, is_prepared;
    size_t queue_limit, queued_count; // in choices
    Buffer output;
    Query query;
    Answer answer;
    Buffer prompts[QUERY_MAX_CHOICES]; // the tokens of each
    Generation *generations[QUERY_MAX_CHOICES];
    ApiError error;
} Call;

// ---- The end ----

static void call_free(uv_handle_t *keepalive) {
    Call *call = keepalive->data;
    answer_free(&call->answer);
    for (size_t i = 0; i < QUERY_MAX_CHOICES; i++) buffer_free(&call->prompts[i]);
    buffer_free(&call->output);
    ticket_close(call->ticket);
    free(call);
}

static void call_on_closed(uv_handle_t *news) {
    Call *call = news->data;
    uv_close((uv_handle_t *)&call->keepalive, call_free);
}

static void call_release(Call *call) {
    for (size_t i = 0; i < QUERY_MAX_CHOICES && call->generations[i]; i++) {
        generation_release(call->generations[i]);
        call->generations[i] = NULL;
    }
}

static void call_end(Call *call) {
    call->exchange = NULL;
    call_release(call);
    call->ticket->slots->choice_count -= call->queued_count;
    uv_close((uv_handle_t *)&call->news, call_on_closed);
}

static void call_note(const Call *call) {
    Usage usage = answer_usage(&call->answer);
    exchange_note(call->exchange, "%s, %zu prompt tokens (%zu cached), %zu generated%s",
                  call->answer.reply.id, usage.prompt_count, usage.cached_count,
                  usage.generated_count, call->error.status ? ", failed" : "");
}

static void call_on_leave(void *context) {
    Call *call = context;
    if (call->in_pool) {
        uv_cancel((uv_req_t *)&call->work); // either way, its completion ends the call
        if (call->is_prepared) call_release(call);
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

// From the tokens, so that it shows just what the model reads.
static void call_log_prompt(const Call *call, const Buffer *tokens) {
    Buffer text = {0};
    for (size_t i = 0; i < BUFFER_COUNT(tokens, int32_t); i++) {
        buffer_append_text(&text, tokenizer_piece(call->ticket->model->tokenizer,
                                                  BUFFER_ITEMS(tokens, int32_t)[i]));
    }
    log_text(buffer_text(&text), "prompt of %s", call->answer.reply.id);
    buffer_free(&text);
}

// A request that is alone always gets in, or one with more choices than the limit never would.
static bool call_join_queue(Call *call) {
    const Query *query = &call->query;
    if (query->count_only) return true;
    atomic_size_t *total = &call->ticket->slots->choice_count;
    size_t count = query->prompt_count * (size_t)query->choice_count, others = *total;
    do {
        if (others && others + count > call->queue_limit) {
            return api_error_set(&call->error, STATUS_BUSY, "queue_full",
                                 "the queue is full: %zu answers are running or waiting, this "
                                 "request asks for %zu, and the limit is %zu",
                                 others, count, call->queue_limit);
        }
    } while (!atomic_compare_exchange_weak(total, &others, others + count));
    call->queued_count = count;
    return true;
}

static bool call_build_prompts(Call *call) {
    Prompter prompter = open_model_prompter(call->ticket->model);
    for (size_t i = 0; i < call->query.prompt_count; i++) {
        if (!prompt_build(&prompter, &call->query, i, &call->ticket->arena, &call->prompts[i],
                          &call->error))
            return false;
        if (call->ticket->entry->settings.log_prompts) call_log_prompt(call, &call->prompts[i]);
    }
    if (!answer_open(&call->answer, call->prompts, &call->ticket->arena))
        return api_error_memory(&call->error);
    return query_limit_logprobs(&call->query, call->answer.reply.usage.prompt_count, &call->error);
}

static bool call_check_grammar(Call *call) {
    const Query *query = &call->query;
    Error cause;
    return !query->request.grammar.size ||
           engine_check_grammar(call->ticket->model->engine, query->request.grammar, &cause) ||
           api_error_from(&call->error, &cause, query_grammar_field(query));
}

// The answers to one prompt go in one after another, so the engine computes it once.
static bool call_submit(Call *call) {
    Request request = call->query.request;
    request.adapter = call->ticket->entry->adapter;
    request.caller = caller_id(&call->ticket->caller);
    request.notify = call_notify;
    request.context = call;
    if (request.skips_cache) request.cache_salt = text_of(call->answer.reply.id);
    for (size_t i = 0; i < call->answer.reply.choice_count; i++) {
        request.prompt = call->answer.strands[i].prompt;
        request.prompt_size = call->answer.strands[i].prompt_size;
        request.choice = (int)i % call->query.choice_count;
        request.sibling = call->generations[0];
        Error cause;
        call->generations[i] = engine_submit(call->ticket->model->engine, &request, &cause);
        if (!call->generations[i])
            return api_error_from(&call->error, &cause, query_prompt_field(&call->query));
    }
    return true;
}

static void call_prepare(uv_work_t *work) {
    Call *call = work->data;
    if (ticket_check_purpose(call->ticket, READOUT_NONE, &call->error) &&
        query_read(&call->query, call->answer.dialect, call->ticket->body, &call->ticket->arena,
                   &call->error) &&
        ticket_isolate_cache(call->ticket, &call->query.request.cache_salt, &call->error) &&
        call_join_queue(call) && call_build_prompts(call) && call_check_grammar(call))
        call_submit(call);
}

static void call_write(uv_work_t *work) {
    Call *call = work->data;
    answer_write(&call->answer, &call->output);
}

// ---- On the loop ----

// Hands the output to the client. False if that ended the call.
static bool call_send(Call *call) {
    bool is_last = call->error.status || answer_is_complete(&call->answer);
    if (!is_last && !call->output.size && !call->output.failed) return true;
    if (is_last) {
        call_note(call);
        slot_note_answer(call->ticket->slot);
    }
    if (call->query.stream) {
        exchange_stream(call->exchange, &call->output, is_last);
        uv_timer_again(&call->keepalive);
    } else {
        exchange_reply(call->exchange, STATUS_OK, &call->output);
    }
    if (is_last) call_end(call);
    return !is_last;
}

static void call_fail(Call *call) {
    reply_error(call->exchange, call->answer.dialect, &call->error);
    call_end(call);
}

// Once a stream has begun, its status is sent, and a failure is one of its events.
static void call_on_failure(Call *call, const Error *cause) {
    api_error_from(&call->error, cause, "");
    if (!call->query.stream) {
        call_fail(call);
        return;
    }
    Event event = {EVENT_ERROR, .text = TEXT(""), .error = &call->error};
    call->answer.dialect->write_event(&call->answer.reply, &event, &call->output);
    call_send(call);
}

static void call_on_written(uv_work_t *work, int status) {
    (void)status;
    Call *call = work->data;
    if (call_leave_pool(call) && call_send(call)) call_notify(call); // for news that came meanwhile
}

static void call_on_news(uv_async_t *news) {
    Call *call = news->data;
    Answer *answer = &call->answer;
    if (call->in_pool) return;
    for (size_t i = 0; i < answer->reply.choice_count; i++)
        generation_take(call->generations[i], &answer->strands[i].progress);
    const Error *failure = answer_failure(answer);
    size_t limit =
        call->query.request.sampling.logprobs ? MAX_SCORED_SAMPLES_ON_LOOP : MAX_SAMPLES_ON_LOOP;
    if (failure) {
        call_on_failure(call, failure);
    } else if (!call->query.stream && !answer_is_complete(answer)) {
        return;
    } else if (answer_sample_count(answer) > limit) {
        call_use_pool(call, call_write, call_on_written);
    } else {
        call_write(&call->work);
        call_send(call);
    }
}

static void call_on_silence(uv_timer_t *keepalive) {
    Call *call = keepalive->data;
    if (!call->exchange) return;
    Buffer comment = {0};
    buffer_append_text(&comment, TEXT(": keep-alive\n\n"));
    exchange_stream(call->exchange, &comment, false);
}

static void call_open_stream(Call *call) {
    Event start = {EVENT_START, .text = TEXT("")};
    call->answer.dialect->write_event(&call->answer.reply, &start, &call->output);
    exchange_stream(call->exchange, &call->output, false);
    uint64_t interval_ms =
        MAX(call->ticket->catalog->settings.sse_keepalive_seconds, 0) * UINT64_C(1000);
    if (interval_ms) uv_timer_start(&call->keepalive, call_on_silence, interval_ms, interval_ms);
}

static void call_on_prepared(uv_work_t *work, int status) {
    (void)status;
    Call *call = work->data;
    if (!call_leave_pool(call)) return;
    if (call->error.status) {
        call_fail(call);
        return;
    }
    call->is_prepared = true;
    if (call->generations[0])
        slot_note_request(call->ticket->slot, call->ticket->keep_alive_seconds);
    if (call->query.stream) call_open_stream(call);
    call_on_news(&call->news);
}

void call_start(Ticket *ticket) {
    uv_loop_t *loop = ticket->slots->home.changed.loop;
    const Dialect *dialect = ticket->dialect;
    struct {
        uint64_t seed, id[3];
    } drawn;
    Call *call = calloc(1, sizeof *call);
    int status = call ? uv_random(NULL, NULL, &drawn, sizeof drawn, 0, NULL) : UV_ENOMEM;
    if (!status) status = uv_async_init(loop, &call->news, call_on_news);
    if (status) {
        ApiError error = {0};
        api_error_set(&error, STATUS_SERVER_ERROR, "server_error", "cannot start the request: %s",
                      uv_strerror(status));
        reply_error(ticket->exchange, dialect, &error);
        ticket_close(ticket);
        free(call);
        return;
    }
    uv_timer_init(loop, &call->keepalive);
    call->ticket = ticket;
    call->queue_limit = slots_queue_limit(ticket->slots);
    call->exchange = ticket->exchange;
    call->news.data = call->keepalive.data = call->work.data = call;
    call->query = ticket_create_query(ticket, drawn.seed);
    call->answer = (Answer){
        dialect,
        {&call->query, ticket->model->tokenizer, ticket->entry->name, .created = time(NULL)},
        .id_state = drawn.id[2]};
    snprintf(call->answer.reply.id, sizeof call->answer.reply.id, "%s%016" PRIx64 "%016" PRIx64,
             dialect->id_prefix, drawn.id[0], drawn.id[1]);
    exchange_hold(call->exchange, call_on_leave, call);
    call_use_pool(call, call_prepare, call_on_prepared);
}
