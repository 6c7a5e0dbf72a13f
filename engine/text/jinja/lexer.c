#include "engine/text/jinja/lexer.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "engine/text/jinja/strings.h"

typedef struct {
    Jinja *jinja;
    Text source; // a NUL follows, so looking one byte ahead is always safe
    const char *at, *end;
    const Lexeme **link;
} Lexer;

// Jinja reads CRLF and CR as LF, and drops one line break at the end.
static Text clean_source(Jinja *jinja, Text source) {
    if (source.size > JINJA_MAX_SOURCE_BYTES)
        jinja_fail(jinja, "the chat template exceeds the limit of %d bytes",
                   JINJA_MAX_SOURCE_BYTES);
    source = text_without_byte_order_mark(source);
    char *clean = JINJA_NEW(jinja, char, source.size + 1);
    size_t size = 0;
    for (size_t at = 0; at < source.size; at++) {
        if (text_starts_with(text_slice(source, at, source.size), TEXT("\r\n"))) continue;
        clean[size++] = source.data[at] == '\r' ? '\n' : source.data[at];
    }
    if (size && clean[size - 1] == '\n') clean[--size] = '\0';
    return (Text){clean, size};
}

static Text between(const char *start, const char *end) {
    return (Text){start, (size_t)(end - start)};
}

static void move_to(Lexer *lexer, const char *position) {
    for (; lexer->at < position; lexer->at++) lexer->jinja->line += *lexer->at == '\n';
}

static Lexeme *emit(Lexer *lexer, LexemeKind kind, Text text) {
    Lexeme *lexeme = JINJA_NEW(lexer->jinja, Lexeme, 1);
    *lexeme = (Lexeme){.kind = kind, .line = lexer->jinja->line, .text = text, .next = lexeme};
    *lexer->link = lexeme;
    lexer->link = &lexeme->next;
    return lexeme;
}

static Text strip(const Lexer *lexer, Text text, Side side) {
    return jinja_strip(lexer->jinja, jinja_string(text, false), JINJA_NONE, side).text;
}

static const char *after_space(const Lexer *lexer, const char *position) {
    return strip(lexer, between(position, lexer->end), SIDE_LEFT).data;
}

static bool is_at(const Lexer *lexer, const char *position, const char *word) {
    return text_starts_with(between(position, lexer->end), text_of(word));
}

// The position after an opening delimiter and its sign.
static const char *tag_inside(const char *tag) {
    return tag + 2 + (tag[2] == '-' || tag[2] == '+');
}

// If `delimiter` is at `position`, with or without a sign, where the text after it begins.
static const char *tag_end(const Lexer *lexer, const char *position, const char *delimiter) {
    bool is_output = delimiter[0] == '}';
    bool strips = *position == '-', keeps = *position == '+' && !is_output;
    if (!is_at(lexer, position + (strips || keeps), delimiter)) return NULL;
    position += 2 + (strips || keeps);
    if (strips) return after_space(lexer, position);
    return position + (!keeps && !is_output && *position == '\n');
}

// Emits the text before `tag`, less the white space that the tag takes away.
static void lex_text(Lexer *lexer, const char *tag) {
    Text text = between(lexer->at, tag);
    if (tag < lexer->end && tag[2] == '-') {
        text = strip(lexer, text, SIDE_RIGHT);
    } else if (tag < lexer->end && tag[1] != '{' && tag[2] != '+') {
        const char *line = tag;
        while (line > lexer->at && line[-1] != '\n') line--;
        bool starts_line = line == lexer->source.data || line[-1] == '\n';
        if (starts_line && after_space(lexer, line) == tag) text = between(lexer->at, line);
    }
    if (text.size) emit(lexer, LEXEME_TEXT, text);
    move_to(lexer, tag);
}

// If `tag` is a block tag that holds only `word`, the position of its closing delimiter.
static const char *lone_word_end(const Lexer *lexer, const char *tag, const char *word) {
    if (!is_at(lexer, tag, "{%")) return NULL;
    const char *position = after_space(lexer, tag_inside(tag));
    if (!is_at(lexer, position, word)) return NULL;
    position = after_space(lexer, position + strlen(word));
    return tag_end(lexer, position, "%}") ? position : NULL;
}

