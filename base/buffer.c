#include "base/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "base/common.h"

void *buffer_extend(Buffer *buffer, size_t size) {
    if (buffer->failed || size > SIZE_MAX / 4) {
        buffer->failed = true;
        return NULL;
    }
    size_t needed = buffer->size + size + 1;
    if (!buffer->data || needed > buffer->capacity) {
        size_t capacity = MAX(MAX(needed, 64), buffer->capacity * 2);
        char *data = realloc(buffer->data, capacity);
        if (!data) {
            buffer->failed = true;
            return NULL;
        }
        buffer->data = data;
        buffer->capacity = capacity;
    }
    buffer->size += size;
    buffer->data[buffer->size] = '\0';
    return buffer->data + buffer->size - size;
}

void buffer_append(Buffer *buffer, const void *data, size_t size) {
    void *room = buffer_extend(buffer, size);
    if (room && size) memcpy(room, data, size);
}

void buffer_printf(Buffer *buffer, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *room = buffer_extend(buffer, size);
    if (!room) return;
    va_start(arguments, format);
    vsnprintf(room, size + 1, format, arguments);
    va_end(arguments);
}

void buffer_append_utf8(Buffer *buffer, Text text) {
    size_t clean_start = 0;
    for (size_t at = 0; at < text.size;) {
        utf8proc_int32_t code_point;
        utf8proc_ssize_t size = utf8proc_iterate((const uint8_t *)text.data + at,
                                                 (utf8proc_ssize_t)(text.size - at), &code_point);
        if (size > 0) {
            at += (size_t)size;
            continue;
        }
        buffer_append(buffer, text.data + clean_start, at - clean_start);
        buffer_append_text(buffer, TEXT("\xef\xbf\xbd"));
        // A character that was cut short counts as one fault, not one for each byte.
        uint8_t lead = (uint8_t)text.data[at++];
        int missing = lead > 0xf4 ? 0 : lead >= 0xf0 ? 2 : lead >= 0xe0 ? 1 : 0;
        while (missing-- > 0 && at < text.size && byte_continues_character(text.data[at])) at++;
        clean_start = at;
    }
    if (clean_start < text.size)
        buffer_append_text(buffer, text_slice(text, clean_start, text.size));
}

bool buffer_read_file(Buffer *buffer, const char *path, size_t limit_bytes, Error *error) {
    FILE *file = fopen(path, "rbe");
    if (!file) return error_errno(error, "cannot open %s", path);
    char chunk[65536];
    size_t total = 0;
    for (size_t size; total <= limit_bytes && (size = fread(chunk, 1, sizeof chunk, file));) {
        buffer_append(buffer, chunk, size);
        total += size;
    }
    bool ok = true;
    if (ferror(file)) {
        ok = error_errno(error, "cannot read %s", path);
    } else if (total > limit_bytes) {
        ok = error_set(error, ERROR_INVALID, "%s is larger than the limit of %zu bytes", path,
                       limit_bytes);
    } else if (buffer->failed) {
        ok = error_memory(error);
    }
    fclose(file);
    return ok;
}

bool buffer_read_typed_file(Buffer *buffer, const char *path, size_t limit_bytes, Error *error) {
    if (!buffer_read_file(buffer, path, limit_bytes, error)) return false;
    Text text = text_without_byte_order_mark(buffer_text(buffer));
    if (memchr(text.data, '\0', text.size))
        return error_set(error, ERROR_INVALID, "%s is not UTF-8 text; save it as that", path);
    if (text.size < buffer->size) buffer_drop_front(buffer, buffer->size - text.size);
    return true;
}

void buffer_truncate(Buffer *buffer, size_t size) {
    if (size >= buffer->size) return;
    buffer->size = size;
    buffer->data[size] = '\0';
}

void buffer_drop_front(Buffer *buffer, size_t size) {
    if (!size) return;
    memmove(buffer->data, buffer->data + size, buffer->size - size);
    buffer_truncate(buffer, buffer->size - size);
}

void buffer_free(Buffer *buffer) {
    free(buffer->data);
    *buffer = (Buffer){0};
}
