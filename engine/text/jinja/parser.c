#include "engine/text/jinja/parser.h"

#include "engine/text/jinja/builtins.h"
#include "engine/text/jinja/lexer.h"
#include "engine/text/jinja/strings.h"

typedef struct {
    Jinja *jinja;
    const Lexeme *next;
    bool in_loop;
} Parser;

// From the loosest binding to the tightest.
typedef enum {
    LEVEL_OR,
    LEVEL_AND,
    LEVEL_NOT,
    LEVEL_COMPARE,
    LEVEL_SUM,
    LEVEL_CONCATENATE,
    LEVEL_PRODUCT,
    LEVEL_POWER,
    LEVEL_UNARY,
} Level;

typedef struct {
    const char *word;
    Level level;
    NodeKind kind;
    Operator operation;
} Infix;

static const Infix infixes[] = {
    {"or", LEVEL_OR, NODE_OR, 0},
    {"and", LEVEL_AND, NODE_AND, 0},
    {"==", LEVEL_COMPARE, NODE_OPERATOR, OPERATOR_EQUAL},
    {"!=", LEVEL_COMPARE, NODE_OPERATOR, OPERATOR_NOT_EQUAL},
    {"<", LEVEL_COMPARE, NODE_OPERATOR, OPERATOR_LESS},
    {"<=", LEVEL_COMPARE, NODE_OPERATOR, OPERATOR_LESS_OR_EQUAL},
    {">", LEVEL_COMPARE, NODE_OPERATOR, OPERATOR_GREATER},
    {">=", LEVEL_COMPARE, NODE_OPERATOR, OPERATOR_GREATER_OR_EQUAL},
    {"in", LEVEL_COMPARE, NODE_OPERATOR, OPERATOR_IN},
    {"not", LEVEL_COMPARE, NODE_OPERATOR, OPERATOR_NOT_IN},
    {"+", LEVEL_SUM, NODE_OPERATOR, OPERATOR_ADD},
    {"-", LEVEL_SUM, NODE_OPERATOR, OPERATOR_SUBTRACT},
    {"~", LEVEL_CONCATENATE, NODE_OPERATOR, OPERATOR_CONCATENATE},
    {"*", LEVEL_PRODUCT, NODE_OPERATOR, OPERATOR_MULTIPLY},
    {"/", LEVEL_PRODUCT, NODE_OPERATOR, OPERATOR_DIVIDE},
    {"//", LEVEL_PRODUCT, NODE_OPERATOR, OPERATOR_FLOOR_DIVIDE},
    {"%", LEVEL_PRODUCT, NODE_OPERATOR, OPERATOR_MODULO},
    {"**", LEVEL_POWER, NODE_OPERATOR, OPERATOR_POWER},
};

static Node *parse_expression(Parser *parser);
static Node *parse_body(Parser *parser);

static const Lexeme *advance(Parser *parser) {
    const Lexeme *lexeme = parser->next;
    parser->next = lexeme->next;
    parser->jinja->line = lexeme->line;
    return lexeme;
}

static bool is_word(const Lexeme *lexeme, const char *word) {
    return (lexeme->kind == LEXEME_NAME || lexeme->kind == LEXEME_SYMBOL) &&
           text_is(lexeme->text, word);
}

static bool sees(const Parser *parser, const char *word) {
    return is_word(parser->next, word);
}

static bool skip(Parser *parser, const char *word) {
    if (!sees(parser, word)) return false;
    advance(parser);
    return true;
}

static _Noreturn void unexpected(Parser *parser, const char *expected) {
    Text found = advance(parser)->text;
    jinja_fail(parser->jinja, "expected %s but found %.*s", expected, TEXT_ARGS(found));
}

static void expect(Parser *parser, const char *word) {
    if (!skip(parser, word)) unexpected(parser, word);
}

static Text expect_name(Parser *parser) {
    if (parser->next->kind != LEXEME_NAME) unexpected(parser, "a name");
    return advance(parser)->text;
}

