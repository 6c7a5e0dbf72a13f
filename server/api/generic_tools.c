#include "server/api/generic_tools.h"

void generic_append_tools(Buffer *system, const Json *tools, const CallFormat *format) {
    if (!system->size) buffer_append_text(system, TEXT("You are a helpful assistant. "));
    buffer_append_text(system, TEXT("These tools are at your disposal:\n<tools>\n"));
    for (size_t i = 0; i < tools->count; i++) {
        turn_append_json(system, json_get(&tools->items[i], "function"));
        buffer_append_text(system, TEXT("\n"));
    }
    buffer_append_text(system,
                       TEXT("</tools>\n\nWhen the user asks for something that a tool does, "
                            "reply with a block like this for each call:\n"));
    turn_append_example_call(system, format);
    buffer_append_text(system, TEXT("\n\nFor anything else, reply in plain words."));
}

void generic_append_result(Buffer *out, Text result) {
    static const Text closer = TEXT("</tool_response");
    buffer_append_text(out, TEXT("<tool_response>\n"));
    // The slash is escaped as JSON allows, so a result that is JSON keeps its meaning.
    for (const char *at; (at = memmem(result.data, result.size, closer.data, closer.size));) {
        size_t slash = (size_t)(at + 1 - result.data);
        buffer_append(out, result.data, slash);
        buffer_append_text(out, TEXT("\\"));
        result = text_slice(result, slash, result.size);
    }
    buffer_append_text(out, result);
    buffer_append_text(out, TEXT("\n</tool_response>"));
}

Text generic_request_for_answer(void) {
    return TEXT(
        "Unless my request has more steps, now answer it in plain words, using this result.");
}
