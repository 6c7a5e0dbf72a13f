// Regular expressions as terms, and the string formats, which are written as such.
#include <ctype.h>

#include "base/common.h"
#include "engine/text/grammar/language.h"

enum { MAX_PATTERN_BYTES = 1 << 14, MAX_NESTING = 64 };

// What parse_escape gives when it has added a whole class, such as \d, to the set.
enum { A_CLASS = LAST_CHARACTER + 1 };

typedef struct {
    Languages *languages;
    Text rest;
    int nesting;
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
      {0x3000, 0x3000},
      {0xfeff, 0xfeff}}},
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

static uint32_t parse_escape(Parser *parser, Buffer *set) {
    static const char letters[] = "tnvfr"; // in the order of their codes
    uint32_t letter, value;
    if (!scan_character(&parser->rest, &letter)) return fail(parser);
    if (letter >= 0x80 || !isalnum((int)letter)) return letter;
    for (size_t i = 0; i < COUNT_OF(classes); i++) {
        if (classes[i].letter != tolower((int)letter)) continue;
        add_class(set, classes[i].ranges, isupper((int)letter));
        return A_CLASS;
    }
    const char *control = strchr(letters, (int)letter);
    if (control) return '\t' + (uint32_t)(control - letters);
    bool is_code = (letter == 'x' && scan_hex(&parser->rest, 2, &value)) ||
                   (letter == 'u' && scan_hex(&parser->rest, 4, &value));
    return is_code && (value < FIRST_SURROGATE || value > LAST_SURROGATE) ? value : fail(parser);
}

static uint32_t parse_character(Parser *parser, Buffer *set) {
    uint32_t character;
    if (scan_word(&parser->rest, "\\")) return parse_escape(parser, set);
    return scan_character(&parser->rest, &character) ? character : fail(parser);
}

static Term parse_class(Parser *parser) {
    Buffer set = {0};
    bool negate = scan_word(&parser->rest, "^");
    while (!parser->failed && !scan_word(&parser->rest, "]")) {
        if (scan_word(&parser->rest, "[:")) fail(parser); // dialects differ on POSIX classes
        uint32_t low = parse_character(parser, &set), high = low;
        if (low == A_CLASS) continue;
        if (!text_starts_with(parser->rest, TEXT("-]")) && scan_word(&parser->rest, "-"))
            high = parse_character(parser, &set);
        characters_add(&set, low, high < low || high == A_CLASS ? fail(parser) : high);
    }
    return language_set(parser->languages, &set, negate);
}

static Term parse_choice(Parser *parser);

static Term parse_group(Parser *parser) {
    if (scan_word(&parser->rest, "?<") || scan_word(&parser->rest, "?P<")) {
        for (uint32_t letter; !scan_word(&parser->rest, ">");)
            if (!scan_character(&parser->rest, &letter) || letter == '=' || letter == '!')
                return fail(parser);
    } else {
        scan_word(&parser->rest, "?:"); // any other '?' fails as a repetition of nothing
    }
    if (parser->nesting == MAX_NESTING) return fail(parser);
    parser->nesting++;
    Term term = parse_choice(parser);
    parser->nesting--;
    return scan_word(&parser->rest, ")") ? term : fail(parser);
}

static Term parse_atom(Parser *parser) {
    static const Range line_ends[] = {{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}, {0}};
    uint32_t min, max;
    if (scan_repetition(&parser->rest, &min, &max) || scan_word(&parser->rest, "{,"))
        return fail(parser);
    if (scan_word(&parser->rest, "^")) return TERM_START;
    if (scan_word(&parser->rest, "$")) return TERM_END;
    if (scan_word(&parser->rest, "(")) return parse_group(parser);
    if (scan_word(&parser->rest, "[")) return parse_class(parser);
    Buffer set = {0};
    if (scan_word(&parser->rest, ".")) {
        add_class(&set, line_ends, true);
    } else {
        uint32_t character = parse_character(parser, &set);
        if (character != A_CLASS) characters_add(&set, character, character);
    }
    return language_set(parser->languages, &set, false);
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

bool language_parse(Languages *languages, Text pattern, Term *term) {
    if (pattern.size > MAX_PATTERN_BYTES) return false;
    languages->work += (long)pattern.size;
    Parser parser = {.languages = languages, .rest = pattern};
    *term = parse_choice(&parser);
    return !parser.failed && !parser.rest.size;
}

// ---- Formats: the usual spellings of each, not all that its standard allows ----

#define LEAP_YEAR "([1-9]\\d(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00)"
#define MONTH_AND_DAY                                                                              \
    "((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
#define DATE "([1-9]\\d{3}-" MONTH_AND_DAY "|" LEAP_YEAR "-02-29)"
#define HOUR_AND_MINUTE "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME HOUR_AND_MINUTE ":[0-5]\\d(\\.\\d{1,6})?(Z|[+-]" HOUR_AND_MINUTE ")"
#define UNITS(a, b, c)                                                                             \
    "(\\d{1,6}" a "(\\d{1,6}" b "(\\d{1,6}" c ")?)?|\\d{1,6}" b "(\\d{1,6}" c ")?|\\d{1,6}" c ")"
#define DURATION_TIME "T" UNITS("H", "M", "S")
#define HEX "[0-9a-fA-F]"
#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define GROUP HEX "{1,4}"
#define GROUPS(colons) "(" GROUP "(:" GROUP "){0," #colons "})?"
#define GAP(before, after) GROUPS(before) "::" GROUPS(after)
#define LABEL "[a-zA-Z0-9](-?[a-zA-Z0-9])"
#define DOMAIN "(" LABEL "*\\.)+[a-zA-Z]{2,}"
#define URI_CHARACTER "([\\w.~!$&'()*+,;=:@/?-]|%" HEX HEX ")"

static const struct {
    const char *name, *pattern;
} formats[] = {
    {"date", DATE},
    {"time", TIME},
    {"date-time", DATE "T" TIME},
    {"duration", "P(" UNITS("Y", "M", "D") "(" DURATION_TIME ")?|" DURATION_TIME "|\\d{1,6}W)"},
    {"uuid", HEX "{8}(-" HEX "{4}){3}-" HEX "{12}"},
    {"email", "[\\w%+-]+(\\.[\\w%+-]+)*@" DOMAIN},
    {"hostname", "(" LABEL "{0,30}\\.){0,3}" LABEL "{0,30}"},
    {"ipv4", OCTET "(\\." OCTET "){3}"},
    {"ipv6", GROUP "(:" GROUP "){7}|" GAP(0, 5) "|" GAP(2, 3) "|" GAP(5, 0)},
    {"uri", "[a-z][a-z0-9+.-]*://" LABEL "*(\\." LABEL "*)*(:\\d{1,4})?([/?]" URI_CHARACTER
            "*)?(#" URI_CHARACTER "*)?"},
};

bool language_format(Languages *languages, Text name, Term *term) {
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (text_is(name, formats[i].name))
            return language_parse(languages, text_of(formats[i].pattern), term);
    return false;
}
