#include "engine/text/jinja/print.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "engine/text/jinja/strings.h"

enum {
    SPELLING_BYTES = 40, // room for any number or escape
    STEPS_PER_SPELLING = 20,
    // Python writes a float without an exponent when the exponent would be in this range.
    LEAST_PLAIN_EXPONENT = -4,
    GREATEST_PLAIN_EXPONENT = 15,
};

// repr() and JSON differ only in their spellings, so one printer writes both.
typedef struct {
    Jinja *jinja;
    const JsonStyle *style;
    bool is_json;
    size_t level;
    Value out;
} Printer;

static void print_value(Printer *printer, Value value);

static void put(Printer *printer, const char *text, bool from_user) {
    jinja_append_text(printer->jinja, &printer->out, text_of(text), from_user);
}

// The fewest digits that read back as the same number.
static void print_float(Printer *printer, double real, bool from_user) {
    if (isnan(real)) return put(printer, printer->is_json ? "NaN" : "nan", from_user);
    if (signbit(real)) put(printer, "-", from_user);
    if (isinf(real)) return put(printer, printer->is_json ? "Infinity" : "inf", from_user);
    char text[SPELLING_BYTES];
    int decimals = -1;
    do {
        jinja_spend(printer->jinja, STEPS_PER_SPELLING);
        snprintf(text, sizeof text, "%.*e", ++decimals, fabs(real));
    } while (decimals < DBL_DECIMAL_DIG && strtod(text, NULL) != fabs(real));
    int exponent = (int)strtol(strchr(text, 'e') + 1, NULL, 10);
    if (exponent >= LEAST_PLAIN_EXPONENT && exponent <= GREATEST_PLAIN_EXPONENT)
        snprintf(text, sizeof text, "%.*f", MAX(1, decimals - exponent), fabs(real));
    put(printer, text, from_user);
}

static void print_integer(Printer *printer, int64_t integer, bool from_user) {
    char text[SPELLING_BYTES];
    jinja_spend(printer->jinja, STEPS_PER_SPELLING);
    snprintf(text, sizeof text, "%" PRId64, integer);
    put(printer, text, from_user);
}

static bool needs_escape(const Printer *printer, int32_t character, char quote) {
    if (character < ' ' || character == '\\' || character == quote) return true;
    if (character <= '~') return false;
    if (printer->is_json) return printer->style->ascii_only;
    utf8proc_category_t category = utf8proc_category(character);
    return category == UTF8PROC_CATEGORY_CN || category >= UTF8PROC_CATEGORY_ZS;
}

static void print_escape(Printer *printer, int32_t character, bool from_user) {
    static const char letters[] = {['\n'] = 'n',  ['\r'] = 'r', ['\t'] = 't', ['\\'] = '\\',
                                   ['\''] = '\'', ['"'] = '"',  ['\b'] = 'b', ['\f'] = 'f'};
    char text[SPELLING_BYTES];
    bool has_letter = character < (int32_t)sizeof letters && letters[character] &&
                      (printer->is_json || (character != '\b' && character != '\f'));
    if (has_letter) {
        snprintf(text, sizeof text, "\\%c", letters[character]);
    } else if (character > 0xffff && printer->is_json) {
        snprintf(text, sizeof text, "\\u%04x\\u%04x", 0xd800 + ((character - 0x10000) >> 10),
                 0xdc00 + (character & 0x3ff));
    } else if (character > 0xffff) {
        snprintf(text, sizeof text, "\\U%08x", character);
    } else if (character > 0xff || printer->is_json) {
        snprintf(text, sizeof text, "\\u%04x", character);
    } else {
        snprintf(text, sizeof text, "\\x%02x", character);
    }
    jinja_spend(printer->jinja, STEPS_PER_SPELLING / 4);
    put(printer, text, from_user);
}

static void print_string(Printer *printer, Value string) {
    Jinja *jinja = printer->jinja;
    Text text = string.text;
    bool from_user = jinja_from_user(jinja, string);
    bool only_apostrophes =
        memchr(text.data, '\'', text.size) && !memchr(text.data, '"', text.size);
    const char *quote = printer->is_json || only_apostrophes ? "\"" : "'";
    put(printer, quote, from_user);
    jinja_spend(jinja, text.size);
    size_t plain_start = 0;
    for (size_t at = 0; at < text.size; at = jinja_character_end(text, at)) {
        int32_t character = jinja_character_at(text, at);
        if (!needs_escape(printer, character, *quote)) continue;
        jinja_append(jinja, &printer->out, jinja_substring(string, plain_start, at));
        print_escape(printer, character, jinja_byte_from_user(string, at));
        plain_start = jinja_character_end(text, at);
    }
    jinja_append(jinja, &printer->out, jinja_substring(string, plain_start, text.size));
    put(printer, quote, from_user);
}

