#include "server/commands/client/events.h"

#include "base/common.h"

enum { MAX_LINE_BYTES = 16 << 20 };

Text events_error_message(const Json *body, Text otherwise) {
    const Json *places[] = {json_get(json_get(body, "error"), "message"), json_get(body, "error"),
                            json_get(body, "message")};
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        if (json_is(places[i], JSON_STRING)) return places[i]->text;
    }
    return otherwise;
}

// Empty for a line that carries no event, such as a comment.
static Text events_line_data(const Events *events) {
    Text line = text_without_byte_order_mark(buffer_text(&events->line));
    if (events->is_json_lines) return text_trim(line);
    if (!text_starts_with(line, TEXT("data:"))) return TEXT("");
    Text data = text_trim(text_slice(line, strlen("data:"), line.size));
    return text_starts_with(data, TEXT("[DONE]")) ? TEXT("") : data;
}

static bool events_read_line(Events *events, Error *error) {
    Text data = events_line_data(events);
    if (!data.size) return true;
    Arena arena = {0};
    const Json *event = json_parse(&arena, data, error);
    bool ok = false;
    if (!event) {
        error_prefix(error, "the server sent a bad event");
    } else if (json_get(event, "error")) {
        Text message = events_error_message(event, data);
        error_set(error, ERROR_SYSTEM, "the server gave up: %.*s", (int)message.size, message.data);
    } else {
        ok = events->on_event(events->context, event, error);
    }
    arena_free(&arena);
    return ok;
}

bool events_feed(Events *events, Text bytes, Error *error) {
    while (bytes.size) {
        size_t size = bytes.size;
        Text part = text_take_until(&bytes, '\n');
        if (events->line.size + part.size > MAX_LINE_BYTES)
            return error_set(error, ERROR_SYSTEM, "an event is far longer than any should be");
        buffer_append_text(&events->line, part);
        if (events->line.failed) return error_memory(error);
        if (part.size == size) break;
        if (!events_read_line(events, error)) return false;
        buffer_truncate(&events->line, 0);
    }
    return true;
}

void events_free(Events *events) {
    buffer_free(&events->line);
}
