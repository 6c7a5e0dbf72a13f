#include "server/routes/llama_predict.h"

#include <stdlib.h>

#include "base/common.h"
#include "server/api/llama.h"
#include "server/api/openai.h"
#include "server/api/responses.h"
#include "server/routes/controls.h"
#include "server/routes/kinds.h"
#include "server/routes/reply.h"

enum {
    MAX_INSTANCES = 128,
    MAX_BODY_BYTES = 256 << 10,
    MAX_QUICK_BODY_BYTES = 32 << 10,
    PARSED_BYTE_BYTES = 100, // the memory that parsing may take for each byte
};

// The values of "@requestFormat", and what each stands for.
static const char *const FORMAT_NAMES[] = {"chatCompletions", "completions", "completion",
                                           "embeddings", "rerank"};
static const struct {
    const CallKind *kind;
    const Dialect *dialect;
} FORMAT_CALLS[COUNT_OF(FORMAT_NAMES)] = {{&GENERATION_CALL, &OPENAI_CHAT},
                                          {&GENERATION_CALL, &OPENAI_COMPLETIONS},
                                          {&GENERATION_CALL, &LLAMA_COMPLETION},
                                          {&EMBEDDING_CALL, &OPENAI_CHAT},
                                          {&RERANK_CALL, &OPENAI_CHAT}};

typedef struct {
    size_t format;
    Buffer body; // until its call has begun
    Call *call;  // until it has ended
    Buffer reply;
} Instance;

typedef struct {
    Calls *calls;
    Caller caller;
    Exchange *exchange; // NULL once the client has left
    Claim memory;       // of the body, and then of the replies so far
    Job job;            // which splits the body
    bool has_job;
    Buffer body;
    ApiError error; // of the body as a whole
    size_t count, open_count;
    Instance instances[MAX_INSTANCES];
} Predictions;

static void predictions_free(Predictions *predictions) {
    for (size_t i = 0; i < predictions->count; i++) {
        Instance *instance = &predictions->instances[i];
        if (instance->call) call_abandon(instance->call);
        buffer_free(&instance->body);
        buffer_free(&instance->reply);
    }
    buffer_free(&predictions->body);
    claim_set(&predictions->memory, 0);
    free(predictions);
}

// ---- Splitting the body, in a job ----

static size_t read_format(const Fields *instance) {
    const char *key = "@requestFormat";
    fields_require(instance, key, JSON_STRING);
    return (size_t)fields_keyword(instance, key, FORMAT_NAMES, COUNT_OF(FORMAT_NAMES));
}

// NULL unless each has a format.
static const Json *read_instances(const Fields *body) {
    const char *key = "instances";
    const Json *list = fields_require(body, key, JSON_ARRAY);
    if (list && list->count > MAX_INSTANCES)
        fields_refuse(body, key, "invalid_value", "may hold at most %d items", MAX_INSTANCES);
    for (size_t i = 0; list && i < list->count && fields_ok(body); i++) {
        Fields instance = fields_item(body, list, i);
        read_format(&instance);
    }
    return fields_ok(body) ? list : NULL;
}

// Of two members with one name, the last counts.
static void instance_read(Instance *instance, const Json *given) {
    Buffer *body = &instance->body;
    instance->format = read_format(&(Fields){given, &(ApiError){0}});
    responses_print(given, body);
    if (!body->failed) buffer_truncate(body, body->size - strlen("}"));
    buffer_printf(body, ",\"stream\":false}");
}

static void job_split(void *context) {
    Predictions *predictions = context;
    ApiError *error = &predictions->error;
    if (error->status) return;
    Arena arena = {0};
    const Json *list = read_instances(
        &(Fields){api_parse_body(buffer_text(&predictions->body), &arena, error), error});
    predictions->count = list ? list->count : 0;
    for (size_t i = 0; i < predictions->count; i++)
        instance_read(&predictions->instances[i], &list->items[i]);
    arena_free(&arena);
}

// ---- Replies ----

static void instance_fail(Instance *instance, const ApiError *error) {
    buffer_free(&instance->reply);
    FORMAT_CALLS[instance->format].dialect->write_error(error, &instance->reply);
}

