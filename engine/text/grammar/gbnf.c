// The GBNF parser. After a fault it has no text left and gives NODE_NOTHING, so it unwinds alone.
#include "engine/text/grammar/gbnf.h"

#include <ctype.h>
#include <utf8proc.h>

#include "base/common.h"
#include "engine/text/grammar/characters.h"
#include "engine/text/grammar/interner.h"

enum { MAX_NODES = 1 << 20, MAX_NESTING = 128, MAX_TOKEN_NAME_BYTES = 256 };

typedef struct {
    uint32_t node, body;
    bool defined;
    const char *first_use;
} Rule;

typedef struct {
    Text source, rest;
    const Tokenizer *tokenizer;
    Interner nodes, names;
    Buffer rules;    // one for each name
    Buffer operands; // a stack of the nodes of unfinished sequences and choices
    int nesting;
    unsigned marks;
    const char *fault; // where parsing failed, or NULL
    Error *error;
} Parser;

static uint32_t stop(Parser *parser) {
    if (!parser->fault) parser->fault = parser->rest.data;
    parser->rest.size = 0;
    return NODE_NOTHING;
}

#define FAIL(parser, ...)                                                                          \
    ((void)((parser)->fault || error_set((parser)->error, ERROR_INVALID, __VA_ARGS__)),            \
     stop(parser))

static uint32_t fail_memory(Parser *parser) {
    error_memory(parser->error);
    return stop(parser);
}

// ---- Nodes ----

static uint32_t add_node(Parser *parser, Node node) {
    if (parser->nodes.count == MAX_NODES)
        return FAIL(parser, "there are more than %d elements", MAX_NODES);
    uint32_t id = interner_add(&parser->nodes, &node, sizeof node);
    return parser->nodes.failed ? fail_memory(parser) : id;
}

static void push(Parser *parser, uint32_t node) {
    buffer_append(&parser->operands, &node, sizeof node);
    if (parser->operands.failed) fail_memory(parser);
}

// Pops the operands above `mark` as one sequence or choice, nested to the right.
static uint32_t fold(Parser *parser, size_t mark, NodeKind kind) {
    const uint32_t *operands = BUFFER_ITEMS(&parser->operands, uint32_t);
    size_t first = mark / sizeof *operands, end = BUFFER_COUNT(&parser->operands, uint32_t);
    if (first == end) return kind == NODE_SEQUENCE ? NODE_EMPTY : NODE_NOTHING;
    uint32_t node = operands[--end];
    while (end > first)
        node = add_node(parser, (Node){.kind = kind, .first = operands[--end], .second = node});
    buffer_truncate(&parser->operands, mark);
    return node;
}

// Pushes a node for each byte of the UTF-8 forms, which are equally long.
static void push_bytes(Parser *parser, uint32_t low, uint32_t high) {
    uint8_t from[4], to[4];
    utf8proc_ssize_t size = utf8proc_encode_char((utf8proc_int32_t)low, from);
    utf8proc_encode_char((utf8proc_int32_t)high, to);
    for (int i = 0; i < size; i++)
        push(parser, add_node(parser, (Node){.kind = NODE_BYTE, .min = from[i], .max = to[i]}));
}

// Where to cut a range whose UTF-8 forms are not simply a range for each byte; else its end.
static uint32_t find_cut(uint32_t low, uint32_t high) {
    static const uint32_t last_of_size[] = {0x7f, 0x7ff, 0xffff};
    for (size_t i = 0; i < COUNT_OF(last_of_size); i++)
        if (low <= last_of_size[i] && high > last_of_size[i]) return last_of_size[i];
    for (uint32_t tail = 0x3f; high > 0x7f && (low | tail) != (high | tail);
         tail = tail << 6 | 0x3f) {
        if (low & tail) return low | tail;
        if (~high & tail) return (high & ~tail) - 1;
    }
    return high;
}

// Pushes the alternatives that spell a range of characters.
static void push_range(Parser *parser, uint32_t low, uint32_t high) {
    uint32_t cut = find_cut(low, high);
    if (cut < high) {
        push_range(parser, low, cut);
        push_range(parser, cut + 1, high);
        return;
    }
    size_t mark = parser->operands.size;
    push_bytes(parser, low, high);
    push(parser, fold(parser, mark, NODE_SEQUENCE));
}

// Frees `set`.
static uint32_t add_class(Parser *parser, Buffer *set, bool negate) {
    size_t mark = parser->operands.size;
    characters_normalize(set, negate);
    if (set->failed) fail_memory(parser);
    const Range *ranges = BUFFER_ITEMS(set, Range);
    for (size_t i = 0; i < BUFFER_COUNT(set, Range); i++)
        push_range(parser, ranges[i].low, ranges[i].high);
    buffer_free(set);
    return fold(parser, mark, NODE_CHOICE);
}

