#include "server/commands/bench/reply.h"

#include <limits.h>

#include "base/common.h"

static bool reply_read_count(const Json *json, int limit, int *count) {
    int64_t value;
    if (!json_integer(json, &value) || value < 0 || value > limit) return false;
    *count = (int)value;
    return true;
}

static bool reply_on_chunk(void *context, const Json *chunk, Error *error) {
    (void)error;
    Reply *reply = context;
    double now_seconds = clock_seconds();
    Query *query = reply->query;
    const Json *choices = json_get(chunk, "choices");
    if (json_is(choices, JSON_ARRAY) && choices->count && !reply->finished) {
        if (!query->first_token_seconds) query->first_token_seconds = now_seconds;
        query->last_token_seconds = now_seconds;
        reply->finished = json_text(json_get(choices->items, "finish_reason")).size > 0;
        // Until the server says otherwise, each piece of text is taken for one token.
        bool has_text = json_text(json_get(choices->items, "text")).size > 0;
        if (has_text && !reply->counted) query->generated_count++;
    }
    const Json *usage = json_get(chunk, "usage");
    const Json *cached = json_get(json_get(usage, "prompt_tokens_details"), "cached_tokens");
    reply_read_count(cached, query->prompt_size, &query->cached_count);
    if (reply_read_count(json_get(usage, "completion_tokens"), INT_MAX, &query->generated_count)) {
        reply->counted = true;
    }
    return true;
}

void reply_start(Reply *reply, Query *query) {
    *reply = (Reply){query, {reply_on_chunk, reply}};
}

bool reply_end(const Reply *reply, Error *error) {
    if (!reply->query->first_token_seconds) {
        return error_set(error, ERROR_SYSTEM, "the answer is not a stream of completion events");
    }
    return reply->finished ||
           error_set(error, ERROR_SYSTEM, "the stream ended before its answer was finished");
}

void reply_free(Reply *reply) {
    events_free(&reply->events);
}
