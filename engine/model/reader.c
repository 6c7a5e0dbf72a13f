#include "engine/model/reader.h"

#include <math.h>
#include <stdio.h>

const Json *reader_get(const Reader *reader, const char *key) {
    const Json *json = NULL;
    for (Text rest = text_of(key ?: ""); !json && rest.size;) {
        Text name = text_take_until(&rest, '|');
        char full_key[128];
        snprintf(full_key, sizeof full_key, "%s%s%.*s", reader->prefix ?: "",
                 reader->prefix ? "." : "", TEXT_ARGS(name));
        json = json_get(reader->object, full_key);
    }
    return json;
}

// For messages: the one of the key's names that the file uses, or else the first.
static Text reader_name(const Reader *reader, const char *key) {
    const Json *json = reader_get(reader, key);
    Text name = json ? json->key : text_of(key ?: "head size");
    if (json && reader->prefix) name = text_slice(name, strlen(reader->prefix) + 1, name.size);
    return text_take_until(&name, '|');
}

double reader_positive(const Reader *reader, const char *key, double fallback) {
    const Json *json = reader_get(reader, key);
    if (reader->prefix && json_is(json, JSON_ARRAY) && json->count > (size_t)reader->layer)
        json = &json->items[reader->layer];
    if (!json && fallback != READER_REQUIRED) return fallback;
    if (json_is(json, JSON_NUMBER) && json->number > 0 && json->number < 1e30) return json->number;
    if (reader_ok(reader)) {
        Text name = reader_name(reader, key);
        error_set(reader->error, ERROR_INVALID, "the model's %.*s is %s", TEXT_ARGS(name),
                  json ? "not a positive number" : "missing");
    }
    return 1;
}

double reader_unless_zero(const Reader *reader, const char *key, double fallback) {
    const Json *json = reader_get(reader, key);
    return json_is(json, JSON_NUMBER) && !json->number ? fallback
                                                       : reader_positive(reader, key, fallback);
}

int reader_size(const Reader *reader, const char *key, int fallback, int limit) {
    double size = reader_positive(reader, key, fallback);
    if (size == floor(size) && size >= 1 && size <= limit) return (int)size;
    if (reader_ok(reader)) {
        Text name = reader_name(reader, key);
        error_set(reader->error, ERROR_UNSUPPORTED,
                  "the model's %.*s is %.15g, not a whole number from 1 to %d", TEXT_ARGS(name),
                  size, limit);
    }
    return 1;
}

int reader_count(const Reader *reader, const char *key, int fallback, int limit) {
    const Json *json = reader_get(reader, key);
    if (!json) return fallback;
    return json_is(json, JSON_NUMBER) && !json->number ? 0
                                                       : reader_size(reader, key, fallback, limit);
}

void reader_refuse(const Reader *reader, const char *what, Text value) {
    if (!reader_ok(reader)) return;
    error_set(reader->error, ERROR_UNSUPPORTED, "the model's %s \"%.*s\" is not supported", what,
              TEXT_ARGS(value));
}

Reader reader_enter(const Reader *reader, const char *key) {
    Reader inner = {reader_get(reader, key), NULL, reader->error};
    if (inner.object && !json_is(inner.object, JSON_OBJECT) && reader_ok(reader))
        error_set(reader->error, ERROR_INVALID, "the model's %s is not an object", key);
    return inner;
}
