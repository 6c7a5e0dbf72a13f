#include "engine/text/turn/literal.h"

#include "base/common.h"
#include "engine/text/grammar/characters.h"
#include "engine/text/turn/formats.h"

enum { LONG_ESCAPE_BYTES = 10 }; // \U0001f999

static void copy(Text *text, size_t size, Buffer *json) {
    buffer_append(json, text->data, size);
    *text = text_slice(*text, size, text->size);
}

// Takes the first spelling of a pair that `text` starts with, and appends the second.
static Match convert(Text *text, const char *const (*pairs)[2], size_t count, Buffer *json) {
    for (size_t i = 0; i < count; i++) {
        Match match = turn_take_marker(text, text_of(pairs[i][0]), false);
        if (match == MATCH_YES) buffer_append_text(json, text_of(pairs[i][1]));
        if (match != MATCH_NO) return match;
    }
    return MATCH_NO;
}

// False to wait for more text.
static bool read_in_string(Text *text, Buffer *json) {
    static const char *const pairs[][2] = {
        {"\"", "\\\""}, {"\\'", "'"}, {"\\x", "\\u00"}, {"\\\\", "\\\\"}, {"\\\"", "\\\""}};
    Match match = convert(text, pairs, COUNT_OF(pairs), json);
    if (match != MATCH_NO) return match == MATCH_YES;
    Text rest = *text;
    uint32_t code;
    if (scan_word(&rest, "\\U") && text->size < LONG_ESCAPE_BYTES) return false;
    if (rest.size == text->size || !scan_hex(&rest, 8, &code)) {
        copy(text, 1, json);
        return true;
    }
    if (code > 0xffff) buffer_printf(json, "\\u%04x", 0xd800 | ((code - 0x10000) >> 10 & 0x3ff));
    buffer_printf(json, "\\u%04x", code > 0xffff ? 0xdc00 | (code & 0x3ff) : code);
    *text = rest;
    return true;
}

bool literal_read(LiteralReader *reader, Text *text, Buffer *json) {
    static const char *const constants[][2] = {
        {"True", "true"}, {"False", "false"}, {"None", "null"}};
    while (text->size) {
        char byte = text->data[0];
        bool is_of_word = isalnum((uint8_t)byte) || (byte && strchr("+-.", byte));
        if (!reader->depth && !reader->quote) {
            bool ends = !is_of_word && (reader->is_word || !byte || !strchr("[{\"'", byte));
            reader->is_word = is_of_word;
            if (ends) return true;
        }
        if (reader->quote ? byte == reader->quote : byte == '"' || byte == '\'') {
            reader->quote = (char)(reader->quote ? 0 : byte);
            buffer_append_text(json, TEXT("\""));
            *text = text_slice(*text, 1, text->size);
            if (!reader->quote && !reader->depth) return true;
        } else if (reader->quote) {
            if (!read_in_string(text, json)) return false;
        } else if (byte == '[' || byte == '{') {
            reader->depth++;
            copy(text, 1, json);
        } else {
            Match match = convert(text, constants, COUNT_OF(constants), json);
            if (match == MATCH_MAYBE) return false;
            if (match == MATCH_NO) copy(text, 1, json);
            if ((byte == ']' || byte == '}') && !--reader->depth) return true;
        }
    }
    return false;
}
