#include "server/api/form.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

// Their values stay strings, even if one is "1984" or "true".
static const char TEXT_FIELDS[] = "model|prompt|keywords|cache_salt";

static bool refuse(ApiError *error, const char *complaint) {
    return api_error_set(error, STATUS_BAD_REQUEST, "invalid_form", "the form %s", complaint);
}

// Takes what comes before the first `mark` off `*rest`, and the mark too. False without one.
static bool take_before(Text *rest, Text mark, Text *taken) {
    const char *at = memmem(rest->data, rest->size, mark.data, mark.size);
    if (!at) return false;
    *taken = (Text){rest->data, (size_t)(at - rest->data)};
    *rest = text_slice(*rest, taken->size + mark.size, rest->size);
    return true;
}

// ---- Headers ----

// Of a header's value such as `form-data; filename="a;b.wav"; name=file`. Empty if it has none.
static Text find_parameter(Text header, Text name) {
    text_take_until(&header, ';');
    while (header.size) {
        Text key = text_trim(text_take_until(&header, '=')), value = TEXT("");
        header = text_trim(header);
        bool is_quoted = text_starts_with(header, TEXT("\""));
        if (is_quoted) {
            size_t end = 1;
            while (end < header.size && header.data[end] != '"')
                end += header.data[end] == '\\' && end + 1 < header.size ? 2 : 1;
            value = text_slice(header, 1, end);
            header = text_slice(header, end, header.size);
        }
        Text plain = text_trim(text_take_until(&header, ';'));
        if (text_equal_in_any_case(key, name)) return is_quoted ? value : plain;
    }
    return TEXT("");
}

bool form_read_boundary(const char *content_type, FormBoundary *boundary, ApiError *error) {
    Text header = text_of(content_type ?: ""), own = find_parameter(header, TEXT("boundary"));
    if (!text_equal_in_any_case(text_trim(text_take_until(&header, ';')),
                                TEXT("multipart/form-data")))
        return api_error_set(error, STATUS_BAD_REQUEST, "invalid_form",
                             "the body must be multipart/form-data, with the recording as 'file'");
    if (!own.size || own.size > FORM_MAX_BOUNDARY_BYTES)
        return api_error_set(error, STATUS_BAD_REQUEST, "invalid_form",
                             "the Content-Type needs a boundary of 1 to %d bytes",
                             FORM_MAX_BOUNDARY_BYTES);
    snprintf(boundary->mark, sizeof boundary->mark, "\r\n--%.*s", (int)own.size, own.data);
    return true;
}

static Text find_name(Text head) {
    while (head.size) {
        Text line = text_take_until(&head, '\n');
        if (text_equal_in_any_case(text_take_until(&line, ':'), TEXT("Content-Disposition")))
            return find_parameter(line, TEXT("name"));
    }
    return TEXT("");
}

// ---- Fields ----

// Python's clients write "True". A whole number keeps its spelling, since a seed has 64 bits.
static cJSON *create_value(Text name, Text value) {
    char word[32], *end;
    Text bare = text_trim(value);
    if (text_is_listed(name, TEXT_FIELDS, '|') || !bare.size || bare.size >= sizeof word)
        return json_create_text(value);
    if (text_equal_in_any_case(bare, TEXT("true"))) return cJSON_CreateTrue();
    if (text_equal_in_any_case(bare, TEXT("false"))) return cJSON_CreateFalse();
    snprintf(word, sizeof word, "%.*s", (int)bare.size, bare.data);
    double number = strtod(word, &end);
    if (end != word + bare.size || !isfinite(number)) return json_create_text(value);
    bool is_whole = *word != '0' && strspn(word, "0123456789") == bare.size;
    return is_whole ? cJSON_CreateRaw(word) : cJSON_CreateNumber(number);
}

// Takes the "[]" or "[0]" off a name, if it has one.
static bool take_index(Text *name) {
    Text index = *name, stem = text_take_until(&index, '[');
    if (!text_ends_with(index, TEXT("]")) || strspn(index.data, "0123456789") != index.size - 1)
        return false;
    *name = stem;
    return true;
}

// No field that is read has a longer name than `key` holds.
static void add_field(cJSON *fields, Text name, Text value) {
    bool is_list = take_index(&name);
    char key[64];
    snprintf(key, sizeof key, "%.*s", TEXT_ARGS(name));
    cJSON *item = create_value(name, value);
    cJSON *earlier = cJSON_DetachItemFromObjectCaseSensitive(fields, key);
    if (is_list || earlier) {
        cJSON *list = cJSON_IsArray(earlier) ? earlier : cJSON_CreateArray();
        if (earlier && earlier != list) api_append(list, earlier);
        api_append(list, item);
        item = list;
    }
    json_add(fields, text_of(key), item);
}

// ---- Parts ----

// `part` starts with the end of the boundary's line.
static bool read_part(Form *form, Text part, cJSON *fields, size_t *text_bytes, ApiError *error) {
    Text head = part, value = TEXT("");
    if (take_before(&part, TEXT("\r\n\r\n"), &head)) value = part;
    *text_bytes += head.size;
    Text name = *text_bytes <= FORM_MAX_TEXT_BYTES ? find_name(head) : TEXT("");
    bool is_file = text_is(name, "file");
    if ((*text_bytes += is_file ? 0 : value.size) > FORM_MAX_TEXT_BYTES) {
        return api_error_set(
            error, STATUS_TOO_LARGE, "request_too_large",
            "apart from 'file', the form is larger than the limit of %d bytes%s%.*s",
            FORM_MAX_TEXT_BYTES, name.size ? ", at the field " : "", TEXT_ARGS(name));
    }
    if (!name.size) return refuse(error, "has a part without a name");
    if (is_file && form->file.data) return refuse(error, "has more than one 'file'");
    if (is_file) form->file = value;
    if (!is_file && value.size) add_field(fields, name, value);
    return true;
}

static bool read_parts(Form *form, cJSON *fields, ApiError *error) {
    Text rest = buffer_text(&form->bytes), mark = text_of(form->boundary.mark), part;
    // The first boundary needs no line break before it.
    if (!take_before(&rest, text_slice(mark, 2, mark.size), &part))
        return refuse(error, "lacks the boundary that its Content-Type names");
    size_t text_bytes = 0;
    for (int count = 0; !text_starts_with(rest, TEXT("--")); count++) {
        if (count == FORM_MAX_PARTS)
            return api_error_set(error, STATUS_TOO_LARGE, "request_too_large",
                                 "the form has more than the limit of %d fields", FORM_MAX_PARTS);
        if (!take_before(&rest, mark, &part)) return refuse(error, "ends before its last boundary");
        if (!read_part(form, part, fields, &text_bytes, error)) return false;
    }
    return true;
}

bool form_read(Form *form, Buffer *json, ApiError *error) {
    cJSON *fields = cJSON_CreateObject();
    form->file = (Text){0};
    bool ok = read_parts(form, fields, error);
    json_print(fields, json);
    ok = ok && (!json->failed || api_error_memory(error));
    if (!ok) buffer_free(json);
    return ok;
}
