// Reads the dialect of Lark that OpenAI's custom tools use. There is no lexer: a terminal is a rule
// inside which nothing is ignored. What only shapes Lark's tree, such as an alias, is passed over.
//
// After a fault the reader has no text left and gives TERM_NOTHING, so it unwinds alone.
#include <ctype.h>
#include <utf8proc.h>

#include "base/common.h"
#include "engine/text/grammar/cfg.h"

enum { MAX_NESTING = 64 };

#define UNSIGNED_FLOAT "([0-9]+\\.[0-9]*|\\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+"

// What `%import common` offers.
static const char *const common_terminals[][2] = {
    {"DIGIT", "[0-9]"},
    {"HEXDIGIT", "[[:xdigit:]]"},
    {"INT", "[0-9]+"},
    {"SIGNED_INT", "[-+]?[0-9]+"},
    {"DECIMAL", "[0-9]+\\.[0-9]*|\\.[0-9]+"},
    {"_EXP", "[eE][-+]?[0-9]+"},
    {"FLOAT", UNSIGNED_FLOAT},
    {"SIGNED_FLOAT", "[-+]?(" UNSIGNED_FLOAT ")"},
    {"NUMBER", "[0-9]+|" UNSIGNED_FLOAT},
    {"SIGNED_NUMBER", "[-+]?([0-9]+|" UNSIGNED_FLOAT ")"},
    {"ESCAPED_STRING", "\"([^\"\\\\\\n]|\\\\.)*\""},
    {"LCASE_LETTER", "[[:lower:]]"},
    {"UCASE_LETTER", "[[:upper:]]"},
    {"LETTER", "[[:alpha:]]"},
    {"WORD", "[[:alpha:]]+"},
    {"CNAME", "[[:alpha:]_][[:word:]]*"},
    {"WS_INLINE", "[[:blank:]]+"},
    {"WS", "[ \\t\\f\\r\\n]+"},
    {"CR", "\\r"},
    {"LF", "\\n"},
    {"NEWLINE", "(\\r?\\n)+"},
    {"SH_COMMENT", "#.*"},
    {"CPP_COMMENT", "//.*"},
    {"C_COMMENT", "/\\*([^*]|\\*+[^*/])*\\*+/"},
    {"SQL_COMMENT", "--.*"},
};

// What starts a construct that cannot be enforced, and its name.
static const char *const refused[][2] = {
    {"<", "a special token"},  {"@", "a reference to another grammar"},
    {"&", "the operator &"},   {"~", "the operator ~"},
    {"{", "a template"},       {"::", "a parametric rule"},
    {"[", "a rule's options"},
};

typedef struct {
    Term rule;
    bool is_defined;
    const char *first_use;
} Symbol;

typedef struct {
    Cfg *cfg;
    Languages *languages;
    Text rest;
    Interner names;
    Buffer symbols; // one for each name
    Term ignored;   // the rule for what %ignore lists
    Term gap;       // what may follow a terminal
    bool in_terminal;
    int nesting;
    const char *fault; // where reading failed, or NULL
} Reader;

static Term stop(Reader *reader) {
    if (!reader->fault) reader->fault = reader->rest.data;
    reader->rest.size = 0;
    return TERM_NOTHING;
}

#define FAIL(reader, ...) (CFG_FAIL((reader)->cfg, ERROR_INVALID, __VA_ARGS__), stop(reader))
#define REFUSE(reader, format, ...)                                                                \
    (CFG_FAIL((reader)->cfg, ERROR_UNSUPPORTED, format " cannot be enforced", __VA_ARGS__),        \
     stop(reader))

// ---- Words ----

static bool at(const Reader *reader, const char *word) {
    return text_starts_with(reader->rest, text_of(word));
}

static Text take_while(Reader *reader, const char *others, bool also_alphanumeric) {
    Text start = reader->rest;
    size_t size = 0;
    while (size < start.size && start.data[size] &&
           (strchr(others, start.data[size]) ||
            (also_alphanumeric && isalnum((uint8_t)start.data[size]))) &&
           !text_starts_with(text_slice(start, size, start.size), TEXT("->")))
        size++;
    reader->rest = text_slice(start, size, start.size);
    return text_slice(start, 0, size);
}

// Blanks, comments, and line ends that a backslash escapes.
static void skip_blanks(Reader *reader, bool also_lines) {
    do {
        take_while(reader, " \t\r", false);
        if (!at(reader, "#") && !at(reader, "//")) continue;
        const char *end = memchr(reader->rest.data, '\n', reader->rest.size);
        size_t size = end ? (size_t)(end - reader->rest.data) : reader->rest.size;
        reader->rest = text_slice(reader->rest, size, reader->rest.size);
    } while (scan_word(&reader->rest, "\\\n") || scan_word(&reader->rest, "\\\r\n") ||
             (also_lines && scan_word(&reader->rest, "\n")));
}