// Valid until the next call. NULL if memory runs out.
static Rule *find_rule(Parser *parser, Text name) {
    uint32_t id = interner_add(&parser->names, name.data, name.size);
    if (id == BUFFER_COUNT(&parser->rules, Rule)) {
        Rule rule = {.node = add_node(parser, (Node){.kind = NODE_RULE, .min = id}),
                     .first_use = parser->rest.data};
        buffer_append(&parser->rules, &rule, sizeof rule);
    }
    if (!parser->names.failed && !parser->rules.failed)
        return BUFFER_ITEMS(&parser->rules, Rule) + id;
    fail_memory(parser);
    return NULL;
}

// ---- Terminals ----

static int peek(const Parser *parser) {
    return parser->rest.size ? (uint8_t)parser->rest.data[0] : -1;
}

static Text take(Parser *parser, size_t size) {
    Text taken = text_slice(parser->rest, 0, size);
    parser->rest = text_slice(parser->rest, size, parser->rest.size);
    return taken;
}

static bool at_line_end(const Parser *parser) {
    return !parser->rest.size || peek(parser) == '\n' || peek(parser) == '\r';
}

static void skip_blanks(Parser *parser, bool also_lines) {
    for (bool in_comment = false; parser->rest.size; take(parser, 1)) {
        in_comment = !at_line_end(parser) && (in_comment || peek(parser) == '#');
        bool blank = in_comment || peek(parser) == ' ' || peek(parser) == '\t';
        if (at_line_end(parser) ? !also_lines : !blank) return;
    }
}

static Text parse_name(Parser *parser) {
    Text name = {parser->rest.data, 0};
    while (isalnum(peek(parser)) || peek(parser) == '-' || peek(parser) == '_')
        name.size += take(parser, 1).size;
    return name;
}

static uint32_t parse_character(Parser *parser) {
    uint32_t character;
    bool escaped = scan_word(&parser->rest, "\\");
    if (!scan_character(&parser->rest, &character))
        return FAIL(parser, parser->rest.size ? "the text is not UTF-8"
                                              : "a string or a character class is not closed");
    if (!escaped) return character;
    size_t digit_count = character == 'x' ? 2 : character == 'u' ? 4 : 8;
    switch (character) {
    case 't': return '\t';
    case 'n': return '\n';
    case 'r': return '\r';
    case 'x':
    case 'u':
    case 'U':
        if (!scan_hex(&parser->rest, digit_count, &character))
            return FAIL(parser, "an escape lacks its %zu hexadecimal digits", digit_count);
        return character <= LAST_CHARACTER ? character : FAIL(parser, "an escape is past Unicode");
    default:
        if (character < 0x80 && ispunct((int)character)) return character;
        return FAIL(parser, "an escape is unknown");
    }
}

static uint32_t parse_literal(Parser *parser) {
    size_t mark = parser->operands.size;
    while (!parser->fault && !scan_word(&parser->rest, "\"")) {
        uint32_t character = parse_character(parser);
        if (character >= FIRST_SURROGATE && character <= LAST_SURROGATE)
            FAIL(parser, "a string holds a surrogate, which UTF-8 cannot spell");
        push_bytes(parser, character, character);
    }
    return fold(parser, mark, NODE_SEQUENCE);
}

static uint32_t parse_class(Parser *parser) {
    Buffer set = {0};
    bool negate = scan_word(&parser->rest, "^");
    while (!parser->fault && !scan_word(&parser->rest, "]")) {
        uint32_t low = parse_character(parser), high = low;
        if (!text_starts_with(parser->rest, TEXT("-]")) && scan_word(&parser->rest, "-"))
            high = parse_character(parser);
        if (high < low) FAIL(parser, "a range of characters runs backwards");
        characters_add(&set, low, high);
    }
    return add_class(parser, &set, negate);
}

// The id of the one token that `name` spells, or -1.
static int32_t find_token(Parser *parser, Text name) {
    Text inside = name;
    uint32_t id;
    if (scan_word(&inside, "<[") && scan_count(&inside, &id) && text_is(inside, "]>"))
        return (int32_t)id;
    Buffer tokens = {0};
    TokenizerInput input = {.text = name, .parse_control = true};
    if (!tokenizer_encode(parser->tokenizer, &input, &tokens, parser->error)) stop(parser);
    int32_t token = BUFFER_COUNT(&tokens, int32_t) == 1 ? *BUFFER_ITEMS(&tokens, int32_t) : -1;
    buffer_free(&tokens);
    return token;
}

