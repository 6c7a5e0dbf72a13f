#include "engine/model/config/reader.h"

#include <math.h>

Text reader_bare_key(const Reader *reader, const Json *member) {
    Text key = member->key;
    return !reader->prefix || text_is(text_take_until(&key, '.'), reader->prefix) ? key : TEXT("");
}

// The member for a key, even if it is null.
static const Json *find_member(const Reader *reader, const char *key) {
    const Json *found = NULL;
    if (!json_is(reader->object, JSON_OBJECT)) return NULL;
    for (Text rest = text_of(convention_key(reader->convention, key)); rest.size;) {
        Text spelling = text_take_until(&rest, '|');
        bool is_settled = found && found->kind != JSON_NULL;
        for (size_t i = 0; i < reader->object->count; i++) {
            if (!text_equal(reader_bare_key(reader, &reader->object->items[i]), spelling)) continue;
            if (reader->was_read) reader->was_read[i] = true;
            if (!is_settled) found = &reader->object->items[i];
        }
    }
    return found;
}

const Json *reader_get(const Reader *reader, const char *key) {
    const Json *member = find_member(reader, key);
    return json_is(member, JSON_NULL) ? NULL : member;
}

Reader reader_enter(const Reader *reader, const char *key) {
    Reader inner = {reader_get(reader, key), reader->error};
    if (inner.object && !json_is(inner.object, JSON_OBJECT))
        READER_FAIL(reader, ERROR_INVALID, "the model's %s is not an object", key);
    return inner;
}

Text reader_name(const Reader *reader, const char *key) {
    const Json *json = reader_get(reader, key);
    Text spellings = text_of(convention_key(reader->convention, key));
    return json ? reader_bare_key(reader, json) : text_take_until(&spellings, '|');
}

void reader_refuse(const Reader *reader, const char *what, Text value) {
    READER_FAIL(reader, ERROR_UNSUPPORTED, "the model's %s \"%.*s\" is not supported", what,
                TEXT_ARGS(value));
}

bool reader_flag(const Reader *reader, const char *key, bool fallback) {
    const Json *json = reader_get(reader, key);
    const Default *usual = convention_default(reader->convention, key, reader->is_part);
    return json ? json_true(json) : usual ? usual->value != 0 : fallback;
}

// The key's value for the reader's layer. If there is none, `fallback` may become the default. A
// null takes no default: it stands for no window, say, or for as many KV heads as there are heads.
static const Json *find_number(const Reader *reader, const char *key, double *fallback) {
    const Json *json = find_member(reader, key);
    const Default *usual = convention_default(reader->convention, key, reader->is_part);
    if (!json && usual) *fallback = usual->value;
    if (json_is(json, JSON_NULL)) return NULL;
    size_t index = reader->layer_number ? (size_t)reader->layer_number - 1 : 0;
    if (!json_is(json, JSON_ARRAY) || index >= json->count) return json;
    for (size_t i = 1; !reader->layer_number && i < json->count; i++) {
        if (json->items[i].number != json->items[0].number)
            reader_refuse(reader, "setting", reader_bare_key(reader, json));
    }
    return &json->items[index];
}

double reader_positive(const Reader *reader, const char *key, double fallback) {
    const Json *json = find_number(reader, key, &fallback);
    if (!json && fallback != READER_REQUIRED) return fallback;
    if (json_is(json, JSON_NUMBER) && json->number > 0 && json->number < 1e30) return json->number;
    Text name = reader_name(reader, key);
    READER_FAIL(reader, ERROR_INVALID, "the model's %.*s is %s", TEXT_ARGS(name),
                json ? "not a positive number" : "missing");
    return 1;
}

double reader_unless_zero(const Reader *reader, const char *key, double fallback) {
    const Json *json = find_number(reader, key, &fallback);
    return json_is(json, JSON_NUMBER) && !json->number ? fallback
                                                       : reader_positive(reader, key, fallback);
}

int reader_size(const Reader *reader, const char *key, int fallback, int limit) {
    double size = reader_positive(reader, key, fallback);
    if (size == floor(size) && size >= 1 && size <= limit) return (int)size;
    Text name = reader_name(reader, key);
    READER_FAIL(reader, ERROR_UNSUPPORTED,
                "the model's %.*s is %.15g, not a whole number from 1 to %d", TEXT_ARGS(name), size,
                limit);
    return 1;
}

int reader_count(const Reader *reader, const char *key, int fallback, int limit) {
    double usual = fallback;
    const Json *json = find_number(reader, key, &usual);
    bool is_zero = json ? json_is(json, JSON_NUMBER) && !json->number : !usual;
    return is_zero ? 0 : reader_size(reader, key, fallback, limit);
}
