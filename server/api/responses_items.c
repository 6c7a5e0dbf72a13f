// Items as they are stored: their ids, and the one form in which the API lists them.
#include <stdio.h>

#include "base/common.h"
#include "server/api/responses.h"

enum { RESPONSE_DIGITS = 32, MAX_POSITION_DIGITS = 9 };
#define INPUT_MARK "in"

// ---- Ids ----

// An item's id is:  KIND _ its response's digits _ POSITION
// with INPUT_MARK before the position of an input. So it says where the item is stored.
void responses_name_item(char id[RESPONSES_ITEM_ID_BYTES], const char *kind, Text response_id,
                         bool is_output, size_t position) {
    text_take_until(&response_id, '_');
    snprintf(id, RESPONSES_ITEM_ID_BYTES, "%s_%.*s_%s%zu", kind, TEXT_ARGS(response_id),
             is_output ? "" : INPUT_MARK, position);
}

bool responses_locate_item(Text id, ItemPlace *place) {
    if (id.size >= RESPONSES_ITEM_ID_BYTES) return false;
    text_take_until(&id, '_');
    Text digits = text_take_until(&id, '_');
    *place = (ItemPlace){.is_output = !text_starts_with(id, TEXT(INPUT_MARK))};
    if (!place->is_output) id = text_slice(id, strlen(INPUT_MARK), id.size);
    if (digits.size != RESPONSE_DIGITS || !id.size || id.size > MAX_POSITION_DIGITS) return false;
    for (size_t i = 0; i < id.size; i++) {
        if (!isdigit((unsigned char)id.data[i])) return false;
        place->position = place->position * 10 + (size_t)(id.data[i] - '0');
    }
    snprintf(place->response_id, sizeof place->response_id, "%s%.*s", OPENAI_RESPONSES.id_prefix,
             TEXT_ARGS(digits));
    return true;
}

bool responses_is_reference(const Json *item) {
    const Json *type = json_get(item, "type");
    if (type) return text_is(json_text(type), "item_reference");
    return json_get(item, "id") && !json_get(item, "role") && !json_get(item, "content");
}

// ---- Printing ----

void responses_print_member(const Json *member, Buffer *out) {
    json_print(json_create_text(member->key), out);
    buffer_append_text(out, TEXT(":"));
    responses_print(member, out);
}

void responses_print(const Json *json, Buffer *out) {
    if (json->kind == JSON_STRING) {
        json_print(json_create_text(json->text), out);
    } else if (json->kind == JSON_NUMBER) {
        buffer_append_text(out, json->text);
    } else if (json->kind == JSON_NULL || json->kind == JSON_BOOL) {
        buffer_printf(out, "%s", !json->kind ? "null" : json->boolean ? "true" : "false");
    } else {
        bool is_array = json->kind == JSON_ARRAY;
        buffer_append(out, is_array ? "[" : "{", 1);
        for (size_t i = 0; i < json->count; i++) {
            if (i) buffer_append_text(out, TEXT(","));
            (is_array ? responses_print : responses_print_member)(&json->items[i], out);
        }
        buffer_append(out, is_array ? "]" : "}", 1);
    }
}

// ---- The stored form ----

// Each after a comma, but for those that are null or among the `left_out`.
static void print_other_members(const Json *object, const char *left_out, Buffer *out) {
    for (size_t i = 0; json_is(object, JSON_OBJECT) && i < object->count; i++) {
        const Json *member = &object->items[i];
        if (member->kind == JSON_NULL || text_is_listed(member->key, left_out, ' ')) continue;
        buffer_append_text(out, TEXT(","));
        responses_print_member(member, out);
    }
}

static void print_default(const Json *object, const char *key, const char *value, Buffer *out) {
    if (!json_get(object, key)) buffer_printf(out, ",\"%s\":%s", key, value);
}

static void print_part(const Json *part, bool is_output, Buffer *out) {
    Text type = json_text(json_get(part, "type"));
    bool is_text =
        part->kind == JSON_STRING || text_is_listed(type, "text input_text output_text", ' ');
    if (is_text) type = is_output ? TEXT("output_text") : TEXT("input_text");
    buffer_append_text(out, TEXT("{\"type\":"));
    json_print(json_create_text(type), out);
    print_other_members(part, "type", out);
    if (part->kind == JSON_STRING) {
        buffer_append_text(out, TEXT(",\"text\":"));
        responses_print(part, out);
    }
    if (is_text && is_output) {
        print_default(part, "annotations", "[]", out);
        print_default(part, "logprobs", "[]", out);
    }
    if (text_is(type, "input_image")) print_default(part, "detail", "\"auto\"", out);
    buffer_append_text(out, TEXT("}"));
}

static void print_content(const Json *message, Buffer *out) {
    bool is_output = api_has_role(message, "assistant");
    const Json *content = json_get(message, "content");
    buffer_append_text(out, TEXT(",\"content\":["));
    if (json_is(content, JSON_STRING)) print_part(content, is_output, out);
    for (size_t i = 0; json_is(content, JSON_ARRAY) && i < content->count; i++) {
        if (i) buffer_append_text(out, TEXT(","));
        print_part(&content->items[i], is_output, out);
    }
    buffer_append_text(out, TEXT("]"));
}

void responses_print_input(const Json *item, Buffer *out) {
    Text type = json_text(json_get(item, "type"));
    bool is_message = !type.size || text_is(type, "message");
    buffer_append_text(out, TEXT("{\"type\":"));
    json_print(json_create_text(is_message ? TEXT("message") : type), out);
    print_other_members(item, is_message ? "type id content" : "type id", out);
    if (is_message) print_content(item, out);
    if (text_is(type, "reasoning")) print_default(item, "summary", "[]", out);
    print_default(item, "status", "\"completed\"", out);
    buffer_append_text(out, TEXT("}"));
}