static bool take(Reader *reader, const char *word) {
    skip_blanks(reader, reader->nesting);
    return scan_word(&reader->rest, word);
}

static Text take_name(Reader *reader) {
    skip_blanks(reader, reader->nesting);
    return take_while(reader, "_-", true);
}

static Term fail_unexpected(Reader *reader, const char *expected) {
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        if (at(reader, refused[i][0])) return REFUSE(reader, "%s", refused[i][1]);
    if (!scan_word(&reader->rest, "%")) return FAIL(reader, "expected %s", expected);
    Text name = take_name(reader);
    return REFUSE(reader, "%%%.*s", TEXT_ARGS(name));
}

static bool is_terminal(Text name) {
    while (scan_word(&name, "_")) continue;
    return name.size && isupper((uint8_t)name.data[0]);
}

// Valid until the next call. NULL if memory runs out.
static Symbol *find_symbol(Reader *reader, Text name) {
    uint32_t id = interner_add(&reader->names, name.data, name.size);
    reader->languages->failed |= reader->names.failed;
    Symbol *symbol = CFG_ITEM(reader->cfg, &reader->symbols, Symbol, id);
    if (symbol && !symbol->rule)
        *symbol = (Symbol){cfg_add_rule(reader->cfg), false, reader->rest.data};
    return symbol;
}

// ---- Strings and regular expressions ----

// A backslash before any other character stays, as in Python.
static uint32_t read_character(Reader *reader) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    uint32_t character, low;
    if (at(reader, "\n") || !scan_character(&reader->rest, &character))
        return FAIL(reader, "a string is not closed");
    if (character != '\\' || !reader->rest.size) return character;
    const char *letter = memchr(letters, reader->rest.data[0], sizeof letters - 1);
    if (letter) {
        reader->rest = text_slice(reader->rest, 1, reader->rest.size);
        return (uint8_t)meanings[letter - letters];
    }
    size_t digit_count = scan_word(&reader->rest, "x")   ? 2
                         : scan_word(&reader->rest, "u") ? 4
                         : scan_word(&reader->rest, "U") ? 8
                                                         : 0;
    if (!digit_count) return character;
    bool ok = scan_hex(&reader->rest, digit_count, &character);
    if (ok && character >> 10 == FIRST_SURROGATE >> 10 && scan_word(&reader->rest, "\\u") &&
        scan_hex(&reader->rest, 4, &low) && low >> 10 == LAST_SURROGATE >> 10)
        character = 0x10000 + ((character & 0x3ff) << 10 | (low & 0x3ff));
    return ok && character <= LAST_CHARACTER && utf8proc_codepoint_valid((int32_t)character)
               ? character
               : FAIL(reader, "an escape names no character");
}

// Frees `pattern`.
static Term add_pattern(Reader *reader, Buffer *pattern) {
    reader->languages->failed |= pattern->failed;
    Term term = cfg_read_regex(reader->cfg, buffer_text(pattern), true);
    buffer_free(pattern);
    return reader->cfg->failed ? stop(reader) : term;
}

static Term read_range(Reader *reader, Text start) {
    uint32_t low = 0;
    bool ok = scan_character(&start, &low) && !start.size && take(reader, "\"");
    uint32_t high = ok ? read_character(reader) : 0;
    return ok && scan_word(&reader->rest, "\"") && low <= high
               ? language_range(reader->languages, low, high)
               : FAIL(reader, "a range must go from one character to a later one");
}

static Term add_in_any_case(Reader *reader, Text text) {
    Buffer pattern = {0};
    buffer_append_text(&pattern, TEXT("(?i)"));
    for (size_t i = 0; i < text.size; i++) {
        char byte = text.data[i];
        if (byte && strchr("\\.+*?()|[]{}^$", byte)) buffer_append_text(&pattern, TEXT("\\"));
        buffer_append(&pattern, &byte, 1);
    }
    return add_pattern(reader, &pattern);
}

static Term read_string(Reader *reader) {
    Buffer text = {0};
    while (!reader->fault && !scan_word(&reader->rest, "\"")) {
        uint8_t bytes[4];
        buffer_append(&text, bytes,
                      (size_t)utf8proc_encode_char((int32_t)read_character(reader), bytes));
    }
    reader->languages->failed |= text.failed;
    Term term = scan_word(&reader->rest, "i") ? add_in_any_case(reader, buffer_text(&text))
                : take(reader, "..")          ? read_range(reader, buffer_text(&text))
                                     : language_literal(reader->languages, buffer_text(&text));
    buffer_free(&text);
    return term;
}

