#include "server/routes/llama_predict.h"

#include <stdlib.h>

#include "base/common.h"
#include "server/api/llama.h"
#include "server/api/openai.h"
#include "server/api/responses.h"
#include "server/routes/controls.h"
#include "server/routes/kinds.h"
#include "server/routes/reply.h"

enum { MAX_INSTANCES = 128, MAX_BODY_BYTES = 256 << 10 }; // it is parsed on the loop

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
    Calls *calls;
    Exchange *exchange;
    Claim memory; // of the replies so far
    size_t count, open_count;
    struct {
        Call *call; // NULL once it has ended
        Buffer reply;
    } instances[MAX_INSTANCES];
} Predictions;

static void predictions_free(void *context) {
    Predictions *predictions = context;
    for (size_t i = 0; i < predictions->count; i++) {
        if (predictions->instances[i].call) call_abandon(predictions->instances[i].call);
        buffer_free(&predictions->instances[i].reply);
    }
    claim_set(&predictions->memory, 0);
    free(predictions);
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
    exchange_reply(predictions->exchange, STATUS_OK, &out);
    predictions_free(predictions);
}

// An instance that fails has its error in the place of its reply.
static void predictions_take(void *context, Call *call, Status status) {
    Predictions *predictions = context;
    size_t index = 0, bytes = predictions->memory.amount + call->output.size;
    while (predictions->instances[index].call != call) index++;
    Buffer *reply = &predictions->instances[index].reply;
    if (status == STATUS_OK && claim_ask(&predictions->memory, bytes)) {
        if (!call->output.failed) buffer_append_text(reply, buffer_text(&call->output));
    } else {
        ApiError error = call->error;
        if (status == STATUS_OK) calls_refuse(predictions->calls, LIMIT_MEMORY, bytes, &error);
        call->dialect->write_error(&error, reply);
    }
    predictions->instances[index].call = NULL;
    predictions_close_one(predictions);
}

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
static void predictions_begin_one(Predictions *predictions, const Caller *caller,
                                  const Json *instance) {
    size_t format = read_format(&(Fields){instance, &(ApiError){0}});
    Call *call = call_create(predictions->calls, caller, FORMAT_CALLS[format].dialect,
                             FORMAT_CALLS[format].kind);
    predictions->instances[predictions->count++].call = call;
    if (!call) return;
    responses_print(instance, &call->body);
    if (!call->body.failed) buffer_truncate(&call->body, call->body.size - strlen("}"));
    buffer_printf(&call->body, ",\"stream\":false}");
    call->sink = (Sink){predictions_take, predictions};
    predictions->open_count++;
    call_begin(call);
}

static bool predictions_begin(Calls *calls, Exchange *exchange, const Caller *caller,
                              const Json *instances, ApiError *error) {
    Predictions *predictions = malloc(sizeof *predictions);
    if (!predictions) return api_error_memory(error);
    // One stays open until all have begun, since a call may end at once.
    *predictions =
        (Predictions){calls,
                      exchange,
                      {&calls->quotas[LIMIT_MEMORY], caller_id(caller), .is_in_use = true},
                      .open_count = 1};
    exchange_hold(exchange, predictions_free, NULL, predictions);
    for (size_t i = 0; i < instances->count; i++)
        predictions_begin_one(predictions, caller, &instances->items[i]);
    predictions_close_one(predictions);
    return true;
}

void llama_predict_start(Calls *calls, Exchange *exchange, const Caller *caller) {
    Arena arena = {0};
    ApiError error = {0};
    Fields body = {controls_parse_body(exchange, MAX_BODY_BYTES, &arena, &error), &error};
    const Json *instances = read_instances(&body);
    if (!instances || !predictions_begin(calls, exchange, caller, instances, &error))
        reply_error(exchange, &LLAMA_COMPLETION, &error);
    arena_free(&arena);
}