static Node *new_node(Parser *parser, NodeKind kind, Node *subject) {
    Node *node = JINJA_NEW(parser->jinja, Node, 1);
    *node = (Node){.kind = kind, .line = parser->jinja->line, .subject = subject};
    return node;
}

static Node *new_constant(Parser *parser, Value value) {
    Node *node = new_node(parser, NODE_CONSTANT, NULL);
    // Renders share the tree, so none may append to a constant in place.
    if (value.kind == VALUE_STRING || jinja_is_list(value)) value.store = NULL;
    node->constant = value;
    return node;
}

// Adds `node` to a list at `link`, and returns the place for the one after it.
static Node **chain(Node **link, Node *node) {
    *link = node;
    return &node->next;
}

// Steps to the next item of a list that ends with `close`, and may have a comma before that.
static bool next_item(Parser *parser, const Node *first, const char *close) {
    if (first && !sees(parser, close)) expect(parser, ",");
    return !skip(parser, close);
}

// Makes a list of constants one constant, so that `role in ['user', 'tool']` allocates nothing.
static Node *fold(Parser *parser, Node *list) {
    Value value = {.kind = list->kind == NODE_LIST ? VALUE_LIST : VALUE_TUPLE};
    for (const Node *item = list->items; item; item = item->next) {
        if (item->kind != NODE_CONSTANT) return list;
        jinja_push(parser->jinja, &value, item->constant);
    }
    return new_constant(parser, value);
}

// One item, or a tuple if commas follow it.
static Node *parse_tuple(Parser *parser, Node *(*parse_item)(Parser *)) {
    Node *first = parse_item(parser);
    if (!sees(parser, ",")) return first;
    Node *tuple = new_node(parser, NODE_TUPLE, NULL), **link = chain(&tuple->items, first);
    while (skip(parser, ",") && !sees(parser, ")") && !sees(parser, "}}") && !sees(parser, "%}"))
        link = chain(link, parse_item(parser));
    return fold(parser, tuple);
}

static Node *parse_collection(Parser *parser, NodeKind kind, const char *close) {
    Node *node = new_node(parser, kind, NULL);
    for (Node **link = &node->items; next_item(parser, node->items, close);) {
        link = chain(link, parse_expression(parser));
        if (kind != NODE_DICT) continue;
        expect(parser, ":");
        link = chain(link, parse_expression(parser));
    }
    return node;
}

static Node *parse_name(Parser *parser) {
    Text name = expect_name(parser);
    Node *node = new_node(parser, NODE_NAME, NULL);
    node->name = name;
    return node;
}

static Node *parse_primary(Parser *parser) {
    if (skip(parser, "true") || skip(parser, "True"))
        return new_constant(parser, jinja_boolean(true));
    if (skip(parser, "false") || skip(parser, "False"))
        return new_constant(parser, jinja_boolean(false));
    if (skip(parser, "none") || skip(parser, "None")) return new_constant(parser, JINJA_NONE);
    if (parser->next->kind == LEXEME_NAME) return parse_name(parser);
    if (parser->next->kind == LEXEME_NUMBER) return new_constant(parser, advance(parser)->value);
    if (parser->next->kind == LEXEME_STRING) {
        Value string = advance(parser)->value;
        while (parser->next->kind == LEXEME_STRING)
            jinja_append(parser->jinja, &string, advance(parser)->value);
        return new_constant(parser, string);
    }
    if (skip(parser, "[")) return fold(parser, parse_collection(parser, NODE_LIST, "]"));
    if (skip(parser, "{")) return parse_collection(parser, NODE_DICT, "}");
    if (!skip(parser, "(")) unexpected(parser, "an expression");
    Node *node = sees(parser, ")") ? new_node(parser, NODE_TUPLE, NULL)
                                   : parse_tuple(parser, parse_expression);
    expect(parser, ")");
    return node;
}