static Term read_regex(Reader *reader) {
    Text rest = reader->rest;
    size_t size = 0;
    while (size < rest.size && rest.data[size] != '/') size += rest.data[size] == '\\' ? 2 : 1;
    if (size >= rest.size) return FAIL(reader, "a regular expression is not closed");
    reader->rest = text_slice(rest, size + 1, rest.size);
    Text flags = take_while(reader, "imslux", false);
    Buffer pattern = {0};
    buffer_printf(&pattern, "(?%.*s)", TEXT_ARGS(flags));
    buffer_append(&pattern, rest.data, size);
    return add_pattern(reader, &pattern);
}

// ---- Expressions ----

static Term read_choice(Reader *reader);

static Term read_group(Reader *reader, const char *end) {
    if (reader->nesting == MAX_NESTING)
        return FAIL(reader, "groups nest deeper than %d levels", MAX_NESTING);
    reader->nesting++;
    Term term = read_choice(reader);
    if (!take(reader, end)) FAIL(reader, "expected '%s'", end);
    reader->nesting--;
    return term;
}

static Term with_gap(Reader *reader, Term terminal) {
    return reader->in_terminal ? terminal
                               : language_sequence(reader->languages, terminal, reader->gap);
}

static Term read_atom(Reader *reader) {
    if (take(reader, "(")) return read_group(reader, ")");
    if (take(reader, "[")) return language_repeat(reader->languages, read_group(reader, "]"), 0, 1);
    if (take(reader, "\"")) return with_gap(reader, read_string(reader));
    if (take(reader, "/")) return with_gap(reader, read_regex(reader));
    Text name = take_name(reader);
    if (!name.size)
        return fail_unexpected(reader, "a name, a string, a regular expression or a group");
    if (reader->in_terminal && !is_terminal(name))
        return FAIL(reader, "a terminal cannot hold the rule '%.*s'", TEXT_ARGS(name));
    const Symbol *symbol = find_symbol(reader, name);
    Term rule = symbol ? symbol->rule : TERM_NOTHING;
    return is_terminal(name) ? with_gap(reader, rule) : rule;
}

static bool take_count(Reader *reader, uint32_t *count) {
    skip_blanks(reader, reader->nesting);
    return scan_count(&reader->rest, count);
}

// One of * + ? {m} {m,} {m,n} {,n} ~m ~m..n
static bool take_repetition(Reader *reader, Range *counts) {
    skip_blanks(reader, reader->nesting);
    if (scan_repetition(&reader->rest, &counts->low, &counts->high)) return true;
    Text start = reader->rest;
    counts->low = 0;
    if (take(reader, "{") && take(reader, ",") && take_count(reader, &counts->high) &&
        take(reader, "}"))
        return true;
    reader->rest = start;
    if (take(reader, "~") && take_count(reader, &counts->low)) {
        counts->high = counts->low;
        if (!take(reader, "..") || take_count(reader, &counts->high)) return true;
    }
    reader->rest = start;
    return false;
}

static Term read_repeated(Reader *reader) {
    Term term = read_atom(reader);
    for (Range counts; take_repetition(reader, &counts);) {
        if (counts.low > counts.high) return FAIL(reader, "a repetition's counts run backwards");
        if (counts.low > MAX_COUNT)
            return FAIL(reader, "a repetition count is above %d", MAX_COUNT);
        term = language_repeat(reader->languages, term, counts.low, counts.high);
    }
    return cfg_spend(reader->cfg, 1) ? term : stop(reader);
}

static bool at_sequence_end(Reader *reader) {
    skip_blanks(reader, reader->nesting);
    return !reader->rest.size || at(reader, "\n") || at(reader, "|") || at(reader, ")") ||
           at(reader, "]") || at(reader, "->");
}

static Term read_sequence(Reader *reader) {
    Buffer terms = {0};
    while (!at_sequence_end(reader))
        buffer_append(&terms, &(Term){read_repeated(reader)}, sizeof(Term));
    if (take(reader, "->") && !take_name(reader).size) FAIL(reader, "expected a name after '->'");
    return language_sequence_of(reader->languages, &terms);
}

// A line that starts with '|' goes on with the rule before it.
static bool take_bar(Reader *reader) {
    Text start = reader->rest;
    skip_blanks(reader, true);
    if (scan_word(&reader->rest, "|")) return true;
    reader->rest = start;
    return false;
}

