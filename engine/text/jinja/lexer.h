// Cuts a template into tokens. Comments, raw blocks and the control of white space end here, with
// Jinja's trim_blocks and lstrip_blocks on. Tokens live in the run's arena.
#pragma once

#include "engine/text/jinja/value.h"

typedef enum {
    LEXEME_END,
    LEXEME_TEXT, // outside the tags
    LEXEME_NAME,
    LEXEME_STRING,
    LEXEME_NUMBER,
    LEXEME_SYMBOL, // an operator, a bracket or a tag's delimiter
} LexemeKind;

typedef struct Lexeme {
    LexemeKind kind;
    int line;
    Text text;   // as written
    Value value; // of a string or a number
    const struct Lexeme *next;
} Lexeme;

// A list that ends with a LEXEME_END, which is its own successor. Keeps no pointer into `source`.
const Lexeme *jinja_lex(Jinja *jinja, Text source);