// Punctuation is a user's if the container is, and if a user chose the punctuation.
static void print_separator(Printer *printer, Value separator, bool from_user) {
    jinja_append_text(printer->jinja, &printer->out, separator.text,
                      from_user || jinja_from_user(printer->jinja, separator));
}

static void print_line_break(Printer *printer, bool from_user) {
    if (printer->style->indent.kind == VALUE_NONE) return;
    put(printer, "\n", from_user);
    for (size_t i = 0; i < printer->level; i++)
        print_separator(printer, printer->style->indent, from_user);
}

static void print_member(Printer *printer, Value pair) {
    Value key = pair.items[0];
    bool needs_quotes = printer->is_json && key.kind != VALUE_STRING;
    if (needs_quotes && key.kind != VALUE_NONE && !jinja_is_number(key))
        jinja_mismatch(printer->jinja, "a JSON key", key);
    if (needs_quotes) put(printer, "\"", key.from_user);
    print_value(printer, key);
    if (needs_quotes) put(printer, "\"", key.from_user);
    print_separator(printer, printer->style->key_separator, pair.from_user);
    print_value(printer, pair.items[1]);
}

static void print_items(Printer *printer, Value list, const char *open, const char *close,
                        void (*print_item)(Printer *, Value)) {
    jinja_enter(printer->jinja);
    put(printer, open, list.from_user);
    printer->level++;
    for (size_t i = 0; i < list.count; i++) {
        if (i) print_separator(printer, printer->style->item_separator, list.from_user);
        print_line_break(printer, list.from_user);
        print_item(printer, list.items[i]);
    }
    printer->level--;
    if (list.count) print_line_break(printer, list.from_user);
    put(printer, close, list.from_user);
    jinja_leave(printer->jinja);
}

static void print_dict(Printer *printer, Value dict) {
    Jinja *jinja = printer->jinja;
    Value members = jinja_dict_items(jinja, dict);
    if (printer->style->sort_keys) {
        Value keyed = JINJA_EMPTY_LIST;
        for (size_t i = 0; i < members.count; i++)
            jinja_push(jinja, &keyed, jinja_pair(jinja, dict.dict->keys[i], members.items[i]));
        members = jinja_sort(jinja, keyed, false);
        members.from_user = dict.from_user;
    }
    print_items(printer, members, "{", "}", print_member);
}

// Python would print most of these with their address in memory.
static void print_opaque(Printer *printer, Value value) {
    if (printer->is_json) jinja_mismatch(printer->jinja, "a JSON value", value);
    if (value.kind == VALUE_UNDEFINED) return put(printer, "Undefined", false);
    put(printer, "<", false);
    put(printer, jinja_kind_name(value.kind), false);
    put(printer, ">", false);
}

static void print_value(Printer *printer, Value value) {
    static const char *const booleans[2][2] = {{"False", "True"}, {"false", "true"}};
    bool is_json = printer->is_json, from_user = value.from_user;
    switch (value.kind) {
    case VALUE_NONE: return put(printer, is_json ? "null" : "None", from_user);
    case VALUE_BOOLEAN: return put(printer, booleans[is_json][value.integer], from_user);
    case VALUE_INTEGER: return print_integer(printer, value.integer, from_user);
    case VALUE_FLOAT:
        if (!value.digits.size) return print_float(printer, value.real, from_user);
        return jinja_append_text(printer->jinja, &printer->out, value.digits, from_user);
    case VALUE_STRING: return print_string(printer, value);
    case VALUE_LIST:
    case VALUE_TUPLE:
        if (value.kind == VALUE_LIST || is_json)
            return print_items(printer, value, "[", "]", print_value);
        return print_items(printer, value, "(", value.count == 1 ? ",)" : ")", print_value);
    case VALUE_DICT: return print_dict(printer, value);
    default: return print_opaque(printer, value);
    }
}

static Value to_representation(Jinja *jinja, Value value) {
    JsonStyle style = {.item_separator = JINJA_LITERAL(", "), .key_separator = JINJA_LITERAL(": ")};
    Printer printer = {.jinja = jinja, .style = &style, .out = JINJA_LITERAL("")};
    print_value(&printer, value);
    return printer.out;
}

