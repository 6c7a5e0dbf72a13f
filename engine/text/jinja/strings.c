#include "engine/text/jinja/strings.h"

#include <utf8proc.h>

enum {
    SPARE_BYTES = 32,
    LONGEST_CASE_MAPPING = 3, // in characters
    CAPITAL_I_WITH_DOT = 0x130,
    CAPITAL_SIGMA = 0x3a3,
    FINAL_SIGMA = 0x3c2,
};

static const uint8_t *origins(Value string) {
    return string.store->from_user + (string.text.data - (const char *)string.store->data);
}

Value jinja_substring(Value string, size_t start, size_t end) {
    string.text = text_slice(string.text, start, end);
    return string;
}

void jinja_copy_origins(Value string, uint8_t *from_user) {
    if (string.store) {
        memcpy(from_user, origins(string), string.text.size);
    } else {
        memset(from_user, string.from_user, string.text.size);
    }
}

bool jinja_byte_from_user(Value string, size_t at) {
    return string.store ? origins(string)[at] : string.from_user;
}

bool jinja_from_user(Jinja *jinja, Value value) {
    if (value.kind != VALUE_STRING || !value.store) return value.from_user;
    jinja_spend_bytes(jinja, value.text.size);
    for (size_t at = 0; at < value.text.size; at++)
        if (origins(value)[at]) return true;
    return false;
}

static void store_append(Store *store, Value string) {
    memcpy((char *)store->data + store->count, string.text.data, string.text.size);
    jinja_copy_origins(string, store->from_user + store->count);
    store->count += string.text.size;
}

static void append_copy(Jinja *jinja, Value *string, Value tail) {
    size_t size = string->text.size + tail.text.size;
    if (size > JINJA_MAX_STRING_BYTES)
        jinja_fail(jinja, "a text exceeds the limit of %d MiB", JINJA_MAX_STRING_BYTES >> 20);
    jinja_spend_bytes(jinja, tail.text.size);
    Store *store = string->store;
    if (!store || store->capacity - store->count < tail.text.size ||
        string->text.data + string->text.size != (char *)store->data + store->count) {
        store = JINJA_NEW(jinja, Store, 1);
        store->capacity = size + string->text.size / 2 + SPARE_BYTES;
        store->data = JINJA_NEW(jinja, char, store->capacity);
        store->from_user = JINJA_NEW(jinja, uint8_t, store->capacity);
        store_append(store, *string);
        string->text.data = store->data;
        string->store = store;
    }
    store_append(store, tail);
    string->text.size = size;
}

void jinja_append(Jinja *jinja, Value *string, Value tail) {
    if (!string->text.size && tail.text.size <= JINJA_MAX_STRING_BYTES) {
        tail.is_markup = string->is_markup;
        *string = tail;
    } else if (tail.text.size) {
        append_copy(jinja, string, tail);
    }
}

void jinja_append_text(Jinja *jinja, Value *string, Text text, bool from_user) {
    append_copy(jinja, string, jinja_string(text, from_user));
}

void jinja_append_character(Jinja *jinja, Value *string, int32_t code_point, bool from_user) {
    uint8_t bytes[4];
    size_t size = (size_t)utf8proc_encode_char(code_point, bytes);
    jinja_append_text(jinja, string, (Text){(char *)bytes, size}, from_user);
}

size_t jinja_character_end(Text text, size_t at) {
    for (at++; at < text.size && byte_continues_character(text.data[at]);) at++;
    return at;
}

static size_t character_start(Text text, size_t end) {
    for (end--; end && byte_continues_character(text.data[end]);) end--;
    return end;
}

int32_t jinja_character_at(Text text, size_t at) {
    int32_t code_point;
    utf8proc_iterate((const uint8_t *)text.data + at, (ssize_t)(text.size - at), &code_point);
    return code_point < 0 ? 0xfffd : code_point;
}

size_t jinja_count_characters(Jinja *jinja, Text text) {
    jinja_spend_bytes(jinja, text.size);
    size_t count = 0;
    for (size_t at = 0; at < text.size; at = jinja_character_end(text, at)) count++;
    return count;
}

size_t jinja_character_offset(Jinja *jinja, Text text, size_t index) {
    size_t at = 0;
    for (; index && at < text.size; index--) at = jinja_character_end(text, at);
    jinja_spend_bytes(jinja, at);
    return at;
}

static bool jinja_is_space(int32_t code_point) {
    const utf8proc_property_t *property = utf8proc_get_property(code_point);
    return property->category == UTF8PROC_CATEGORY_ZS ||
           property->bidi_class == UTF8PROC_BIDI_CLASS_WS ||
           property->bidi_class == UTF8PROC_BIDI_CLASS_B ||
           property->bidi_class == UTF8PROC_BIDI_CLASS_S;
}