static uint32_t parse_token(Parser *parser) {
    NodeKind kind = scan_word(&parser->rest, "!") ? NODE_OTHER_TOKEN : NODE_TOKEN;
    const char *end = memchr(parser->rest.data, '>', MIN(parser->rest.size, MAX_TOKEN_NAME_BYTES));
    if (peek(parser) != '<' || !end) return FAIL(parser, "expected a token, as <[7]> or <name>");
    Text name = take(parser, (size_t)(end + 1 - parser->rest.data));
    int32_t token = parser->tokenizer ? find_token(parser, name) : -1;
    if (token < 0 || !tokenizer_piece(parser->tokenizer, token).size)
        return FAIL(parser, "%.*s is not one token of this model", TEXT_ARGS(name));
    if (kind == NODE_TOKEN && tokenizer_is_end(parser->tokenizer, token))
        return FAIL(parser, "%.*s ends an answer, so no rule can match it", TEXT_ARGS(name));
    return add_node(parser, (Node){.kind = kind, .min = (uint32_t)token});
}

// ---- Rules ----

static uint32_t parse_choice(Parser *parser);

static uint32_t parse_group(Parser *parser) {
    if (parser->nesting == MAX_NESTING)
        return FAIL(parser, "groups nest deeper than %d levels", MAX_NESTING);
    parser->nesting++;
    uint32_t node = parse_choice(parser);
    parser->nesting--;
    return scan_word(&parser->rest, ")") ? node : FAIL(parser, "expected ')'");
}

static uint32_t parse_element(Parser *parser);

// Pops pairs of an element and its MemberCount, as a list that ends with NODE_EMPTY.
static uint32_t fold_members(Parser *parser, size_t mark) {
    const uint32_t *pairs = BUFFER_ITEMS(&parser->operands, uint32_t);
    size_t first = mark / sizeof *pairs, end = BUFFER_COUNT(&parser->operands, uint32_t);
    uint32_t list = NODE_EMPTY;
    for (; !parser->fault && end > first; end -= 2)
        list = add_node(parser, (Node){NODE_MEMBER, pairs[end - 2], list,
                                       (uint32_t)(end - first) / 2 - 1, pairs[end - 1]});
    buffer_truncate(&parser->operands, mark);
    return list;
}

static uint32_t parse_any_order(Parser *parser) {
    if (parser->nesting == MAX_NESTING)
        return FAIL(parser, "groups nest deeper than %d levels", MAX_NESTING);
    parser->nesting++;
    size_t mark = parser->operands.size;
    Node node = {.kind = NODE_ANY_ORDER, .second = parse_element(parser)};
    while (scan_word(&parser->rest, "; ")) {
        push(parser, parse_element(parser));
        push(parser, scan_word(&parser->rest, "?")   ? MEMBER_OPTIONAL
                     : scan_word(&parser->rest, "*") ? MEMBER_REPEATED
                                                     : MEMBER_ONCE);
    }
    parser->nesting--;
    node.first = fold_members(parser, mark);
    if (!scan_word(&parser->rest, ")") || !scan_repetition(&parser->rest, &node.min, &node.max))
        return FAIL(parser, "expected ')' and a repetition");
    return add_node(parser, node);
}

static uint32_t parse_extension(Parser *parser) {
    // In the order of their bits.
    static const char *const marks[] = {"unique", "delimited", "names", "name", "varied"};
    if (scan_word(&parser->rest, "any(")) return parse_any_order(parser);
    for (size_t i = 0; i < COUNT_OF(marks); i++) {
        if (!scan_word(&parser->rest, marks[i])) continue;
        parser->marks |= 1u << i;
        return add_node(parser, (Node){.kind = NODE_MARK, .min = 1u << i});
    }
    Node node = {.kind = NODE_MULTIPLE};
    if (!scan_word(&parser->rest, "multiple:") || !scan_hex(&parser->rest, 8, &node.max) ||
        !scan_hex(&parser->rest, 8, &node.min))
        return FAIL(parser, "unexpected '%%'");
    parser->marks |= MARK_MULTIPLE;
    return add_node(parser, node);
}

