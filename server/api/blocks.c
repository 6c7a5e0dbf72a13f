#include "server/api/blocks.h"

static size_t count_before_calls(const Choice *choice) {
    return (size_t)(choice->reasoning.size > 0) + (choice->content.size > 0);
}

size_t blocks_count(const Reply *reply) {
    return count_before_calls(reply->choices) + BUFFER_COUNT(&reply->choices->calls, ToolCall);
}

Block blocks_get(const Reply *reply, size_t index) {
    const Choice *choice = reply->choices;
    size_t first_call = count_before_calls(choice);
    if (index >= first_call) {
        const ToolCall *call = &BUFFER_ITEMS(&choice->calls, ToolCall)[index - first_call];
        return (Block){BLOCK_CALL, index, buffer_text(&call->arguments), call};
    }
    if (index == 0 && choice->reasoning.size)
        return (Block){BLOCK_REASONING, index, buffer_text(&choice->reasoning), NULL};
    return (Block){BLOCK_TEXT, index, buffer_text(&choice->content), NULL};
}

void blocks_write(const BlockWriter *writer, const Reply *reply, const Event *event,
                  size_t *opened_count, Buffer *out) {
    // The choice already holds this event, so the event is about its last block.
    size_t count = blocks_count(reply);
    bool is_new = count > *opened_count;
    if (*opened_count && (is_new || event->kind == EVENT_FINISH)) {
        Block previous = blocks_get(reply, *opened_count - 1);
        writer->close(reply, &previous, out);
    }
    *opened_count = count;
    if (!count) return;
    Block block = blocks_get(reply, count - 1);
    if (is_new) writer->open(reply, &block, out);
    if (event->text.size) writer->add(reply, &block, event->text, out);
}

cJSON *blocks_create_typed(const char *type) {
    cJSON *object = cJSON_CreateObject();
    cJSON_AddStringToObject(object, "type", type);
    return object;
}

void blocks_write_sse(cJSON *event, Buffer *out) {
    api_write_sse(cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(event, "type")), event,
                  out);
}
