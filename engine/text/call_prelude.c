#include "engine/text/call_prelude.h"

static const char LFM2_PRELUDE[] =
    "{% set prelude = namespace(messages=[]) %}"
    "{% for message in messages %}"
    "{% if message.tool_calls %}"
    "{% set content %}"
    "{{ message.content or '' }}<|tool_call_start|>["
    "{% for call in message.tool_calls %}"
    "{{ call.function.name }}("
    "{% for key, value in call.function.arguments.items() %}"
    "{{ key }}={{ value | tojson if value is string else value }}{{ ', ' if not loop.last }}"
    "{% endfor %}"
    "){{ ', ' if not loop.last }}"
    "{% endfor %}"
    "]<|tool_call_end|>"
    "{% endset %}"
    "{% set message = {'role': message.role, 'content': content} %}"
    "{% endif %}"
    "{% set _ = prelude.messages.append(message) %}"
    "{% endfor %}"
    "{% set messages = prelude.messages %}";

static bool mentions(Text source, const char *words) {
    return memmem(source.data, source.size, words, strlen(words)) != NULL;
}

Text call_prelude_for(Text source) {
    bool is_lfm2 = mentions(source, "\"List of tools: ") && mentions(source, "<|im_start|>") &&
                   !mentions(source, "tool_calls");
    return text_of(is_lfm2 ? LFM2_PRELUDE : "");
}