static Term read_choice(Reader *reader) {
    Buffer terms = {0};
    do buffer_append(&terms, &(Term){read_sequence(reader)}, sizeof(Term));
    while (take_bar(reader));
    Term term = cfg_choice_of(reader->cfg, BUFFER_ITEMS(&terms, Term), BUFFER_COUNT(&terms, Term));
    reader->languages->failed |= terms.failed;
    buffer_free(&terms);
    return term;
}

// ---- Statements ----

static void define(Reader *reader, Text name, Term body) {
    Symbol *symbol = find_symbol(reader, name);
    if (!symbol) return;
    if (symbol->is_defined && cfg_body(reader->cfg, symbol->rule) != body)
        FAIL(reader, "'%.*s' is defined twice", TEXT_ARGS(name));
    symbol->is_defined = true;
    cfg_set_body(reader->cfg, symbol->rule, body);
}

static void import_terminal(Reader *reader) {
    Text name = take_name(reader), alias = take(reader, "->") ? take_name(reader) : name;
    for (size_t i = 0; i < COUNT_OF(common_terminals); i++) {
        if (!text_is(name, common_terminals[i][0])) continue;
        define(reader, alias, cfg_read_regex(reader->cfg, text_of(common_terminals[i][1]), true));
        return;
    }
    FAIL(reader, "'common' has no terminal '%.*s'", TEXT_ARGS(name));
}

static void read_import(Reader *reader) {
    if (!text_is(take_name(reader), "common")) {
        REFUSE(reader, "%s", "an import from another grammar than 'common'");
    } else if (take(reader, ".")) {
        import_terminal(reader);
    } else if (take(reader, "(")) {
        do import_terminal(reader);
        while (take(reader, ","));
        if (!take(reader, ")")) FAIL(reader, "expected ')'");
    } else {
        FAIL(reader, "expected '.' or '(' after 'common'");
    }
}

// A priority picks one of several trees for a text, and leaves the texts as they are.
static void read_definition(Reader *reader) {
    take_while(reader, "?!", false);
    Text name = take_name(reader);
    if (take(reader, ".")) take_while(reader, "+-0123456789", false);
    skip_blanks(reader, false);
    if (!name.size || at(reader, "::") || !take(reader, ":")) {
        fail_unexpected(reader, "a name and ':'");
        return;
    }
    reader->in_terminal = is_terminal(name);
    define(reader, name, read_choice(reader));
}

static void read_statement(Reader *reader) {
    if (take(reader, "%import")) {
        read_import(reader);
    } else if (take(reader, "%ignore")) {
        reader->in_terminal = true;
        Term more = read_choice(reader);
        cfg_set_body(
            reader->cfg, reader->ignored,
            language_choice(reader->languages, more, cfg_body(reader->cfg, reader->ignored)));
    } else if (!take(reader, "%llguidance {}")) {
        read_definition(reader);
    }
    if (!take(reader, "\n") && reader->rest.size) fail_unexpected(reader, "the end of the line");
}

static void check_definitions(Reader *reader) {
    for (uint32_t id = 0; id < reader->names.count && cfg_spend(reader->cfg, 1); id++) {
        const Symbol *symbol = BUFFER_ITEMS(&reader->symbols, Symbol) + id;
        if (symbol->is_defined) continue;
        Text name = interner_get(&reader->names, id);
        reader->rest.data = symbol->first_use;
        FAIL(reader, "'%.*s' is not defined", TEXT_ARGS(name));
    }
}

Term cfg_read_lark(Cfg *cfg, Text source) {
    Reader reader = {cfg, &cfg->languages, text_without_byte_order_mark(source), .gap = TERM_EMPTY};
    // Rules come before the %ignore that applies to them. A gap that stays empty does no harm.
    if (memmem(source.data, source.size, "%ignore", strlen("%ignore"))) {
        reader.ignored = cfg_add_rule(cfg);
        reader.gap = language_repeat(&cfg->languages, reader.ignored, 0, UNBOUNDED);
    }
    const Symbol *symbol = find_symbol(&reader, TEXT("start"));
    Term start = symbol ? symbol->rule : TERM_NOTHING;
    for (skip_blanks(&reader, true); reader.rest.size && !cfg->failed; skip_blanks(&reader, true))
        read_statement(&reader);
    check_definitions(&reader);
    if (reader.fault)
        (void)error_prefix(cfg->error, "line %zu of the grammar",
                           line_number(source, reader.fault));
    interner_free(&reader.names);
    buffer_free(&reader.symbols);
    return language_sequence(&cfg->languages, reader.gap, start);
}
