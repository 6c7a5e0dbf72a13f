#include "engine/text/chat_format.h"

#include "base/log.h"

static const char *source_of_calls(const ChatTemplate *chat) {
    if (chat_template_calls(chat) == turn_generic_calls()) return "generic";
    bool has_headers = turn_has_headers(&chat_template_traits(chat)->format.thinking);
    return has_headers || chat_template_has_prelude(chat) ? "built in" : "derived";
}

static const char *source_of_thinking(const ThinkingMarkers *markers) {
    return markers->is_built_in ? "built in" : "derived";
}

static cJSON *add_markers(cJSON *parent, const char *key, Text open, Text close) {
    if (!open.size) {
        cJSON_AddNullToObject(parent, key);
        return NULL;
    }
    cJSON *markers = cJSON_AddObjectToObject(parent, key);
    json_add_text(markers, "open", open);
    json_add_text(markers, "close", close.size ? close : TEXT(""));
    return markers;
}

cJSON *chat_format_describe(const ChatTemplate *chat) {
    const TurnFormat *format = &chat_template_traits(chat)->format;
    Buffer example = {0};
    turn_append_example_call(&example, chat_template_calls(chat));
    cJSON *description = example.failed ? NULL : cJSON_CreateObject();
    cJSON *calls = cJSON_AddObjectToObject(description, "tool_calls");
    cJSON_AddStringToObject(calls, "source", source_of_calls(chat));
    cJSON_AddStringToObject(calls, "arguments", turn_syntax_name(chat_template_calls(chat)));
    json_add_text(calls, "example", buffer_text(&example));
    buffer_free(&example);
    const ThinkingMarkers *markers = &format->thinking;
    cJSON *thinking = add_markers(description, "thinking", markers->open, markers->close);
    if (thinking) cJSON_AddStringToObject(thinking, "source", source_of_thinking(markers));
    add_markers(description, "content", format->content_open, format->content_close);
    return description;
}

void chat_format_log(const ChatTemplate *chat, const char *name) {
    const ThinkingMarkers *markers = &chat_template_traits(chat)->format.thinking;
    Buffer example = {0}, line = {0};
    turn_append_example_call(&example, chat_template_calls(chat));
    buffer_printf(&line, "calls tools as ");
    for (size_t i = 0; i < example.size; i++) {
        bool breaks = example.data[i] == '\n';
        buffer_append_text(&line, breaks ? TEXT("\\n") : (Text){&example.data[i], 1});
    }
    buffer_printf(&line, " (%s), and ", source_of_calls(chat));
    if (markers->open.size) {
        buffer_printf(&line, "thinks between %.*s and %.*s (%s)", TEXT_ARGS(markers->open),
                      TEXT_ARGS(markers->close), source_of_thinking(markers));
    } else {
        buffer_printf(&line, "has no thinking markers");
    }
    if (!example.failed && !line.failed) log_info("%s %s", name, line.data);
    buffer_free(&example);
    buffer_free(&line);
}
