// A growing run of bytes, also used as a growing array. Start from `Buffer buffer = {0}`.
//
// When memory runs out, `failed` is set and further appends do nothing, so a writer checks once,
// at its end. A NUL always follows the bytes of a buffer that has any. One thread at a time.
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "base/text.h"

typedef struct {
    char *data;
    size_t size, capacity;
    bool failed;
} Buffer;

// Adds `size` bytes for the caller to fill and returns them, or NULL.
void *buffer_extend(Buffer *buffer, size_t size);
void buffer_append(Buffer *buffer, const void *data, size_t size);
void buffer_printf(Buffer *buffer, const char *format, ...) __attribute__((format(printf, 2, 3)));
// Appends `text` with U+FFFD in place of whatever is not UTF-8.
void buffer_append_utf8(Buffer *buffer, Text text);
// Appends a whole file. One above `limit_bytes` is refused.
bool buffer_read_file(Buffer *buffer, const char *path, size_t limit_bytes, Error *error);
// Fills an empty buffer with a file that a person typed: UTF-8, here without its byte-order mark.
bool buffer_read_typed_file(Buffer *buffer, const char *path, size_t limit_bytes, Error *error);
void buffer_truncate(Buffer *buffer, size_t size);
void buffer_drop_front(Buffer *buffer, size_t size);
void buffer_free(Buffer *buffer);

static inline void buffer_append_text(Buffer *buffer, Text text) {
    buffer_append(buffer, text.data, text.size);
}

static inline Text buffer_text(const Buffer *buffer) {
    return (Text){buffer->data ? buffer->data : "", buffer->size};
}

#define BUFFER_ITEMS(buffer, Type) ((Type *)(void *)(buffer)->data)
#define BUFFER_COUNT(buffer, Type) ((buffer)->size / sizeof(Type))