size_t jinja_find(Jinja *jinja, Text text, Text part, Side side) {
    if (part.size > text.size) return JINJA_NOT_FOUND;
    if (side == SIDE_LEFT) {
        const char *found = memmem(text.data, text.size, part.data, part.size);
        jinja_spend_bytes(jinja, found ? (size_t)(found - text.data) + part.size : text.size);
        return found ? (size_t)(found - text.data) : JINJA_NOT_FOUND;
    }
    for (size_t at = text.size - part.size + 1; at--;) {
        jinja_spend_bytes(jinja, part.size);
        if (!memcmp(text.data + at, part.data, part.size)) return at;
    }
    return JINJA_NOT_FOUND;
}

static bool is_one_of(Jinja *jinja, Text character, Value characters) {
    jinja_spend(jinja, 1);
    if (characters.kind == VALUE_NONE) return jinja_is_space(jinja_character_at(character, 0));
    return jinja_find(jinja, characters.text, character, SIDE_LEFT) != JINJA_NOT_FOUND;
}

// The `size` bytes at one side of a string, and the string without them.
static Value take(Value string, size_t size, Side side) {
    size_t start = side == SIDE_LEFT ? 0 : string.text.size - size;
    return jinja_substring(string, start, start + size);
}

static Value drop(Value string, size_t size, Side side) {
    return take(string, string.text.size - size, SIDE_BOTH ^ side);
}

// Drops characters from one side for as long as their being among `characters` equals `wanted`.
static Value drop_while(Jinja *jinja, Value string, Value characters, bool wanted, Side side) {
    while (string.text.size) {
        Text text = string.text;
        size_t size = side == SIDE_LEFT ? jinja_character_end(text, 0)
                                        : text.size - character_start(text, text.size);
        if (is_one_of(jinja, take(string, size, side).text, characters) != wanted) break;
        string = drop(string, size, side);
    }
    return string;
}

Value jinja_strip(Jinja *jinja, Value string, Value characters, Side sides) {
    if (characters.kind != VALUE_NONE) jinja_expect(jinja, characters, VALUE_STRING);
    if (sides & SIDE_LEFT) string = drop_while(jinja, string, characters, true, SIDE_LEFT);
    if (sides & SIDE_RIGHT) string = drop_while(jinja, string, characters, true, SIDE_RIGHT);
    return string;
}

static Value split_words(Jinja *jinja, Value rest, size_t limit, Side side) {
    Value words = JINJA_EMPTY_LIST;
    while ((rest = jinja_strip(jinja, rest, JINJA_NONE, side)).text.size) {
        size_t size = rest.text.size;
        if (words.count < limit) size -= drop_while(jinja, rest, JINJA_NONE, false, side).text.size;
        jinja_push(jinja, &words, take(rest, size, side));
        rest = drop(rest, size, side);
    }
    return words;
}

static Value split_at(Jinja *jinja, Value rest, Text separator, size_t limit, Side side) {
    if (!separator.size) jinja_fail(jinja, "the separator is empty");
    Value parts = JINJA_EMPTY_LIST;
    while (parts.count < limit) {
        size_t at = jinja_find(jinja, rest.text, separator, side);
        if (at == JINJA_NOT_FOUND) break;
        size_t size = side == SIDE_LEFT ? at : rest.text.size - at - separator.size;
        jinja_push(jinja, &parts, take(rest, size, side));
        rest = drop(rest, size + separator.size, side);
    }
    jinja_push(jinja, &parts, rest);
    return parts;
}

Value jinja_split(Jinja *jinja, Value string, Value separator, size_t limit, Side side) {
    Value parts = separator.kind == VALUE_NONE
                      ? split_words(jinja, string, limit, side)
                      : split_at(jinja, string, jinja_expect(jinja, separator, VALUE_STRING).text,
                                 limit, side);
    if (side == SIDE_LEFT) return parts;
    Value reversed = JINJA_EMPTY_LIST;
    for (size_t i = parts.count; i--;) jinja_push(jinja, &reversed, parts.items[i]);
    return reversed;
}

Value jinja_split_lines(Jinja *jinja, Value string, bool keep_ends) {
    Value breaks = JINJA_LITERAL("\n\r\v\f\x1c\x1d\x1e\xc2\x85\u2028\u2029");
    Value lines = JINJA_EMPTY_LIST;
    while (string.text.size) {
        Text rest = drop_while(jinja, string, breaks, false, SIDE_LEFT).text;
        size_t size = string.text.size - rest.size;
        size_t break_size =
            text_starts_with(rest, TEXT("\r\n")) ? 2 : jinja_character_offset(jinja, rest, 1);
        jinja_push(jinja, &lines, take(string, keep_ends ? size + break_size : size, SIDE_LEFT));
        string = drop(string, size + break_size, SIDE_LEFT);
    }
    return lines;
}