// Follows the opening parenthesis.
static Node *parse_arguments(Parser *parser, Node *call) {
    Text keyword = {0};
    size_t count = 0;
    for (Node **link = &call->items; next_item(parser, call->items, ")");) {
        if (++count > JINJA_MAX_ARGUMENTS)
            jinja_fail(parser->jinja, "a call exceeds the limit of %d arguments",
                       JINJA_MAX_ARGUMENTS);
        if (sees(parser, "*") || sees(parser, "**"))
            jinja_unsupported(parser->jinja, "argument prefix", advance(parser)->text);
        if (keyword.size || is_word(parser->next->next, "=")) {
            keyword = expect_name(parser);
            expect(parser, "=");
        }
        Node *argument = parse_expression(parser);
        argument->keyword = keyword;
        link = chain(link, argument);
    }
    return call;
}

static Node *parse_bound(Parser *parser) {
    bool is_omitted = sees(parser, ":") || sees(parser, "]");
    return is_omitted ? new_constant(parser, JINJA_NONE) : parse_expression(parser);
}

static Node *parse_subscript(Parser *parser, Node *subject) {
    Node *node = new_node(parser, NODE_SUBSCRIPT, subject), *first = parse_bound(parser);
    if (skip(parser, ":")) {
        node->kind = NODE_SLICE;
        Node **link = chain(chain(&node->items, first), parse_bound(parser));
        *link = skip(parser, ":") ? parse_bound(parser) : new_constant(parser, JINJA_NONE);
    } else {
        node->operand = first;
    }
    expect(parser, "]");
    return node;
}

static Node *parse_attribute(Parser *parser, Node *subject) {
    bool is_index = parser->next->kind == LEXEME_NUMBER;
    Node *node = new_node(parser, is_index ? NODE_SUBSCRIPT : NODE_ATTRIBUTE, subject);
    if (is_index) {
        node->operand = parse_primary(parser);
    } else {
        node->name = expect_name(parser);
    }
    return node;
}

static Node *parse_postfix(Parser *parser, Node *node) {
    for (;;) {
        if (skip(parser, ".")) {
            node = parse_attribute(parser, node);
        } else if (skip(parser, "[")) {
            node = parse_subscript(parser, node);
        } else if (skip(parser, "(")) {
            node = parse_arguments(parser, new_node(parser, NODE_CALL, node));
        } else {
            return node;
        }
    }
}

static Node *parse_filter(Parser *parser, Node *subject) {
    Node *node = new_node(parser, NODE_FILTER, subject);
    node->name = expect_name(parser);
    node->builtin = jinja_find_filter(node->name);
    return skip(parser, "(") ? parse_arguments(parser, node) : node;
}

// A test may take one argument without parentheses, as in `is divisibleby 3`.
static bool sees_test_argument(const Parser *parser) {
    if (parser->next->kind == LEXEME_SYMBOL) return sees(parser, "[") || sees(parser, "{");
    return !sees(parser, "else") && !sees(parser, "or") && !sees(parser, "and");
}

static Node *parse_test(Parser *parser, Node *subject) {
    bool is_negated = skip(parser, "not");
    Node *node = new_node(parser, NODE_TEST, subject);
    node->name = expect_name(parser);
    node->builtin = jinja_find_test(node->name);
    if (skip(parser, "(")) {
        parse_arguments(parser, node);
    } else if (sees_test_argument(parser)) {
        node->items = parse_postfix(parser, parse_primary(parser));
    }
    return is_negated ? new_node(parser, NODE_NOT, node) : node;
}

static Node *parse_signed(Parser *parser) {
    bool is_minus = skip(parser, "-");
    if (!is_minus && !skip(parser, "+")) return parse_postfix(parser, parse_primary(parser));
    jinja_enter(parser->jinja);
    Node *node = new_node(parser, NODE_SIGN, parse_signed(parser));
    jinja_leave(parser->jinja);
    node->operation = is_minus ? OPERATOR_SUBTRACT : OPERATOR_ADD;
    return node;
}