// Replies after the last.
static void predictions_close_one(Predictions *predictions) {
    if (--predictions->open_count) return;
    Buffer out = {0};
    buffer_printf(&out, "{\"predictions\":[");
    for (size_t i = 0; i < predictions->count; i++) {
        if (i) buffer_printf(&out, ",");
        buffer_append_text(&out, buffer_text(&predictions->instances[i].reply));
        out.failed |= !predictions->instances[i].reply.size;
    }
    buffer_printf(&out, "]}");
    Exchange *exchange = predictions->exchange;
    predictions_free(predictions);
    exchange_reply(exchange, STATUS_OK, &out);
}

// An instance that fails has its error in the place of its reply.
static void predictions_take(void *context, Call *call, Status status) {
    Predictions *predictions = context;
    size_t bytes = predictions->memory.amount + call->output.size;
    Instance *instance = predictions->instances;
    while (instance->call != call) instance++;
    if (status == STATUS_OK && claim_ask(&predictions->memory, bytes)) {
        if (!call->output.failed) buffer_append_text(&instance->reply, buffer_text(&call->output));
    } else {
        ApiError error = call->error;
        if (status == STATUS_OK) calls_refuse(predictions->calls, LIMIT_MEMORY, bytes, &error);
        instance_fail(instance, &error);
    }
    instance->call = NULL;
    predictions_close_one(predictions);
}

// Another request has taken its memory: that of a body that waits, or of the replies so far.
static void predictions_on_lost(void *context, const Quota *quota) {
    (void)quota;
    Predictions *predictions = context;
    calls_refuse(predictions->calls, LIMIT_MEMORY, 0, &predictions->error);
    buffer_free(&predictions->body);
    for (size_t i = 0; i < predictions->count; i++) {
        Instance *instance = &predictions->instances[i];
        if (instance->reply.size) instance_fail(instance, &predictions->error);
    }
}

static void predictions_on_leave(void *context) {
    Predictions *predictions = context;
    predictions->exchange = NULL;
    if (!predictions->has_job || job_stop(&predictions->job)) predictions_free(predictions);
}

// ---- The start ----

static void predictions_begin_one(Predictions *predictions, Instance *instance) {
    Call *call = instance->call =
        call_create(predictions->calls, &predictions->caller,
                    FORMAT_CALLS[instance->format].dialect, FORMAT_CALLS[instance->format].kind);
    if (!call) return;
    call->body = instance->body;
    instance->body = (Buffer){0};
    call->sink = (Sink){predictions_take, predictions};
    predictions->open_count++;
    call_begin(call);
}

static void predictions_on_split(void *context, JobEnd end) {
    Predictions *predictions = context;
    ApiError *error = &predictions->error;
    predictions->has_job = false;
    if (end == JOB_REFUSED) {
        calls_refuse(predictions->calls, LIMIT_MEMORY,
                     predictions->memory.amount + predictions->job.work_bytes, error);
    }
    if (!predictions->exchange || error->status) {
        if (predictions->exchange) reply_error(predictions->exchange, &LLAMA_COMPLETION, error);
        predictions_free(predictions);
        return;
    }
    buffer_free(&predictions->body);
    claim_set(&predictions->memory, 0);
    predictions->open_count = 1; // until all have begun, since a call may end at once
    for (size_t i = 0; i < predictions->count; i++)
        predictions_begin_one(predictions, &predictions->instances[i]);
    predictions_close_one(predictions);
}

void llama_predict_start(Calls *calls, Exchange *exchange, const Caller *caller) {
    ApiError error = {0};
    if (!controls_check_body_size(exchange, MAX_BODY_BYTES, &error)) {
        reply_error(exchange, &LLAMA_COMPLETION, &error);
        return;
    }
    Predictions *predictions = malloc(sizeof *predictions);
    if (!predictions) {
        reply_out_of_memory(exchange, &LLAMA_COMPLETION);
        return;
    }
    *predictions = (Predictions){
        calls,
        *caller,
        exchange,
        {&calls->quotas[LIMIT_MEMORY], caller_id(caller), predictions_on_lost, predictions},
        .has_job = true,
        .body = exchange_take_body(exchange)};
    size_t bytes = predictions->body.size;
    claim_set(&predictions->memory, bytes); // which the exchange has just given back
    predictions->job = (Job){job_split,
                             predictions_on_split,
                             predictions,
                             &predictions->memory,
                             bytes * PARSED_BYTE_BYTES,
                             bytes > MAX_QUICK_BODY_BYTES ? LANE_SLOW : LANE_QUICK};
    exchange_hold(exchange, predictions_on_leave, NULL, predictions);
    jobs_add(&calls->jobs, &predictions->job);
}
