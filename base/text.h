// Text travels as pointer and length. A Text borrows its bytes, and may hold NULs.
#pragma once

#include <ctype.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>
#include <strings.h>

typedef struct {
    const char *data;
    size_t size;
} Text;

#define TEXT(literal) ((Text){"" literal, sizeof(literal) - 1})
// The two arguments of a "%.*s", cut short enough for a message.
#define TEXT_ARGS(text) (int)((text).size < 200 ? (text).size : 200), (text).data ? (text).data : ""

static inline Text text_of(const char *string) {
    return (Text){string, strlen(string)};
}

static inline Text text_slice(Text text, size_t start, size_t end) {
    return (Text){text.data + start, end - start};
}

static inline bool text_starts_with(Text text, Text start) {
    return text.size >= start.size && (!start.size || !memcmp(text.data, start.data, start.size));
}

static inline bool text_ends_with(Text text, Text end) {
    return text.size >= end.size &&
           (!end.size || !memcmp(text.data + text.size - end.size, end.data, end.size));
}

static inline bool text_equal(Text a, Text b) {
    return a.size == b.size && text_starts_with(a, b);
}

static inline bool text_equal_in_any_case(Text a, Text b) {
    return a.size == b.size && !strncasecmp(a.data, b.data, a.size);
}

static inline bool text_is(Text text, const char *string) {
    return text_equal(text, text_of(string));
}

// Takes what comes before the first `mark` off `*rest`, and the mark too. Without one, all of it.
static inline Text text_take_until(Text *rest, char mark) {
    const char *at = rest->size ? memchr(rest->data, mark, rest->size) : NULL;
    Text taken = {rest->data, at ? (size_t)(at - rest->data) : rest->size};
    *rest = text_slice(*rest, taken.size + (at != NULL), rest->size);
    return taken;
}

// Whether `item` is one of those that `mark` parts `list` into. A NULL list has none.
static inline bool text_is_listed(Text item, const char *list, char mark) {
    for (Text rest = text_of(list ?: ""); rest.size;) {
        if (text_equal(text_take_until(&rest, mark), item)) return true;
    }
    return false;
}

static inline bool byte_continues_character(char byte) {
    return (byte & 0xc0) == 0x80;
}

// Of UTF-8.
static inline size_t text_character_count(Text text) {
    size_t count = 0;
    for (size_t i = 0; i < text.size; i++) count += !byte_continues_character(text.data[i]);
    return count;
}

static inline Text text_without_byte_order_mark(Text text) {
    return text_starts_with(text, TEXT("\xef\xbb\xbf")) ? text_slice(text, 3, text.size) : text;
}

static inline Text text_trim(Text text) {
    while (text.size && isspace((unsigned char)text.data[text.size - 1])) text.size--;
    while (text.size && isspace((unsigned char)*text.data)) text = text_slice(text, 1, text.size);
    return text;
}
