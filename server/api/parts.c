#include "server/api/parts.h"

#include "base/common.h"

size_t parts_history_count(const Json *messages) {
    size_t count = messages->count;
    while (count--) {
        Text role = json_text(json_get(&messages->items[count], "role"));
        if (!text_is(role, "assistant") && !text_is(role, "system") && !text_is(role, "developer"))
            return count;
    }
    return 0;
}

static Text placeholder_for(Text type) {
    static const struct {
        const char *word, *placeholder;
    } media[] = {{"image", "[image]"},
                 {"audio", "[audio]"},
                 {"video", "[video]"},
                 {"file", "[file]"},
                 {"document", "[file]"}};
    for (size_t i = 0; i < COUNT_OF(media); i++) {
        if (strstr(type.data, media[i].word)) return text_of(media[i].placeholder);
    }
    return TEXT("[attachment]");
}

Text parts_read_text(const Fields *part, bool is_new) {
    static const struct {
        const char *type, *key;
    } texts[] = {{"text", "text"},
                 {"input_text", "text"},
                 {"output_text", "text"},
                 {"refusal", "refusal"},
                 {"tool_reference", "tool_name"}};
    Text type = json_text(fields_require(part, "type", JSON_STRING));
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        if (text_is(type, texts[i].type))
            return json_text(fields_require(part, texts[i].key, JSON_STRING));
    }
    if (is_new) {
        fields_refuse(part, "type", "unsupported_value",
                      "is '%.*s', but this model reads only text", TEXT_ARGS(type));
    }
    Text text = json_text(json_get(part->object, "text"));
    return text.size ? text : placeholder_for(type);
}
