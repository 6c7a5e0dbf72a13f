#include "server/routes/llama_streams.h"

#include <stdlib.h>

#include "base/common.h"
#include "server/api/openai.h"
#include "server/routes/kinds.h"
#include "server/routes/reply.h"

enum {
    MAX_ID_BYTES = 512,
    KEPT_MS = 300 * 1000,    // after its last event
    MAX_ENDED_STREAMS = 256, // of one caller, since lists of them are walked on the loop
    SEND_BYTES = 64 << 10,   // at a time; more follow once the reader has those
};

struct ResumableStream {
    Calls *calls;
    LIST_ENTRY(ResumableStream) link;
    uint64_t caller;
    char id[MAX_ID_BYTES + 1];
    Call *call;    // NULL once it has ended
    Buffer events; // all so far
    Claim memory;
    uv_timer_t expiry;
    ApiError loss; // of its memory, which it ends with

    Exchange *reader;  // or NULL
    size_t sent_bytes; // of `events`
};

static ResumableStream *streams_find(Calls *calls, const Caller *caller, const char *id) {
    ResumableStream *stream;
    LIST_FOREACH(stream, &calls->streams, link) {
        if (id && stream->caller == caller_id(caller) && !strcmp(stream->id, id)) return stream;
    }
    return NULL;
}

// ---- The end ----

// A reader that has yet to get its status gets that of `error`.
static void stream_dismiss_reader(ResumableStream *stream, const ApiError *error) {
    if (!stream->reader) return;
    if (stream->events.size) {
        Buffer last = {0};
        OPENAI_CHAT.write_event(NULL, &(Event){EVENT_ERROR, .text = TEXT(""), .error = error},
                                &last);
        exchange_stream(stream->reader, &last, true);
    } else {
        reply_error(stream->reader, &OPENAI_CHAT, error);
    }
    stream->reader = NULL;
}

static ApiError cancellation(const char *reason) {
    ApiError error;
    api_error_set(&error, STATUS_BAD_REQUEST, "cancelled", "the stream was cancelled: %s", reason);
    return error;
}

static void stream_free(uv_handle_t *expiry) {
    free(expiry->data);
}

static void stream_end(ResumableStream *stream, ApiError error) {
    stream_dismiss_reader(stream, &error);
    if (stream->call) call_abandon(stream->call);
    LIST_REMOVE(stream, link);
    buffer_free(&stream->events);
    claim_set(&stream->memory, 0);
    uv_close((uv_handle_t *)&stream->expiry, stream_free);
}

static void stream_on_expiry(uv_timer_t *expiry) {
    ResumableStream *stream = expiry->data;
    stream_end(stream, stream->loss.status ? stream->loss : cancellation("it has expired"));
}

// It ends later, since whoever has taken its memory may be in the middle of anything.
static void stream_on_lost(void *context, const Quota *quota) {
    (void)quota;
    ResumableStream *stream = context;
    calls_refuse(stream->calls, LIMIT_MEMORY, 0, &stream->loss);
    uv_timer_start(&stream->expiry, stream_on_expiry, 0, 0);
}

// After its last event. Its caller's oldest may have to make room.
static void stream_keep(ResumableStream *stream) {
    uv_timer_start(&stream->expiry, stream_on_expiry, KEPT_MS, 0);
    size_t count = 0;
    ResumableStream *other, *oldest = NULL;
    LIST_FOREACH(other, &stream->calls->streams, link) {
        if (other->caller != stream->caller || other->call || other == stream) continue;
        oldest = other;
        count++;
    }
    if (count >= MAX_ENDED_STREAMS) stream_end(oldest, cancellation("there are too many"));
}

// ---- Events ----

// An ended stream without a reader is like the reply to a stalled client: even its own caller's
// requests may take its memory.
static void stream_mark_unread(ResumableStream *stream) {
    bool is_unread = !stream->call && !stream->reader;
    stream->memory.waiting_seconds = is_unread ? clock_seconds() - QUOTA_STALL_SECONDS : 0;
}

static void stream_on_leave(void *context) {
    ResumableStream *stream = context;
    stream->reader = NULL;
    stream_mark_unread(stream);
}

// It sends only whole events, so that an error can follow them.
static void stream_send(void *context) {
    ResumableStream *stream = context;
    Text rest = text_slice(buffer_text(&stream->events), stream->sent_bytes, stream->events.size);
    if (!stream->reader || exchange_unsent_bytes(stream->reader) >= SEND_BYTES ||
        (!rest.size && stream->call))
        return;
    size_t start = MIN(rest.size, SEND_BYTES);
    const char *end = memmem(rest.data + start, rest.size - start, "\n\n", 2);
    Buffer part = {0};
    buffer_append(&part, rest.data, end ? (size_t)(end - rest.data) + 2 : rest.size);
    stream->sent_bytes += part.size;
    bool is_last = !stream->call && stream->sent_bytes == stream->events.size;
    exchange_stream(stream->reader, &part, is_last);
    if (is_last) stream_on_leave(stream);
}

