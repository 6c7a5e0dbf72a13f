// Regular expressions as terms.
#include <ctype.h>
#include <utf8proc.h>

#include "base/common.h"
#include "engine/text/grammar/language.h"

enum { MAX_PATTERN_BYTES = 1 << 14, MAX_NESTING = 64, MAX_WORK = 1 << 21 };

// What parse_escape gives when it has added a whole class, such as \d, to the set.
enum { A_CLASS = LAST_CHARACTER + 1 };

enum { FLAG_IGNORE_CASE = 1, FLAG_DOT_IS_ANY = 2, FLAG_MULTILINE = 4 };

typedef struct {
    Languages *languages;
    Text rest;
    int nesting;
    long last_work; // classes may be large, so there is a limit beside the pattern's size
    unsigned flags;
    bool allows_subset;
    bool is_negated; // an odd number of [^ and (?! are open
    bool failed;
} Parser;

// Each ends at a range of zeros. The capital letter stands for the complement.
static const struct {
    char letter;
    Range ranges[11];
} classes[] = {
    {'d', {{'0', '9'}}},
    {'w', {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}}},
    {'s',
     {{'\t', '\r'},
      {' ', ' '},
      {0xa0, 0xa0},
      {0x1680, 0x1680},
      {0x2000, 0x200a},
      {0x2028, 0x2029},
      {0x202f, 0x202f},
      {0x205f, 0x205f},
      {0x3000, 0x3000}}},
};

static Term fail(Parser *parser) {
    parser->failed = true;
    parser->rest.size = 0;
    return TERM_NOTHING;
}

static void add_class(Buffer *set, const Range *ranges, bool negate) {
    Buffer class = {0};
    for (; ranges->high; ranges++) characters_add(&class, ranges->low, ranges->high);
    characters_normalize(&class, negate);
    buffer_append_text(set, buffer_text(&class));
    set->failed |= class.failed;
    buffer_free(&class);
}

// JavaScript, Python and Rust differ on \d, \w and \s. So these stand for what all have in them,
// and their complements for what none has.
static uint32_t add_shorthand(Parser *parser, Buffer *set, size_t number, bool negate) {
    static const Range disputed_blanks[] = {{0x1c, 0x1f}, {0x85, 0x85}, {0xfeff, 0xfeff}, {0}};
    static const char *const word_properties[] = {"L", "M", "N", "Pc"};
    Buffer class = {0};
    add_class(&class, classes[number].ranges, false);
    int letter = negate != parser->is_negated ? classes[number].letter : 0;
    if (letter == 's') add_class(&class, disputed_blanks, false);
    if (letter == 'd' || letter == 'w')
        language_add_property(parser->languages, TEXT("Cn"), &class);
    if (letter == 'd') language_add_property(parser->languages, TEXT("Nd"), &class);
    for (size_t i = 0; letter == 'w' && i < COUNT_OF(word_properties); i++)
        language_add_property(parser->languages, text_of(word_properties[i]), &class);
    language_add_set(parser->languages, language_set(parser->languages, &class, negate), set);
    return A_CLASS;
}

// A character that is unassigned here may have the property in a newer Unicode, so a complement
// leaves those out.
static uint32_t parse_property(Parser *parser, Buffer *set, bool negate) {
    const char *end =
        scan_word(&parser->rest, "{") ? memchr(parser->rest.data, '}', parser->rest.size) : NULL;
    Text name = text_slice(parser->rest, 0,
                           end ? (size_t)(end - parser->rest.data) : MIN(parser->rest.size, 1));
    parser->rest = text_slice(parser->rest, name.size + (end != NULL), parser->rest.size);
    Buffer class = {0};
    if (!language_add_property(parser->languages, name, &class)) fail(parser);
    if (negate != parser->is_negated) language_add_property(parser->languages, TEXT("Cn"), &class);
    language_add_set(parser->languages, language_set(parser->languages, &class, negate), set);
    return A_CLASS;
}

// What follows \x or \u: digits in braces, a fixed number of them, or a pair of surrogates.
static uint32_t parse_code(Parser *parser, size_t digit_count) {
    bool has_braces = scan_word(&parser->rest, "{");
    if (has_braces)
        for (digit_count = 1;
             digit_count < MIN(parser->rest.size, 6) && parser->rest.data[digit_count] != '}';)
            digit_count++;
    uint32_t value, low;
    if (!scan_hex(&parser->rest, digit_count, &value) ||
        (has_braces && !scan_word(&parser->rest, "}")) || value > LAST_CHARACTER)
        return fail(parser);
    if (value < FIRST_SURROGATE || value > LAST_SURROGATE) return value;
    bool is_pair = value < 0xdc00 && scan_word(&parser->rest, "\\u") &&
                   scan_hex(&parser->rest, 4, &low) && low >> 10 == 0xdc00 >> 10;
    return is_pair ? 0x10000 + ((value & 0x3ff) << 10 | (low & 0x3ff)) : fail(parser);
}