static void lex_raw(Lexer *lexer, const char *delimiter) {
    // Unlike any other block tag, this one keeps the line break after it.
    move_to(lexer, *delimiter == '%' ? delimiter + 2 : tag_end(lexer, delimiter, "%}"));
    for (const char *tag = lexer->at; tag < lexer->end; tag++) {
        const char *closing = lone_word_end(lexer, tag, "endraw");
        if (!closing) continue;
        lex_text(lexer, tag);
        return move_to(lexer, tag_end(lexer, closing, "%}"));
    }
    jinja_fail(lexer->jinja, "a raw block is never closed");
}

static void lex_comment(Lexer *lexer) {
    for (const char *position = tag_inside(lexer->at); position < lexer->end; position++) {
        const char *after = tag_end(lexer, position, "#}");
        if (after) return move_to(lexer, after);
    }
    jinja_fail(lexer->jinja, "a comment is never closed");
}

static int32_t lex_hexadecimal_escape(Lexer *lexer, size_t digit_count) {
    char digits[sizeof "0010ffff"] = {0};
    for (size_t i = 0; i < digit_count; i++) {
        if (!isxdigit((uint8_t)*lexer->at)) jinja_fail(lexer->jinja, "an escape is cut short");
        digits[i] = *lexer->at++;
    }
    long code_point = strtol(digits, NULL, 16);
    if (code_point > INT32_MAX || !utf8proc_codepoint_valid((int32_t)code_point))
        jinja_fail(lexer->jinja, "the escape %s is no character", digits);
    return (int32_t)code_point;
}