Value jinja_replace(Jinja *jinja, Value string, Value old, Value new, size_t limit) {
    Value result = JINJA_LITERAL("");
    for (size_t count = 0; count < limit; count++) {
        size_t at = jinja_find(jinja, string.text, old.text, SIDE_LEFT);
        // The empty string occurs once before each character, and once at the end.
        if (!old.text.size && count)
            at = string.text.size ? jinja_character_end(string.text, 0) : JINJA_NOT_FOUND;
        if (at == JINJA_NOT_FOUND) break;
        jinja_append(jinja, &result, take(string, at, SIDE_LEFT));
        jinja_append(jinja, &result, new);
        string = drop(string, at + old.text.size, SIDE_LEFT);
    }
    jinja_append(jinja, &result, string);
    return result;
}

static bool has_case(int32_t code_point) {
    utf8proc_category_t category = utf8proc_category(code_point);
    return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT;
}

// What one character becomes, given the one before it, which is -1 at the start.
static LetterCase case_after(int32_t previous, LetterCase letter_case) {
    if (letter_case == CASE_LOWER || letter_case == CASE_UPPER) return letter_case;
    if (letter_case == CASE_TITLE_WORDS) {
        bool opens = previous > 0 && previous < 0x80 && strchr("-({[<", previous);
        return previous < 0 || opens || jinja_is_space(previous) ? CASE_UPPER : CASE_LOWER;
    }
    bool starts = previous < 0 || (letter_case == CASE_TITLE && !has_case(previous));
    return starts ? CASE_TITLE : CASE_LOWER;
}

// utf8proc maps one character to one. The letters that become several, as ß becomes SS, are those
// whose case folding has several.
static size_t map_case(int32_t letter, LetterCase letter_case, int32_t *mapped) {
    bool may_expand = letter_case == CASE_LOWER ? letter == CAPITAL_I_WITH_DOT
                                                : utf8proc_category(letter) == UTF8PROC_CATEGORY_LL;
    ssize_t count = may_expand ? utf8proc_decompose_char(letter, mapped, LONGEST_CASE_MAPPING,
                                                         UTF8PROC_CASEFOLD, NULL)
                               : 1;
    if (count < 2 || count > LONGEST_CASE_MAPPING) {
        mapped[0] = letter;
        count = 1;
    }
    for (ssize_t i = 0; i < count; i++) {
        mapped[i] = letter_case == CASE_UPPER             ? utf8proc_toupper(mapped[i])
                    : letter_case == CASE_TITLE && i == 0 ? utf8proc_totitle(mapped[i])
                                                          : utf8proc_tolower(mapped[i]);
    }
    return (size_t)count;
}

Value jinja_change_case(Jinja *jinja, Value string, LetterCase letter_case) {
    Value result = JINJA_LITERAL("");
    Text text = string.text;
    int32_t previous = -1;
    for (size_t at = 0, end; at < text.size; at = end) {
        end = jinja_character_end(text, at);
        int32_t letter = jinja_character_at(text, at), mapped[LONGEST_CASE_MAPPING];
        LetterCase wanted = case_after(previous, letter_case);
        size_t count = map_case(letter, wanted, mapped);
        if (letter == CAPITAL_SIGMA && wanted == CASE_LOWER && has_case(previous) &&
            (end == text.size || !has_case(jinja_character_at(text, end))))
            mapped[0] = FINAL_SIGMA;
        for (size_t i = 0; i < count; i++)
            jinja_append_character(jinja, &result, mapped[i], jinja_byte_from_user(string, at));
        previous = letter;
    }
    return result;
}

Value jinja_escape_html(Jinja *jinja, Value string) {
    static const char *const entities[UINT8_MAX + 1] = {
        ['&'] = "&amp;", ['<'] = "&lt;", ['>'] = "&gt;", ['"'] = "&#34;", ['\''] = "&#39;"};
    if (string.is_markup) return string;
    Value result = JINJA_LITERAL("");
    result.is_markup = true;
    for (size_t at = 0; at < string.text.size; at++) {
        const char *entity = entities[(uint8_t)string.text.data[at]];
        Text text = entity ? text_of(entity) : text_slice(string.text, at, at + 1);
        jinja_append_text(jinja, &result, text, jinja_byte_from_user(string, at));
    }
    return result;
}