static uint32_t parse_escape(Parser *parser, Buffer *set) {
    static const char letters[] = "tnvfr"; // in the order of their codes
    uint32_t letter;
    if (!scan_character(&parser->rest, &letter)) return fail(parser);
    if (letter >= 0x80 || !isalnum((int)letter)) return letter;
    for (size_t i = 0; i < COUNT_OF(classes); i++)
        if (classes[i].letter == tolower((int)letter))
            return add_shorthand(parser, set, i, isupper((int)letter));
    const char *control = strchr(letters, (int)letter);
    if (control) return '\t' + (uint32_t)(control - letters);
    if (letter == '0' && !(parser->rest.size && isdigit((uint8_t)parser->rest.data[0]))) return 0;
    if (letter == 'p' || letter == 'P') return parse_property(parser, set, letter == 'P');
    return letter == 'x' || letter == 'u' ? parse_code(parser, letter == 'x' ? 2 : 4)
                                          : fail(parser);
}

// Frees `set`.
static Term end_set(Parser *parser, Buffer *set, bool negate) {
    enum { LAST_CASED = 0x1e943 };
    bool ignores_case = parser->flags & FLAG_IGNORE_CASE;
    if (ignores_case) characters_normalize(set, false);
    for (size_t i = ignores_case ? BUFFER_COUNT(set, Range) : 0; i-- > 0;) {
        Range range = BUFFER_ITEMS(set, Range)[i];
        for (int32_t at = (int32_t)range.low; at <= (int32_t)MIN(range.high, LAST_CASED); at++) {
            int32_t upper = utf8proc_toupper(at),
                    other = upper != at ? upper : utf8proc_tolower(at);
            bool is_mutual =
                at == (upper != at ? utf8proc_tolower(other) : utf8proc_toupper(other));
            if (other != at && is_mutual) characters_add(set, (uint32_t)other, (uint32_t)other);
        }
        parser->languages->work += MIN(range.high - range.low, LAST_CASED) / 8;
    }
    if (parser->languages->work > parser->last_work) fail(parser);
    return language_set(parser->languages, set, negate);
}

static uint32_t parse_character(Parser *parser, Buffer *set) {
    uint32_t character;
    if (scan_word(&parser->rest, "\\")) return parse_escape(parser, set);
    return scan_character(&parser->rest, &character) ? character : fail(parser);
}

static Term parse_class(Parser *parser) {
    static const char *const anything[] = {"\\s\\S]", "\\S\\s]", "\\w\\W]",
                                           "\\W\\w]", "\\d\\D]", "\\D\\d]"};
    for (size_t i = 0; i < COUNT_OF(anything); i++)
        if (scan_word(&parser->rest, anything[i])) return parser->languages->character;
    Buffer set = {0};
    bool negate = scan_word(&parser->rest, "^");
    parser->is_negated ^= negate;
    while (!parser->failed && !scan_word(&parser->rest, "]")) {
        if (scan_word(&parser->rest, "[:")) fail(parser); // dialects differ on POSIX classes
        uint32_t low = parse_character(parser, &set), high = low;
        if (parser->languages->work > parser->last_work) fail(parser);
        if (low == A_CLASS) continue;
        if (!text_starts_with(parser->rest, TEXT("-]")) && scan_word(&parser->rest, "-"))
            high = parse_character(parser, &set);
        characters_add(&set, low, high < low || high == A_CLASS ? fail(parser) : high);
    }
    parser->is_negated ^= negate;
    return end_set(parser, &set, negate);
}

static Term parse_choice(Parser *parser);

// Takes "?i", "?s-i" or the like off the text, if `end` follows it.
static bool parse_flags(Parser *parser, const char *end) {
    static const char letters[] = "ismu"; // in the order of their bits; u changes nothing
    Text rest = parser->rest;
    unsigned flags = parser->flags;
    if (!scan_word(&rest, "?")) return false;
    for (bool turns_off = false; !scan_word(&rest, end); rest = text_slice(rest, 1, rest.size)) {
        turns_off |= scan_word(&rest, "-");
        const char *letter = rest.size ? memchr(letters, rest.data[0], sizeof letters - 1) : NULL;
        if (!letter) return false;
        unsigned flag = 1u << (letter - letters);
        flags = turns_off ? flags & ~flag : flags | flag;
    }
    parser->rest = rest;
    parser->flags = flags;
    return true;
}

