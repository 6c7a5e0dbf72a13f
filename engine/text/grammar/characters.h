// Sets of characters, each a Buffer of ranges that its caller owns, and the few steps of reading
// that GBNF and regular expressions share. Any thread may call these.
#pragma once

#include "base/buffer.h"

enum { LAST_CHARACTER = 0x10ffff, FIRST_SURROGATE = 0xd800, LAST_SURROGATE = 0xdfff };

typedef struct {
    uint32_t low, high; // both included
} Range;

// A range that ends before it starts adds nothing.
void characters_add(Buffer *set, uint32_t low, uint32_t high);
// Sorts and joins the ranges, takes the complement if `negate`, and leaves out the surrogates.
void characters_normalize(Buffer *set, bool negate);
// The ranges are those of a normalized set.
bool characters_have(const Range *ranges, size_t count, uint32_t character);
// Appends a set as a GBNF character class.
void characters_append_class(Buffer *gbnf, const Buffer *set, bool negate);

// Orders two Texts by their bytes, for qsort.
int compare_texts(const void *left, const void *right);

// Of a place in `source`, from 1.
size_t line_number(Text source, const char *place);

// Each of these takes something off the front of `text`, or gives false and leaves it.
bool scan_word(Text *text, const char *word);
bool scan_character(Text *text, uint32_t *character);
bool scan_hex(Text *text, size_t digit_count, uint32_t *value);
// A decimal number. One above MAX_COUNT gives MAX_COUNT + 1.
bool scan_count(Text *text, uint32_t *count);
// One of * + ? {m} {m,} {m,n}, where blanks may surround the numbers.
bool scan_repetition(Text *text, uint32_t *min, uint32_t *max);

enum { MAX_COUNT = 1000000000, UNBOUNDED = INT32_MAX };