// The character that an escape stands for. An unknown escape is just a backslash.
static int32_t lex_escape(Lexer *lexer) {
    static const char letters[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    char letter = *lexer->at;
    if (letter == 'N') jinja_unsupported(lexer->jinja, "escape", TEXT("\\N"));
    if (letter == 'x' || letter == 'u' || letter == 'U') {
        lexer->at++;
        return lex_hexadecimal_escape(lexer, letter == 'x' ? 2 : letter == 'u' ? 4 : 8);
    }
    const char *known = memchr(letters, letter, sizeof letters - 1), *start = lexer->at;
    if (known) {
        lexer->at++;
        return meanings[known - letters];
    }
    int32_t octal = 0;
    while (lexer->at - start < 3 && *lexer->at >= '0' && *lexer->at <= '7')
        octal = octal * 8 + *lexer->at++ - '0';
    return lexer->at > start ? octal : '\\';
}

static void lex_string(Lexer *lexer) {
    Jinja *jinja = lexer->jinja;
    const char *start = lexer->at++;
    Lexeme *lexeme = emit(lexer, LEXEME_STRING, TEXT(""));
    lexeme->value = JINJA_LITERAL("");
    while (*lexer->at != *start) {
        if (lexer->at == lexer->end) {
            jinja->line = lexeme->line;
            jinja_fail(jinja, "a string is never closed");
        }
        if (is_at(lexer, lexer->at, "\\\n")) {
            move_to(lexer, lexer->at + 2);
        } else if (*lexer->at == '\\') {
            lexer->at++;
            jinja_append_character(jinja, &lexeme->value, lex_escape(lexer), false);
        } else {
            jinja_append_text(jinja, &lexeme->value, (Text){lexer->at, 1}, false);
            move_to(lexer, lexer->at + 1);
        }
    }
    lexeme->text = between(start, ++lexer->at);
}

static const char *after_digits(const char *position) {
    while (isdigit((uint8_t)position[*position == '_'])) position++;
    return position;
}

static void lex_number(Lexer *lexer) {
    const char *start = lexer->at, *whole_end = after_digits(start), *end = whole_end;
    if (start[-1] != '.') { // `rows.0.1` is two subscripts
        if (*end == '.' && isdigit((uint8_t)end[1])) end = after_digits(end + 1);
        if (*end == 'e' || *end == 'E') {
            const char *exponent = end + 1 + (end[1] == '+' || end[1] == '-');
            if (isdigit((uint8_t)*exponent)) end = after_digits(exponent);
        }
    }
    char *digits = JINJA_NEW(lexer->jinja, char, (size_t)(end - start) + 1);
    for (char *to = digits; lexer->at < end; lexer->at++)
        if (*lexer->at != '_') *to++ = *lexer->at;
    errno = 0;
    Value number = end == whole_end ? jinja_integer(strtoll(digits, NULL, 10), false)
                                    : jinja_float(strtod(digits, NULL), false);
    if (end == whole_end && errno) jinja_fail(lexer->jinja, "an integer exceeds 64 bits");
    emit(lexer, LEXEME_NUMBER, between(start, end))->value = number;
}

static bool is_name_byte(char byte) {
    return isalnum((uint8_t)byte) || byte == '_';
}

static void lex_name(Lexer *lexer) {
    const char *start = lexer->at;
    while (is_name_byte(*lexer->at)) lexer->at++;
    emit(lexer, LEXEME_NAME, between(start, lexer->at));
}

static void lex_symbol(Lexer *lexer) {
    static const char *const symbols[] = {"//", "**", "==", "!=", "<=", ">=", "+", "-", "*",
                                          "/",  "%",  "~",  "<",  ">",  "=",  ".", ":", "|",
                                          ",",  "(",  ")",  "[",  "]",  "{",  "}"};
    for (size_t i = 0; i < COUNT_OF(symbols); i++) {
        if (!is_at(lexer, lexer->at, symbols[i])) continue;
        lexer->at += emit(lexer, LEXEME_SYMBOL, text_of(symbols[i]))->text.size;
        return;
    }
    Text rest = between(lexer->at, lexer->end);
    jinja_fail(lexer->jinja, "unexpected character '%.*s'", (int)jinja_character_end(rest, 0),
               rest.data);
}

static void lex_tag(Lexer *lexer, const char *delimiter) {
    emit(lexer, LEXEME_SYMBOL, (Text){lexer->at, 2});
    move_to(lexer, tag_inside(lexer->at));
    int open_braces = 0; // inside a dict, }} closes no tag
    for (;;) {
        move_to(lexer, after_space(lexer, lexer->at));
        if (lexer->at == lexer->end) return;
        const char *after = open_braces ? NULL : tag_end(lexer, lexer->at, delimiter);
        if (after) {
            emit(lexer, LEXEME_SYMBOL, text_of(delimiter));
            return move_to(lexer, after);
        }
        char first = *lexer->at;
        if (first == '{') open_braces++;
        if (first == '}' && open_braces) open_braces--;
        if (first == '\'' || first == '"') {
            lex_string(lexer);
        } else if (isdigit((uint8_t)first)) {
            lex_number(lexer);
        } else if (is_name_byte(first)) {
            lex_name(lexer);
        } else {
            lex_symbol(lexer);
        }
    }
}

static bool opens_tag(const char *position) {
    return position[0] == '{' && (position[1] == '{' || position[1] == '%' || position[1] == '#');
}

const Lexeme *jinja_lex(Jinja *jinja, Text source) {
    const Lexeme *first = NULL;
    source = clean_source(jinja, source);
    Lexer lexer = {jinja, source, source.data, source.data + source.size, &first};
    jinja->line = 1;
    for (;;) {
        const char *tag = lexer.at;
        while (tag < lexer.end && !opens_tag(tag)) tag++;
        lex_text(&lexer, tag);
        if (tag == lexer.end) break;
        const char *raw_delimiter = lone_word_end(&lexer, tag, "raw");
        if (raw_delimiter) {
            lex_raw(&lexer, raw_delimiter);
        } else if (tag[1] == '#') {
            lex_comment(&lexer);
        } else {
            lex_tag(&lexer, tag[1] == '{' ? "}}" : "%}");
        }
    }
    emit(&lexer, LEXEME_END, TEXT("the end"));
    return first;
}
