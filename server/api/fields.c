#include "server/api/fields.h"

#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/common.h"

static void fields_append_path(const Fields *fields, Buffer *path) {
    if (!fields->parent) return;
    fields_append_path(fields->parent, path);
    buffer_printf(path, "%s%s", path->size ? "." : "", fields->key);
    if (fields->is_item) buffer_printf(path, "[%zu]", fields->index);
}

const char *fields_path(const Fields *fields, Arena *arena) {
    Buffer path = {0};
    fields_append_path(fields, &path);
    const char *copy = path.failed ? NULL : arena_copy(arena, buffer_text(&path));
    buffer_free(&path);
    return copy;
}

bool fields_refuse(const Fields *fields, const char *key, const char *code, const char *format,
                   ...) {
    if (!fields_ok(fields)) return false;
    char complaint[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(complaint, sizeof complaint, format, arguments);
    va_end(arguments);

    ApiError *error = fields->error;
    Buffer path = {0};
    fields_append_path(key ? &(Fields){.parent = fields, .key = key} : fields, &path);
    api_error_set(error, STATUS_BAD_REQUEST, code, "'%s' %s", buffer_text(&path).data, complaint);
    snprintf(error->param, sizeof error->param, "%s", buffer_text(&path).data);
    buffer_free(&path);
    return false;
}

static const Json *fields_check(const Fields *fields, const char *key, const Json *value,
                                JsonKind kind) {
    if (!value || value->kind == kind) return value;
    fields_refuse(fields, key, "invalid_type", "must be %s, not %s", json_kind_name(kind),
                  json_kind_name(value->kind));
    return NULL;
}

const Json *fields_get(const Fields *fields, const char *key, JsonKind kind) {
    return fields_check(fields, key, json_get(fields->object, key), kind);
}

const Json *fields_require(const Fields *fields, const char *key, JsonKind kind) {
    const Json *value = fields_get(fields, key, kind);
    if (!value) fields_refuse(fields, key, "missing_required_parameter", "is required");
    return value;
}

Fields fields_object(const Fields *fields, const char *key) {
    return (Fields){fields_get(fields, key, JSON_OBJECT), fields->error, fields, .key = key};
}

Fields fields_item(const Fields *fields, const Json *array, size_t index) {
    Fields item = {NULL, fields->error, fields, array->key.data, .is_item = true, .index = index};
    item.object = fields_check(&item, NULL, &array->items[index], JSON_OBJECT);
    return item;
}

bool fields_bool(const Fields *fields, const char *key, bool fallback) {
    const Json *value = fields_get(fields, key, JSON_BOOL);
    return value ? value->boolean : fallback;
}

double fields_number(const Fields *fields, const char *key, double minimum, double maximum,
                     double fallback) {
    const Json *value = fields_get(fields, key, JSON_NUMBER);
    if (!value) return fallback;
    if (value->number >= minimum && value->number <= maximum) return value->number;
    if (isinf(maximum)) {
        fields_refuse(fields, key, "invalid_value", "must be at least %g", minimum);
    } else {
        fields_refuse(fields, key, "invalid_value", "must be from %g to %g", minimum, maximum);
    }
    return fallback;
}

static int fields_whole(const Fields *fields, const char *key, double number) {
    if (number != trunc(number))
        fields_refuse(fields, key, "invalid_type", "must be a whole number");
    return (int)fmin(number, INT_MAX);
}

int fields_integer(const Fields *fields, const char *key, int minimum, int maximum, int fallback) {
    return fields_whole(fields, key, fields_number(fields, key, minimum, maximum, fallback));
}

int fields_limit(const Fields *fields, const char *key, int minimum, int fallback) {
    return fields_whole(fields, key, fields_number(fields, key, minimum, INFINITY, fallback));
}

static bool asks_for_nothing(const Unsupported *field, const Json *value) {
    if (value->kind == JSON_NUMBER)
        return value->number == field->neutral_number ||
               (field->or_less && value->number < field->neutral_number);
    if (value->kind == JSON_BOOL) return value->boolean == field->neutral_bool;
    if (!value->count && !value->text.size) return true;
    // The word may stand alone, or as in {"type": "text"} and ["text"].
    if (value->kind == JSON_OBJECT) {
        value = json_get(value, "type");
    } else if (value->count == 1) {
        value = value->items;
    }
    for (size_t i = 0; i < COUNT_OF(field->neutral_words) && field->neutral_words[i]; i++) {
        if (text_is(json_text(value), field->neutral_words[i])) return true;
    }
    return false;
}

bool fields_holds_id(const Json *array) {
    for (size_t i = 0; i < array->count; i++) {
        if (array->items[i].kind == JSON_NUMBER) return true;
    }
    return false;
}

void fields_refuse_unsupported(const Fields *fields, const Unsupported *table, size_t count) {
    for (const Unsupported *field = table; field < table + count; field++) {
        const Json *value = json_get(fields->object, field->name);
        if (value && !asks_for_nothing(field, value)) {
            fields_refuse(fields, field->name, "unsupported_parameter",
                          "is not supported with this value; leave it out");
        }
    }
}

int fields_keyword(const Fields *fields, const char *key, const char *const *words, size_t count) {
    const Json *given = fields_get(fields, key, JSON_STRING);
    if (!given) return 0;
    for (size_t i = 0; i < count; i++) {
        if (text_is(given->text, words[i])) return (int)i;
    }
    Buffer list = {0};
    for (size_t i = 0; i < count; i++)
        buffer_printf(&list, "%s%s", !i ? "" : i + 1 < count ? ", " : " or ", words[i]);
    fields_refuse(fields, key, "invalid_value", "must be %s", buffer_text(&list).data);
    buffer_free(&list);
    return 0;
}