Value jinja_to_string(Jinja *jinja, Value value) {
    if (value.kind == VALUE_STRING) return value;
    return value.kind == VALUE_UNDEFINED ? JINJA_LITERAL("") : to_representation(jinja, value);
}

Value jinja_to_json(Jinja *jinja, Value value, const JsonStyle *style) {
    Printer printer = {.jinja = jinja, .style = style, .is_json = true, .out = JINJA_LITERAL("")};
    print_value(&printer, value);
    return printer.out;
}

static Value format_argument(Jinja *jinja, Value values, size_t index) {
    if (index >= values.count) jinja_fail(jinja, "the format needs more arguments");
    return values.items[index];
}

// The blanks come first, or last if the width is negative.
static void append_padded(Jinja *jinja, Value *result, Value text, int64_t width) {
    int64_t length = width ? (int64_t)jinja_length(jinja, text) : 0;
    for (int64_t i = length; i < width; i++) jinja_append_text(jinja, result, TEXT(" "), false);
    jinja_append(jinja, result, text);
    for (int64_t i = -length; i > width; i--) jinja_append_text(jinja, result, TEXT(" "), false);
}

Value jinja_format_percent(Jinja *jinja, Value format, Value values) {
    if (values.kind != VALUE_TUPLE) {
        Value only = values;
        values = JINJA_EMPTY_LIST;
        jinja_push(jinja, &values, only);
    }
    Value result = JINJA_LITERAL("");
    size_t used_count = 0;
    for (size_t at;
         (at = jinja_find(jinja, format.text, TEXT("%"), SIDE_LEFT)) != JINJA_NOT_FOUND;) {
        bool has_width =
            text_starts_with(text_slice(format.text, at, format.text.size), TEXT("%*s"));
        Text field = text_slice(format.text, at, MIN(at + 2 + has_width, format.text.size));
        jinja_append(jinja, &result, jinja_substring(format, 0, at + text_is(field, "%%")));
        format = jinja_substring(format, at + field.size, format.text.size);
        if (text_is(field, "%%")) continue;
        if (!text_is_listed(field, "%s|%*s|%d|%r", '|')) jinja_unsupported(jinja, "format", field);
        int64_t width =
            has_width ? jinja_expect_integer(jinja, format_argument(jinja, values, used_count++))
                      : 0;
        Value value = format_argument(jinja, values, used_count++);
        if (text_is(field, "%d"))
            value = jinja_integer(jinja_expect_integer(jinja, value), value.from_user);
        if (text_is(field, "%r")) value = to_representation(jinja, value);
        append_padded(jinja, &result, jinja_to_string(jinja, value), width);
    }
    if (used_count < values.count) jinja_fail(jinja, "the format has too many arguments");
    jinja_append(jinja, &result, format);
    return result;
}

// `field` is what stands between the braces: nothing, one digit or a name.
static Value format_field(Jinja *jinja, Text field, Value positional, const Dict *keywords,
                          size_t *used_count) {
    if (!field.size) return format_argument(jinja, positional, (*used_count)++);
    if (field.size == 1 && field.data[0] >= '0' && field.data[0] <= '9')
        return format_argument(jinja, positional, (size_t)(field.data[0] - '0'));
    const Value *value = jinja_dict_find(jinja, keywords, jinja_string(field, false));
    if (!value) jinja_unsupported(jinja, "format field", field);
    return *value;
}

Value jinja_format_braces(Jinja *jinja, Value format, Value positional, const Dict *keywords) {
    Value result = JINJA_LITERAL("");
    Text text = format.text;
    size_t used_count = 0;
    for (size_t at = 0; at < text.size; at++) {
        bool is_brace = text.data[at] == '{' || text.data[at] == '}';
        bool is_doubled = is_brace && at + 1 < text.size && text.data[at + 1] == text.data[at];
        if (!is_brace || is_doubled) {
            jinja_append(jinja, &result, jinja_substring(format, at, at + 1));
            at += is_doubled;
            continue;
        }
        size_t size = jinja_find(jinja, text_slice(text, at, text.size), TEXT("}"), SIDE_LEFT);
        if (!size || size == JINJA_NOT_FOUND) jinja_fail(jinja, "the format has a lone brace");
        Text field = text_slice(text, at + 1, at + size);
        Value value = format_field(jinja, field, positional, keywords, &used_count);
        jinja_append(jinja, &result, jinja_to_string(jinja, value));
        at += size;
    }
    return result;
}