static uint32_t parse_element(Parser *parser) {
    if (scan_word(&parser->rest, "\"")) return parse_literal(parser);
    if (scan_word(&parser->rest, "[")) return parse_class(parser);
    if (scan_word(&parser->rest, "(")) return parse_group(parser);
    if (scan_word(&parser->rest, "%")) return parse_extension(parser);
    if (scan_word(&parser->rest, ".")) return add_class(parser, &(Buffer){0}, true);
    if (peek(parser) == '<' || peek(parser) == '!') return parse_token(parser);
    Text name = parse_name(parser);
    if (!name.size)
        return FAIL(parser, "unexpected '%c'", isprint(peek(parser)) ? peek(parser) : '?');
    const Rule *rule = find_rule(parser, name);
    return rule ? rule->node : NODE_NOTHING;
}

static uint32_t parse_repeated(Parser *parser) {
    uint32_t node = parse_element(parser), min, max;
    for (;;) {
        skip_blanks(parser, parser->nesting);
        if (!scan_repetition(&parser->rest, &min, &max)) return node;
        if (min > MAX_COUNT || (max > MAX_COUNT && max != UNBOUNDED))
            return FAIL(parser, "a repetition count is above %d", MAX_COUNT);
        if (min > max) return FAIL(parser, "a repetition's counts run backwards");
        node = add_node(parser, (Node){.kind = NODE_REPEAT, .first = node, .min = min, .max = max});
    }
}

static uint32_t parse_choice(Parser *parser) {
    size_t choice_mark = parser->operands.size;
    do {
        size_t mark = parser->operands.size;
        skip_blanks(parser, true);
        while (!at_line_end(parser) && peek(parser) != '|' && peek(parser) != ')')
            push(parser, parse_repeated(parser));
        push(parser, fold(parser, mark, NODE_SEQUENCE));
    } while (scan_word(&parser->rest, "|"));
    return fold(parser, choice_mark, NODE_CHOICE);
}

static void parse_rule(Parser *parser) {
    Text name = parse_name(parser);
    skip_blanks(parser, false);
    if (!name.size || !scan_word(&parser->rest, "::=")) FAIL(parser, "expected a name and '::='");
    uint32_t body = parse_choice(parser);
    if (!at_line_end(parser)) FAIL(parser, "unexpected ')'");
    Rule *rule = find_rule(parser, name);
    if (!rule) return;
    rule->body = body; // of two definitions the later holds
    rule->defined = true;
}

// Points each rule's node at its body.
static void link_rules(Parser *parser) {
    for (uint32_t id = 0; !parser->fault && id < parser->names.count; id++) {
        const Rule *rule = BUFFER_ITEMS(&parser->rules, Rule) + id;
        INTERNER_ITEMS(&parser->nodes, Node)[rule->node].first = rule->body;
        if (rule->defined) continue;
        Text name = interner_get(&parser->names, id);
        parser->rest.data = rule->first_use;
        FAIL(parser, "the rule '%.*s' is not defined", TEXT_ARGS(name));
    }
}

static bool finish(Parser *parser, Grammar *grammar) {
    if (parser->fault)
        return error_prefix(parser->error, "line %zu of the grammar",
                            line_number(parser->source, parser->fault));
    grammar->nodes = parser->nodes.bytes;
    grammar->marks = parser->marks;
    parser->nodes.bytes = (Buffer){0};
    uint32_t culprit;
    if (!gbnf_prune(grammar, &culprit)) return error_memory(parser->error);
    if (!culprit) return true;
    Text name = interner_get(&parser->names, BUFFER_ITEMS(&grammar->nodes, Node)[culprit].min);
    return error_set(parser->error, ERROR_INVALID, "the grammar's rule '%.*s' is left-recursive",
                     TEXT_ARGS(name));
}

bool gbnf_parse(Text source, const char *root, const Tokenizer *tokenizer, Grammar *grammar,
                Error *error) {
    *grammar = (Grammar){0};
    if (source.size > GRAMMAR_MAX_BYTES)
        return error_set(error, ERROR_INVALID, "the grammar is larger than the limit of %d bytes",
                         GRAMMAR_MAX_BYTES);
    source = source.size ? text_without_byte_order_mark(source) : TEXT("");
    Parser parser = {.source = source, .rest = source, .tokenizer = tokenizer, .error = error};
    add_node(&parser, (Node){.kind = NODE_NOTHING});
    add_node(&parser, (Node){.kind = NODE_EMPTY});
    const Rule *start = find_rule(&parser, text_of(root));
    if (start) grammar->root = start->node;
    for (skip_blanks(&parser, true); parser.rest.size; skip_blanks(&parser, true))
        parse_rule(&parser);
    link_rules(&parser);

    bool ok = finish(&parser, grammar);
    if (!ok) buffer_free(&grammar->nodes);
    interner_free(&parser.nodes);
    interner_free(&parser.names);
    buffer_free(&parser.rules);
    buffer_free(&parser.operands);
    return ok;
}
