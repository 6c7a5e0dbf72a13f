#include "server/commands/bench/reply.h"

#include <limits.h>

#include "base/common.h"

Text reply_error_message(const Json *body, Text otherwise) {
    const Json *places[] = {json_get(json_get(body, "error"), "message"), json_get(body, "error"),
                            json_get(body, "message")};
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        if (json_is(places[i], JSON_STRING)) return places[i]->text;
    }
    return otherwise;
}

static bool reply_read_count(const Json *json, int limit, int *count) {
    int64_t value;
    if (!json_integer(json, &value) || value < 0 || value > limit) return false;
    *count = (int)value;
    return true;
}

static void reply_read_chunk(Reply *reply, const Json *chunk, double now_seconds) {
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
}

static bool reply_read_line(Reply *reply, double now_seconds, Error *error) {
    Text line = text_without_byte_order_mark(buffer_text(&reply->line));
    if (!text_starts_with(line, TEXT("data:"))) return true;
    size_t start = strlen("data:");
    Text data = text_slice(line, start + strspn(line.data + start, " \r"), line.size);
    if (!data.size || text_starts_with(data, TEXT("[DONE]"))) return true;

    Arena arena = {0};
    const Json *chunk = json_parse(&arena, data, error);
    bool ok = chunk && !json_get(chunk, "error");
    if (ok) {
        reply_read_chunk(reply, chunk, now_seconds);
    } else if (chunk) {
        Text message = reply_error_message(chunk, data);
        error_set(error, ERROR_SYSTEM, "the server gave up: %.*s", TEXT_ARGS(message));
    } else {
        error_prefix(error, "the server sent a bad event");
    }
    arena_free(&arena);
    return ok;
}

bool reply_feed(Reply *reply, Text bytes, double now_seconds, Error *error) {
    while (bytes.size) {
        const char *end = memchr(bytes.data, '\n', bytes.size);
        size_t size = end ? (size_t)(end - bytes.data) : bytes.size;
        buffer_append(&reply->line, bytes.data, size);
        if (reply->line.failed) return error_memory(error);
        if (!end) break;
        if (!reply_read_line(reply, now_seconds, error)) return false;
        buffer_truncate(&reply->line, 0);
        bytes = text_slice(bytes, size + 1, bytes.size);
    }
    return true;
}

bool reply_end(const Reply *reply, Error *error) {
    if (!reply->query->first_token_seconds) {
        return error_set(error, ERROR_SYSTEM, "the answer is not a stream of completion events");
    }
    return reply->finished ||
           error_set(error, ERROR_SYSTEM, "the stream ended before its answer was finished");
}

void reply_free(Reply *reply) {
    buffer_free(&reply->line);
}