static Node *parse_unary(Parser *parser) {
    Node *node = parse_signed(parser);
    while (sees(parser, "|") || sees(parser, "is"))
        node =
            is_word(advance(parser), "|") ? parse_filter(parser, node) : parse_test(parser, node);
    return node;
}

static const Infix *accept_infix(Parser *parser, Level least) {
    for (const Infix *infix = infixes; infix < infixes + COUNT_OF(infixes); infix++) {
        if (infix->level < least || !skip(parser, infix->word)) continue;
        if (infix->operation == OPERATOR_NOT_IN) expect(parser, "in");
        return infix;
    }
    return NULL;
}

// An expression whose operators bind at least as tightly as `least`.
static Node *parse_operators(Parser *parser, Level least) {
    jinja_enter(parser->jinja);
    Node *left = least <= LEVEL_NOT && skip(parser, "not")
                     ? new_node(parser, NODE_NOT, parse_operators(parser, LEVEL_NOT))
                     : parse_unary(parser);
    Node *compared = NULL;
    for (const Infix *infix; (infix = accept_infix(parser, least));) {
        Node *node = new_node(parser, infix->kind, left);
        node->operation = infix->operation;
        node->operand = parse_operators(parser, infix->level + 1);
        if (infix->level == LEVEL_COMPARE && compared) { // a < b < c is a < b and b < c
            node->subject = compared;
            left = new_node(parser, NODE_AND, left);
            left->operand = node;
        } else {
            left = node;
        }
        compared = infix->level == LEVEL_COMPARE ? node->operand : NULL;
    }
    jinja_leave(parser->jinja);
    return left;
}

static Node *parse_without_choice(Parser *parser) {
    return parse_operators(parser, LEVEL_OR);
}

static Node *parse_expression(Parser *parser) {
    jinja_enter(parser->jinja);
    Node *node = parse_without_choice(parser);
    while (skip(parser, "if")) {
        node = new_node(parser, NODE_CHOICE, node);
        node->condition = parse_without_choice(parser);
        node->otherwise = skip(parser, "else") ? parse_expression(parser)
                                               : new_constant(parser, jinja_undefined(TEXT("")));
    }
    jinja_leave(parser->jinja);
    return node;
}

static Node *parse_target(Parser *parser) {
    if (!skip(parser, "(")) {
        Node *name = parse_name(parser);
        if (!skip(parser, ".")) return name;
        Node *attribute = new_node(parser, NODE_ATTRIBUTE, name);
        attribute->name = expect_name(parser);
        return attribute;
    }
    jinja_enter(parser->jinja);
    Node *tuple = parse_tuple(parser, parse_target);
    jinja_leave(parser->jinja);
    expect(parser, ")");
    return tuple;
}

// Statements. Each function starts after the name of its tag, and stops before the last `%}`.

// A body that `break` and `continue` cannot leave.
static Node *parse_closed_body(Parser *parser, const char *end) {
    bool in_loop = parser->in_loop;
    parser->in_loop = false;
    Node *body = parse_body(parser);
    parser->in_loop = in_loop;
    expect(parser, end);
    return body;
}

// Any filters, then a body whose text passes through them.
static Node *parse_capture(Parser *parser, bool starts_with_filter, const char *end) {
    Node *capture = new_node(parser, NODE_CAPTURE, NULL);
    Node *node = starts_with_filter ? parse_filter(parser, capture) : capture;
    while (skip(parser, "|")) node = parse_filter(parser, node);
    capture->body = parse_closed_body(parser, end);
    return node;
}

static Node *parse_if(Parser *parser) {
    Node *first = NULL, **link = &first;
    do {
        Node *node = *link = new_node(parser, NODE_IF, NULL);
        node->condition = parse_tuple(parser, parse_without_choice);
        node->body = parse_body(parser);
        link = &node->otherwise;
    } while (skip(parser, "elif"));
    if (skip(parser, "else")) *link = parse_body(parser);
    expect(parser, "endif");
    return first;
}

