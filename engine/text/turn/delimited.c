#include "engine/text/turn/delimited.h"

#include "engine/text/turn/formats.h"

static void skip(Text *text, size_t size) {
    *text = text_slice(*text, size, text->size);
}

static bool is_cut(Text text, Text word) {
    return text.size < word.size && text_starts_with(word, text);
}

// Each of these gives false to wait for more text.

static bool read_quoted(DelimitedReader *reader, Text *text, Buffer *json) {
    bool is_key = reader->place == DELIMITED_KEY;
    Text inside;
    bool is_whole = turn_take_until(text, is_key ? TEXT(":") : reader->delimiter, false, &inside);
    turn_append_escaped(json, inside);
    if (!is_whole) return false;
    buffer_append_text(json, is_key ? TEXT("\": ") : TEXT("\""));
    reader->place = DELIMITED_VALUE;
    return true;
}

// A key may also be written as a string.
static bool read_key_start(DelimitedReader *reader, Text *text, Buffer *json) {
    *text = turn_trim_start(*text);
    if (!text->size) return false;
    bool is_bare = text->data[0] != '}' && text->data[0] != reader->delimiter.data[0];
    if (is_bare) buffer_append_text(json, TEXT("\""));
    reader->place = is_bare ? DELIMITED_KEY : DELIMITED_VALUE;
    return true;
}

static void read_byte(DelimitedReader *reader, char byte, Buffer *json) {
    Buffer *brackets = &reader->brackets;
    buffer_append(json, &byte, 1);
    if (byte == ',' || byte == ':') buffer_append_text(json, TEXT(" "));
    if (byte == '{' || byte == '[') buffer_append(brackets, &byte, 1);
    if ((byte == '}' || byte == ']') && brackets->size)
        buffer_truncate(brackets, brackets->size - 1);
    if ((byte == '{' || byte == ',') && text_ends_with(buffer_text(brackets), TEXT("{")))
        reader->place = DELIMITED_KEY_START;
}

bool delimited_read(DelimitedReader *reader, Text *text, Buffer *json) {
    for (;;) {
        if (reader->place == DELIMITED_KEY_START && !read_key_start(reader, text, json))
            return false;
        if (reader->place != DELIMITED_VALUE && !read_quoted(reader, text, json)) return false;
        *text = turn_trim_start(*text);
        if (is_cut(*text, reader->delimiter) || is_cut(*text, TEXT("None"))) return false;
        if (text_starts_with(*text, reader->delimiter)) {
            skip(text, reader->delimiter.size);
            buffer_append_text(json, TEXT("\""));
            reader->place = DELIMITED_STRING;
        } else if (text_starts_with(*text, TEXT("None"))) { // as the template prints it
            skip(text, strlen("None"));
            buffer_append_text(json, TEXT("null"));
        } else {
            char byte = text->data[0];
            skip(text, 1);
            read_byte(reader, byte, json);
            if (byte == '}' && !reader->brackets.size) return true;
        }
    }
}