static void stream_take(void *context, Call *call, Status status) {
    ResumableStream *stream = context;
    if (call->is_complete) stream->call = NULL;
    if (status != STATUS_OK) {
        stream_end(stream, call->error);
    } else if (!call->streams) { // so there is nothing to resume
        if (stream->reader) exchange_reply(stream->reader, status, &call->output);
        stream->reader = NULL;
        stream_end(stream, cancellation("it is no stream"));
    } else if (stream->loss.status || call->output.failed ||
               !claim_ask(&stream->memory,
                          sizeof *stream + stream->events.size + call->output.size)) {
        stream_on_lost(stream, NULL);
    } else {
        buffer_append_text(&stream->events, buffer_text(&call->output));
        if (call->is_complete) stream_keep(stream);
        if (stream->events.failed) stream_on_lost(stream, NULL);
        stream_mark_unread(stream);
        stream_send(stream);
    }
}

static void stream_set_reader(ResumableStream *stream, Exchange *exchange, size_t sent_bytes) {
    stream->reader = exchange;
    stream->sent_bytes = sent_bytes;
    stream_mark_unread(stream);
    exchange_hold(exchange, stream_on_leave, stream_send, stream);
}

// ---- Routes ----

bool llama_streams_start(Calls *calls, Exchange *exchange, const Caller *caller) {
    const char *id = exchange_header(exchange, "X-Conversation-Id");
    if (!calls->slots->catalog->settings.resumable_streams || !id || !*id) return false;
    if (strlen(id) > MAX_ID_BYTES) {
        ApiError error;
        api_error_set(&error, STATUS_BAD_REQUEST, "invalid_value",
                      "X-Conversation-Id may have at most %d bytes", MAX_ID_BYTES);
        reply_error(exchange, &OPENAI_CHAT, &error);
        return true;
    }
    ResumableStream *older = streams_find(calls, caller, id), *stream = malloc(sizeof *stream);
    if (older) stream_end(older, cancellation("its conversation has a newer request"));
    Call *call = stream ? call_create(calls, caller, &OPENAI_CHAT, &GENERATION_CALL) : NULL;
    if (!call) {
        free(stream);
        reply_out_of_memory(exchange, &OPENAI_CHAT);
        return true;
    }
    *stream = (ResumableStream){
        calls, .caller = caller_id(caller), .call = call,
        .memory = {&calls->quotas[LIMIT_MEMORY], caller_id(caller), stream_on_lost, stream}};
    memcpy(stream->id, id, strlen(id) + 1);
    LIST_INSERT_HEAD(&calls->streams, stream, link);
    uv_timer_init(calls->jobs.watch.loop, &stream->expiry);
    stream->expiry.data = stream;
    stream_set_reader(stream, exchange, 0);
    call->sink = (Sink){stream_take, stream};
    call->body = exchange_take_body(exchange);
    call_begin(call);
    return true;
}

static bool check_read(const ResumableStream *stream, const char *from, size_t *sent_bytes,
                       ApiError *error) {
    if (!stream) {
        return api_error_set(error, STATUS_NOT_FOUND, "stream_not_found",
                             "no stream is kept for this conv_id; see --resumable-streams");
    }
    if (!stream->events.size)
        return api_error_set(error, STATUS_UNAVAILABLE, "model_loading", "it has yet to begin");
    char *end;
    *sent_bytes = strtoull(from, &end, 10);
    return (isdigit((uint8_t)*from) && !*end && *sent_bytes <= stream->events.size) ||
           api_error_set(error, STATUS_BAD_REQUEST, "invalid_value",
                         "'from' must be a count of bytes, from 0 to %zu", stream->events.size);
}

void llama_streams_read(Calls *calls, Exchange *exchange, const Caller *caller) {
    ResumableStream *stream = streams_find(calls, caller, exchange_query(exchange, "conv_id"));
    size_t sent_bytes = 0;
    ApiError error;
    if (!check_read(stream, exchange_query(exchange, "from") ?: "0", &sent_bytes, &error) ||
        !stream) {
        reply_error(exchange, &OPENAI_CHAT, &error);
        return;
    }
    error = cancellation("it has a newer reader");
    stream_dismiss_reader(stream, &error);
    stream_set_reader(stream, exchange, sent_bytes);
    stream_send(stream);
}

void llama_streams_cancel(Calls *calls, Exchange *exchange, const Caller *caller) {
    ResumableStream *stream = streams_find(calls, caller, exchange_query(exchange, "conv_id"));
    if (stream) stream_end(stream, cancellation("it was deleted"));
    exchange_reply(exchange, STATUS_NO_CONTENT, &(Buffer){0});
}

void llama_streams_stop(Calls *calls) {
    while (!LIST_EMPTY(&calls->streams))
        stream_end(LIST_FIRST(&calls->streams), cancellation("the server is stopping"));
}