static Term parse_group(Parser *parser) {
    if (parse_flags(parser, ")")) return TERM_EMPTY; // they hold for the rest of the group around
    unsigned outer_flags = parser->flags;
    bool is_negative = scan_word(&parser->rest, "?!");
    bool looks_ahead = is_negative || scan_word(&parser->rest, "?=");
    if (!looks_ahead && (scan_word(&parser->rest, "?<") || scan_word(&parser->rest, "?P<"))) {
        for (uint32_t letter; !scan_word(&parser->rest, ">");)
            if (!scan_character(&parser->rest, &letter) || letter == '=' || letter == '!')
                return fail(parser);
    } else if (!looks_ahead) {
        parse_flags(parser, ":"); // any other '?' fails as a repetition of nothing
    }
    if (parser->nesting == MAX_NESTING) return fail(parser);
    parser->nesting++;
    parser->is_negated ^= is_negative;
    Term term = parse_choice(parser);
    parser->is_negated ^= is_negative;
    parser->nesting--;
    parser->flags = outer_flags;
    if (!scan_word(&parser->rest, ")")) return fail(parser);
    if (!looks_ahead) return term;
    Languages *languages = parser->languages;
    term = language_sequence(languages, term, languages->text);
    return language_ahead(languages, is_negative ? language_not(languages, term) : term);
}

// Under the flag m these match at each line too. To leave that out is safe only if nothing negates
// it.
static Term line_anchor(Parser *parser, Term anchor) {
    bool is_safe = parser->allows_subset && !parser->is_negated;
    return is_safe || !(parser->flags & FLAG_MULTILINE) ? anchor : fail(parser);
}

static Term parse_atom(Parser *parser) {
    static const Range line_ends[] = {{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}, {0}};
    uint32_t min, max;
    if (scan_repetition(&parser->rest, &min, &max) || scan_word(&parser->rest, "{,"))
        return fail(parser);
    if (scan_word(&parser->rest, "^")) return line_anchor(parser, TERM_START);
    if (scan_word(&parser->rest, "$")) return line_anchor(parser, TERM_END);
    if (scan_word(&parser->rest, "\\A")) return TERM_START;
    if (scan_word(&parser->rest, "\\z") || scan_word(&parser->rest, "\\Z")) return TERM_END;
    if (scan_word(&parser->rest, "(")) return parse_group(parser);
    if (scan_word(&parser->rest, "[")) return parse_class(parser);
    Buffer set = {0};
    if (scan_word(&parser->rest, ".")) {
        if (parser->flags & FLAG_DOT_IS_ANY) return parser->languages->character;
        add_class(&set, line_ends, true);
        return language_set(parser->languages, &set, false);
    }
    uint32_t character = parse_character(parser, &set);
    if (character != A_CLASS) characters_add(&set, character, character);
    return end_set(parser, &set, false);
}

static Term parse_repeated(Parser *parser) {
    Term term = parse_atom(parser);
    Text before = parser->rest;
    uint32_t min, max;
    if (!scan_repetition(&parser->rest, &min, &max)) return term;
    bool has_blank = memchr(before.data, ' ', before.size - parser->rest.size);
    if (has_blank || min > max || min > MAX_COUNT) return fail(parser);
    scan_word(&parser->rest, "?"); // a lazy repetition matches the same texts
    return language_repeat(parser->languages, term, min, max);
}

static Term parse_sequence(Parser *parser) {
    Buffer terms = {0};
    while (parser->rest.size && parser->rest.data[0] != '|' && parser->rest.data[0] != ')')
        buffer_append(&terms, &(Term){parse_repeated(parser)}, sizeof(Term));
    Term term = TERM_EMPTY;
    for (size_t i = BUFFER_COUNT(&terms, Term); i-- > 0;)
        term = language_sequence(parser->languages, BUFFER_ITEMS(&terms, Term)[i], term);
    parser->languages->failed |= terms.failed;
    buffer_free(&terms);
    return term;
}

static Term parse_choice(Parser *parser) {
    Term term = parse_sequence(parser);
    while (scan_word(&parser->rest, "|"))
        term = language_choice(parser->languages, parse_sequence(parser), term);
    return term;
}

static bool parse(Languages *languages, Text pattern, bool allows_subset, Term *term) {
    if (pattern.size > MAX_PATTERN_BYTES) return false;
    languages->work += (long)pattern.size;
    Parser parser = {.languages = languages,
                     .rest = pattern,
                     .last_work = languages->work + MAX_WORK,
                     .allows_subset = allows_subset};
    *term = parse_choice(&parser);
    return !parser.failed && !parser.rest.size;
}

bool language_parse(Languages *languages, Text pattern, Term *term) {
    return parse(languages, pattern, false, term);
}

bool language_parse_subset(Languages *languages, Text pattern, Term *term) {
    return parse(languages, pattern, true, term);
}

Term language_pattern(Languages *languages, const char *pattern) {
    Term term;
    return language_parse(languages, text_of(pattern), &term) ? term : TERM_NOTHING;
}
