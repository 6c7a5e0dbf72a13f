// Regular expressions as terms: ECMA-262's for schemas, and Rust's for custom tools.
#include <ctype.h>
#include <utf8proc.h>

#include "base/common.h"
#include "engine/text/grammar/language.h"

enum { MAX_PATTERN_BYTES = 1 << 14, MAX_NESTING = 64, MAX_WORK = 1 << 21 };

#define TOO_DEEP "groups that nest deeper than 64 levels"

// What parse_escape gives when it has added a whole class, such as \d, to the set.
enum { A_CLASS = LAST_CHARACTER + 1 };

enum {
    FLAG_IGNORE_CASE = 1,
    FLAG_DOT_IS_ANY = 2,
    FLAG_MULTILINE = 4,
    FLAG_UNICODE = 8,
    FLAG_VERBOSE = 16,
};

typedef struct {
    Languages *languages;
    Text rest;
    int nesting;
    long last_work; // classes may be large, so there is a limit beside the pattern's size
    unsigned flags;
    bool allows_subset;
    bool is_negated; // an odd number of [^ and (?! are open
    bool is_rust, is_terminal;
    int assertion_count; // anchors and look-aheads
    const char *fault;   // the first, or NULL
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

// The first and last character of each range, in turn. These are ASCII in Rust.
static const char *const posix_classes[][2] = {
    {"alnum", "09AZaz"},  {"alpha", "AZaz"},
    {"blank", "\t\t  "},  {"digit", "09"},
    {"graph", "!~"},      {"lower", "az"},
    {"print", " ~"},      {"punct", "!/:@[`{~"},
    {"space", "\t\r  "},  {"upper", "AZ"},
    {"word", "09AZ__az"}, {"xdigit", "09AFaf"},
    {"ascii", "\1\177"},  {"cntrl", "\1\37\177\177"}, // and NUL
};

static Term fail(Parser *parser, const char *fault) {
    if (!parser->fault) parser->fault = fault;
    parser->rest.size = 0;
    return TERM_NOTHING;
}

static void check_work(Parser *parser) {
    if (parser->languages->work > parser->last_work) fail(parser, "too many large classes");
}

// Under the flag x, blanks and comments mean nothing.
static void skip_verbose(Parser *parser) {
    while (parser->flags & FLAG_VERBOSE && parser->rest.size) {
        if (parser->rest.data[0] == '#') {
            text_take_until(&parser->rest, '\n');
        } else if (isspace((uint8_t)parser->rest.data[0])) {
            parser->rest = text_slice(parser->rest, 1, parser->rest.size);
        } else {
            return;
        }
    }
}

// Frees `class`.
static uint32_t add_set(Parser *parser, Buffer *set, Buffer *class, bool negate) {
    language_add_set(parser->languages, language_set(parser->languages, class, negate), set);
    return A_CLASS;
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
// and their complements for what none has. But a Rust pattern's \w takes in all scripts.
static uint32_t add_shorthand(Parser *parser, Buffer *set, size_t number, bool negate) {
    static const Range disputed_blanks[] = {{0x1c, 0x1f}, {0x85, 0x85}, {0xfeff, 0xfeff}, {0}};
    static const char *const word_properties[] = {"L", "M", "N", "Pc"};
    static const char *const rust_word_properties[] = {"L", "M", "Nd", "Pc"};
    // Rust also counts the two joiners, and letters in circles and squares.
    static const Range word_symbols[] = {
        {0x200c, 0x200d}, {0x24b6, 0x24e9}, {0x1f130, 0x1f189}, {0}};
    Buffer class = {0};
    add_class(&class, classes[number].ranges, false);
    int letter = negate != parser->is_negated ? classes[number].letter : 0;
    bool is_rust_word =
        parser->is_rust && parser->flags & FLAG_UNICODE && classes[number].letter == 'w';
    for (size_t i = 0; is_rust_word && !letter && i < COUNT_OF(rust_word_properties); i++)
        language_add_property(parser->languages, text_of(rust_word_properties[i]), &class);
    if (letter == 'w') add_class(&class, word_symbols, false);
    if (letter == 's') add_class(&class, disputed_blanks, false);
    if (letter == 'd' || letter == 'w')
        language_add_property(parser->languages, TEXT("Cn"), &class);
    if (letter == 'd') language_add_property(parser->languages, TEXT("Nd"), &class);
    for (size_t i = 0; letter == 'w' && i < COUNT_OF(word_properties); i++)
        language_add_property(parser->languages, text_of(word_properties[i]), &class);
    return add_set(parser, set, &class, negate);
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
    if (!language_add_property(parser->languages, name, &class))
        fail(parser, "an unknown property");
    if (negate != parser->is_negated) language_add_property(parser->languages, TEXT("Cn"), &class);
    return add_set(parser, set, &class, negate);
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
        return fail(parser, "a malformed character code");
    if (value < FIRST_SURROGATE || value > LAST_SURROGATE) return value;
    bool is_pair = value < 0xdc00 && scan_word(&parser->rest, "\\u") &&
                   scan_hex(&parser->rest, 4, &low) && low >> 10 == 0xdc00 >> 10;
    return is_pair ? 0x10000 + ((value & 0x3ff) << 10 | (low & 0x3ff))
                   : fail(parser, "a lone surrogate");
}

static uint32_t parse_escape(Parser *parser, Buffer *set) {
    static const char letters[] = "tnvfr"; // in the order of their codes
    uint32_t letter;
    if (!scan_character(&parser->rest, &letter)) return fail(parser, "a backslash at its end");
    if (letter == 'b' || letter == 'B' || (parser->is_rust && (letter == '<' || letter == '>')))
        return fail(parser, "a word boundary");
    if (letter >= 0x80 || !isalnum((int)letter)) return letter;
    for (size_t i = 0; i < COUNT_OF(classes); i++)
        if (classes[i].letter == tolower((int)letter))
            return add_shorthand(parser, set, i, isupper((int)letter));
    const char *control = strchr(letters, (int)letter);
    if (control) return '\t' + (uint32_t)(control - letters);
    if (letter == '0' && !(parser->rest.size && isdigit((uint8_t)parser->rest.data[0]))) return 0;
    if (letter == 'p' || letter == 'P') return parse_property(parser, set, letter == 'P');
    if (letter == 'x' || letter == 'u') return parse_code(parser, letter == 'x' ? 2 : 4);
    if (parser->is_rust && letter == 'U') return parse_code(parser, 8);
    if (parser->is_rust && letter == 'a') return '\a';
    return fail(parser, isdigit((int)letter) ? "a back-reference" : "an unknown escape");
}

// Some letters, such as the Kelvin sign, have another case that does not lead back to them. To
// leave them out is safe unless the set is negated. `set` is normalized.
static void add_one_way_cases(Parser *parser, Buffer *set) {
    enum { LAST_ONE_WAY = 0x212b };
    size_t count = BUFFER_COUNT(set, Range);
    for (int32_t at = 0; at <= LAST_ONE_WAY; at++) {
        uint32_t lower = (uint32_t)utf8proc_tolower(utf8proc_toupper(at));
        if (lower != (uint32_t)at && characters_have(BUFFER_ITEMS(set, Range), count, lower))
            characters_add(set, (uint32_t)at, (uint32_t)at);
    }
    parser->languages->work += LAST_ONE_WAY / 8 * (1 + (long)count / 8);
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
    if (ignores_case && negate != parser->is_negated) {
        characters_normalize(set, false);
        add_one_way_cases(parser, set);
    }
    check_work(parser);
    return language_set(parser->languages, set, negate);
}

static uint32_t parse_character(Parser *parser, Buffer *set) {
    uint32_t character;
    if (scan_word(&parser->rest, "\\")) return parse_escape(parser, set);
    return scan_character(&parser->rest, &character) ? character
                                                     : fail(parser, "a class that is not closed");
}

static Term parse_class(Parser *parser);

// What follows "[:" in a class.
static void parse_posix_class(Parser *parser, Buffer *set) {
    bool negate = scan_word(&parser->rest, "^");
    Text name = text_take_until(&parser->rest, ':');
    for (size_t i = 0; parser->is_rust && i < COUNT_OF(posix_classes); i++) {
        if (!text_is(name, posix_classes[i][0]) || !scan_word(&parser->rest, "]")) continue;
        Buffer class = {0};
        for (const char *ends = posix_classes[i][1]; *ends; ends += 2)
            characters_add(&class, ends[0] == 1 ? 0 : (uint8_t)ends[0], (uint8_t)ends[1]);
        language_add_set(parser->languages, end_set(parser, &class, negate), set);
        return;
    }
    fail(parser, "an unknown POSIX class"); // the other dialects differ on all of them
}

static bool at_set_operator(const Parser *parser) {
    Text rest = parser->rest;
    return parser->is_rust &&
           (scan_word(&rest, "&&") || scan_word(&rest, "--") || scan_word(&rest, "~~"));
}

static void parse_class_item(Parser *parser, Buffer *set) {
    if (scan_word(&parser->rest, "[:")) {
        parse_posix_class(parser, set);
    } else if (parser->is_rust && scan_word(&parser->rest, "[")) {
        language_add_set(parser->languages, parse_class(parser), set);
    } else {
        uint32_t low = parse_character(parser, set), high = low;
        if (low == A_CLASS) return;
        if (!text_starts_with(parser->rest, TEXT("-]")) && !at_set_operator(parser) &&
            scan_word(&parser->rest, "-"))
            high = parse_character(parser, set);
        if (high < low || high == A_CLASS) high = fail(parser, "a malformed range");
        characters_add(set, low, high);
    }
}

// Up to the end of the class, or one of Rust's operators.
static void parse_class_items(Parser *parser, Buffer *set) {
    for (skip_verbose(parser);
         !parser->fault && !text_starts_with(parser->rest, TEXT("]")) && !at_set_operator(parser);
         skip_verbose(parser)) {
        parse_class_item(parser, set);
        check_work(parser);
    }
}

// Takes "&&" or "--" and the items after it, and keeps of `set` what they leave.
static void parse_set_operation(Parser *parser, Buffer *set) {
    bool subtracts = scan_word(&parser->rest, "--");
    if (!subtracts && !scan_word(&parser->rest, "&&")) fail(parser, "the operator ~~");
    Buffer operand = {0}, dropped = {0};
    parser->is_negated ^= subtracts;
    parse_class_items(parser, &operand);
    parser->is_negated ^= subtracts;
    language_add_set(parser->languages, end_set(parser, &operand, !subtracts), &dropped);
    language_add_set(parser->languages, end_set(parser, set, true), &dropped);
    add_set(parser, set, &dropped, true);
}

static Term parse_class(Parser *parser) {
    static const char *const anything[] = {"\\s\\S]", "\\S\\s]", "\\w\\W]",
                                           "\\W\\w]", "\\d\\D]", "\\D\\d]"};
    for (size_t i = 0; i < COUNT_OF(anything); i++)
        if (scan_word(&parser->rest, anything[i])) return parser->languages->character;
    if (parser->is_rust && parser->nesting == MAX_NESTING) return fail(parser, TOO_DEEP);
    Buffer set = {0};
    bool negate = scan_word(&parser->rest, "^");
    if (parser->is_rust && scan_word(&parser->rest, "]")) characters_add(&set, ']', ']');
    while (at_set_operator(parser) && scan_word(&parser->rest, "-")) characters_add(&set, '-', '-');
    parser->nesting++;
    parser->is_negated ^= negate;
    parse_class_items(parser, &set);
    while (!parser->fault && !scan_word(&parser->rest, "]")) parse_set_operation(parser, &set);
    parser->is_negated ^= negate;
    parser->nesting--;
    return end_set(parser, &set, negate);
}

static Term parse_choice(Parser *parser);

// Takes "?i", "?s-i" or the like off the text, if `end` follows it.
static bool parse_flags(Parser *parser, const char *end) {
    static const char letters[] = "ismuxU"; // in the order of their bits; the last two are Rust's
    size_t letter_count = parser->is_rust && !parser->is_terminal ? 6 : parser->is_rust ? 5 : 4;
    Text rest = parser->rest;
    unsigned flags = parser->flags;
    if (!scan_word(&rest, "?")) return false;
    for (bool turns_off = false; !scan_word(&rest, end); rest = text_slice(rest, 1, rest.size)) {
        turns_off |= scan_word(&rest, "-");
        const char *letter = rest.size ? memchr(letters, rest.data[0], letter_count) : NULL;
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
                return fail(parser, "look-behind");
    } else if (!looks_ahead && !parse_flags(parser, ":") && scan_word(&parser->rest, "?")) {
        return fail(parser, "an unknown flag or kind of group");
    }
    if (looks_ahead && parser->is_terminal) return fail(parser, "look-ahead");
    if (parser->nesting == MAX_NESTING) return fail(parser, TOO_DEEP);
    parser->nesting++;
    parser->is_negated ^= is_negative;
    Term term = parse_choice(parser);
    parser->is_negated ^= is_negative;
    parser->nesting--;
    parser->flags = outer_flags;
    if (!scan_word(&parser->rest, ")")) return fail(parser, "a group that is not closed");
    if (!looks_ahead) return term;
    parser->assertion_count++;
    Languages *languages = parser->languages;
    term = language_sequence(languages, term, languages->text);
    return language_ahead(languages, is_negative ? language_not(languages, term) : term);
}

// Under the flag m these match at each line too. To leave that out is safe only if nothing negates
// it.
static Term line_anchor(Parser *parser, Term anchor) {
    bool is_safe = parser->allows_subset && !parser->is_negated;
    return is_safe || !(parser->flags & FLAG_MULTILINE)
               ? anchor
               : fail(parser, "an anchor under the flag m");
}

static Term parse_atom(Parser *parser) {
    static const Range line_ends[] = {{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}, {0}};
    static const Range line_feed[] = {{'\n', '\n'}, {0}};
    uint32_t min, max;
    if (scan_word(&parser->rest, "{,")) return fail(parser, "a repetition without a minimum");
    if (scan_repetition(&parser->rest, &min, &max)) return fail(parser, "a repetition of nothing");
    if (scan_word(&parser->rest, "^")) return line_anchor(parser, TERM_START);
    if (scan_word(&parser->rest, "$")) return line_anchor(parser, TERM_END);
    if (scan_word(&parser->rest, "\\A")) return TERM_START;
    if (scan_word(&parser->rest, "\\z") || scan_word(&parser->rest, "\\Z")) return TERM_END;
    if (scan_word(&parser->rest, "(")) return parse_group(parser);
    if (scan_word(&parser->rest, "[")) return parse_class(parser);
    Buffer set = {0};
    if (scan_word(&parser->rest, ".")) {
        if (parser->flags & FLAG_DOT_IS_ANY) return parser->languages->character;
        add_class(&set, parser->is_rust ? line_feed : line_ends, true);
        return language_set(parser->languages, &set, false);
    }
    uint32_t character = parse_character(parser, &set);
    if (character != A_CLASS) characters_add(&set, character, character);
    return end_set(parser, &set, false);
}

// Only Rust lets one repetition follow another.
static Term parse_repeated(Parser *parser) {
    Term term = parse_atom(parser);
    parser->assertion_count += term == TERM_START || term == TERM_END;
    do {
        skip_verbose(parser);
        Text before = parser->rest;
        uint32_t min, max;
        if (!scan_repetition(&parser->rest, &min, &max)) break;
        bool has_blank = memchr(before.data, ' ', before.size - parser->rest.size);
        if ((has_blank && !parser->is_rust) || min > max || min > MAX_COUNT)
            return fail(parser, "a malformed repetition");
        // A lazy repetition matches the same whole texts.
        if (scan_word(&parser->rest, "?") && parser->is_terminal)
            return fail(parser, "a lazy repetition");
        term = language_repeat(parser->languages, term, min, max);
    } while (parser->is_rust);
    return term;
}

static void drop_anchor(Parser *parser, Term *term, Term anchor) {
    if (*term != anchor) return;
    *term = TERM_EMPTY;
    parser->assertion_count--;
}

static Term parse_sequence(Parser *parser) {
    Buffer terms = {0};
    skip_verbose(parser);
    while (parser->rest.size && parser->rest.data[0] != '|' && parser->rest.data[0] != ')') {
        Term term = parse_repeated(parser);
        if (term != TERM_EMPTY) buffer_append(&terms, &term, sizeof term);
    }
    // Anchors around a whole match say nothing, and without them large counts cost nothing.
    if (parser->is_rust && !parser->nesting && terms.size) {
        drop_anchor(parser, BUFFER_ITEMS(&terms, Term), TERM_START);
        drop_anchor(parser, BUFFER_ITEMS(&terms, Term) + BUFFER_COUNT(&terms, Term) - 1, TERM_END);
    }
    return language_sequence_of(parser->languages, &terms);
}

static Term parse_choice(Parser *parser) {
    Term term = parse_sequence(parser);
    while (scan_word(&parser->rest, "|"))
        term = language_choice(parser->languages, parse_sequence(parser), term);
    return term;
}

static bool parse(Parser *parser, Term *term) {
    if (parser->rest.size > MAX_PATTERN_BYTES) return fail(parser, "more than 16384 bytes");
    parser->languages->work += (long)parser->rest.size;
    parser->last_work = parser->languages->work + MAX_WORK;
    *term = parse_choice(parser);
    if (parser->rest.size) fail(parser, "a ')' that closes nothing");
    return !parser->fault;
}

bool language_parse(Languages *languages, Text pattern, Term *term) {
    return parse(&(Parser){languages, pattern}, term);
}

bool language_parse_subset(Languages *languages, Text pattern, Term *term) {
    return parse(&(Parser){languages, pattern, .allows_subset = true}, term);
}

RustPattern language_parse_rust(Languages *languages, Text pattern, bool is_terminal) {
    Parser parser = {languages, pattern, .flags = FLAG_UNICODE, .is_rust = true,
                     .is_terminal = is_terminal};
    Term term = TERM_NOTHING;
    parse(&parser, &term);
    return (RustPattern){term, !parser.assertion_count, parser.fault};
}

Term language_pattern(Languages *languages, const char *pattern) {
    Term term;
    return language_parse(languages, text_of(pattern), &term) ? term : TERM_NOTHING;
}