static Node *parse_for(Parser *parser) {
    Node *node = new_node(parser, NODE_FOR, NULL);
    node->target = parse_tuple(parser, parse_target);
    expect(parser, "in");
    node->subject = parse_tuple(parser, parse_without_choice);
    if (skip(parser, "if")) node->condition = parse_expression(parser);
    if (skip(parser, "recursive"))
        jinja_unsupported(parser->jinja, "loop option", TEXT("recursive"));
    bool in_loop = parser->in_loop;
    parser->in_loop = true;
    node->body = parse_body(parser);
    parser->in_loop = in_loop;
    if (skip(parser, "else")) node->otherwise = parse_body(parser);
    expect(parser, "endfor");
    return node;
}

static Node *parse_set(Parser *parser) {
    Node *node = new_node(parser, NODE_SET, NULL);
    node->target = parse_tuple(parser, parse_target);
    node->subject = skip(parser, "=") ? parse_tuple(parser, parse_expression)
                                      : parse_capture(parser, false, "endset");
    return node;
}

static Node *parse_macro(Parser *parser) {
    Node *node = new_node(parser, NODE_MACRO, NULL);
    node->name = expect_name(parser);
    expect(parser, "(");
    for (Node **link = &node->items; next_item(parser, node->items, ")");) {
        Node *parameter = parse_name(parser);
        if (skip(parser, "=")) parameter->subject = parse_expression(parser);
        link = chain(link, parameter);
    }
    node->body = parse_closed_body(parser, "endmacro");
    return node;
}

static Node *parse_statement(Parser *parser) {
    if (skip(parser, "if")) return parse_if(parser);
    if (skip(parser, "for")) return parse_for(parser);
    if (skip(parser, "set")) return parse_set(parser);
    if (skip(parser, "macro")) return parse_macro(parser);
    if (skip(parser, "filter"))
        return new_node(parser, NODE_OUTPUT, parse_capture(parser, true, "endfilter"));
    if (skip(parser, "generation")) // marks the assistant's text for training, and changes nothing
        return new_node(parser, NODE_OUTPUT, parse_capture(parser, false, "endgeneration"));
    Text name = expect_name(parser);
    if (!text_is(name, "break") && !text_is(name, "continue"))
        jinja_unsupported(parser->jinja, "tag", name);
    if (!parser->in_loop) jinja_fail(parser->jinja, "'%.*s' is outside a loop", TEXT_ARGS(name));
    return new_node(parser, text_is(name, "break") ? NODE_BREAK : NODE_CONTINUE, NULL);
}

// Stops at the end of the template, or before the name of a tag that continues or ends a block.
static Node *parse_statements(Parser *parser) {
    Node *first = NULL;
    for (Node **link = &first; parser->next->kind != LEXEME_END;) {
        if (parser->next->kind == LEXEME_TEXT) {
            Node *text = new_constant(parser, jinja_string(advance(parser)->text, false));
            link = chain(link, new_node(parser, NODE_OUTPUT, text));
        } else if (skip(parser, "{{")) {
            link =
                chain(link, new_node(parser, NODE_OUTPUT, parse_tuple(parser, parse_expression)));
            expect(parser, "}}");
        } else {
            expect(parser, "{%");
            if (sees(parser, "elif") || sees(parser, "else") ||
                text_starts_with(parser->next->text, TEXT("end")))
                break;
            link = chain(link, parse_statement(parser));
            expect(parser, "%}");
        }
    }
    return first;
}

static Node *parse_body(Parser *parser) {
    skip(parser, ":"); // Jinja allows Python's colon
    expect(parser, "%}");
    jinja_enter(parser->jinja);
    Node *body = parse_statements(parser);
    jinja_leave(parser->jinja);
    return body;
}

const Node *jinja_parse(Jinja *jinja, Text source) {
    Parser parser = {.jinja = jinja, .next = jinja_lex(jinja, source)};
    const Node *statements = parse_statements(&parser);
    if (parser.next->kind != LEXEME_END) unexpected(&parser, "a tag that opens a block");
    return statements;
}
