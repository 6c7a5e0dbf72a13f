#include "server/api/parts.h"

#include "base/common.h"

static bool has_word(const Json *object, const char *key, const char *word) {
    return text_is(json_text(json_get(object, key)), word);
}

// Anthropic's results come in a message of the user's. That may hold no words of the user, but only
// the reminders that Claude Code adds.
static bool is_from_user(const Json *message) {
    const Json *content = json_get(message, "content");
    if (!has_word(message, "role", "user")) return false;
    for (size_t i = 0; json_is(content, JSON_ARRAY) && i < content->count; i++) {
        const Json *part = &content->items[i];
        if (!has_word(part, "type", "tool_result") &&
            !text_starts_with(json_text(json_get(part, "text")), TEXT("<system-reminder>")))
            return true;
    }
    return !json_is(content, JSON_ARRAY);
}

// In Responses a call is an item without a role.
static bool is_from_assistant(const Json *message) {
    return has_word(message, "role", "assistant") ||
           text_ends_with(json_text(json_get(message, "type")), TEXT("_call"));
}

size_t parts_history_count(const Json *messages) {
    size_t count = messages->count;
    while (count && !is_from_user(&messages->items[count - 1])) count--;
    while (count && !is_from_assistant(&messages->items[count - 1])) count--;
    return count;
}

#define STAND_INS(noun)                                                                            \
    "[" noun "]", "[" noun " left out: the tool returned one, but this model reads only text]"

static Text stand_in_for(Text type, PartPlace place) {
    static const struct {
        const char *word, *placeholder, *note;
    } media[] = {{"image", STAND_INS("image")},   {"audio", STAND_INS("audio")},
                 {"video", STAND_INS("video")},   {"file", STAND_INS("file")},
                 {"document", STAND_INS("file")}, {"", STAND_INS("attachment")}};
    size_t i = 0;
    while (!strstr(type.data, media[i].word)) i++;
    return text_of(place == PART_IS_RESULT ? media[i].note : media[i].placeholder);
}

Text parts_add_picture(const Fields *field, Text address, bool is_low_detail,
                       PictureList *pictures) {
    if (pictures->count == QUERY_MAX_PICTURES)
        fields_refuse(field, NULL, "invalid_value", "is one picture more than the limit of %d",
                      QUERY_MAX_PICTURES);
    if (!fields_ok(field)) return TEXT("");
    const char *path = fields_path(field, pictures->arena);
    Text marker =
        path ? picture_list_add(pictures, (ListedPicture){address, is_low_detail, path}) : TEXT("");
    if (!marker.size) api_error_memory(field->error);
    return marker;
}

// Chat has an object with `url` and `detail`, and Responses has both in the part. Anthropic's part
// has a `source`. Clients mix these up, so each is taken everywhere.
static const Json *find_address(const Json *part) {
    const Json *holder = json_get(part, "image_url") ?: json_get(part, "source");
    return json_is(holder, JSON_STRING) ? holder : json_get(holder, "url") ?: json_get(holder, "data");
}

static Text read_picture(const Fields *part, PictureList *pictures) {
    static const char *const details[] = {"auto", "low", "high", "original"};
    enum { LOW = 1 };
    const Json *address = find_address(part->object);
    if (!json_is(address, JSON_STRING))
        fields_refuse(part, NULL, "invalid_value",
                      "has neither a picture's URL nor its bytes; this server stores no files");
    Fields holder = json_get(json_get(part->object, "image_url"), "detail")
                        ? fields_object(part, "image_url")
                        : *part;
    bool is_low = fields_keyword(&holder, "detail", details, COUNT_OF(details)) == LOW;
    return parts_add_picture(part, json_text(address), is_low, pictures);
}

Text parts_read_text(const Fields *part, PartPlace place, PictureList *pictures) {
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
    if (text_is_listed(type, "image_url|input_image|image", '|')) {
        pictures->spelled_bytes += json_text(find_address(part->object)).size;
        if (pictures->arena) return read_picture(part, pictures);
    }
    if (place == PART_IS_NEW) {
        fields_refuse(part, "type", "unsupported_value",
                      "is '%.*s', but this model reads only text%s", TEXT_ARGS(type),
                      pictures->arena ? " and pictures" : "");
    }
    Text text = json_text(json_get(part->object, "text"));
    return text.size ? text : stand_in_for(type, place);
}
