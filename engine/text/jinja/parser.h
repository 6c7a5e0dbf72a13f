// Turns a template into a tree. The tree lives in the arena of the run that parsed it and never
// changes, so any number of threads may render it at once.
#pragma once

#include "engine/text/jinja/operators.h"

// Beside each kind is the syntax that it stands for, in the names of Node's fields.
typedef enum {
    NODE_CONSTANT,  // constant
    NODE_NAME,      // name
    NODE_LIST,      // [items]
    NODE_TUPLE,     // (items)
    NODE_DICT,      // {items}, keys and values by turns
    NODE_ATTRIBUTE, // subject.name
    NODE_SUBSCRIPT, // subject[operand]
    NODE_SLICE,     // subject[items], always three
    NODE_CALL,      // subject(items)
    NODE_FILTER,    // subject | name(items)
    NODE_TEST,      // subject is name(items)
    NODE_NOT,       // not subject
    NODE_SIGN,      // operation subject
    NODE_AND,       // subject and operand
    NODE_OR,        // subject or operand
    NODE_OPERATOR,  // subject operation operand
    NODE_CHOICE,    // subject if condition else otherwise
    NODE_CAPTURE,   // the text that body writes, in a set or filter block

    NODE_OUTPUT,   // {{ subject }}, plain text too
    NODE_IF,       // {% if condition %} body {% else %} otherwise
    NODE_FOR,      // {% for target in subject if condition %} body {% else %} otherwise
    NODE_SET,      // {% set target = subject %}
    NODE_MACRO,    // {% macro name(items) %} body; each parameter is name = subject
    NODE_BREAK,    // {% break %}
    NODE_CONTINUE, // {% continue %}
} NodeKind;

typedef struct Node {
    NodeKind kind;
    int line;
    Operator operation;
    Text name;
    Text keyword; // of an argument that has one
    Value constant;
    const struct Builtin *builtin; // NULL for an unknown filter or test, which fails when reached
    struct Node *subject, *operand, *condition, *target;
    struct Node *items, *body, *otherwise; // lists
    struct Node *next;
} Node;

// A list of statements, NULL for an empty template.
const Node *jinja_parse(Jinja *jinja, Text source);
