// Strings in which every byte knows whether it came from a user.
//
// All operations are made of two: jinja_substring and jinja_append, which carry the origins along.
// Bytes that stand for others, such as an escape or a capital letter, take the origin of those.
// Offsets here count bytes; templates count characters.
#pragma once

#include "engine/text/jinja/value.h"

typedef enum { SIDE_LEFT = 1, SIDE_RIGHT = 2, SIDE_BOTH = 3 } Side;

typedef enum {
    CASE_LOWER,
    CASE_UPPER,
    CASE_CAPITALIZE,
    CASE_TITLE,       // Python's: a word starts after anything that has no case
    CASE_TITLE_WORDS, // Jinja's: a word starts after a space, a hyphen or an opening bracket
} LetterCase;

#define JINJA_NOT_FOUND SIZE_MAX

Value jinja_substring(Value string, size_t start, size_t end);
void jinja_append(Jinja *jinja, Value *string, Value tail);
// Copies `text`, so it may be on the stack.
void jinja_append_text(Jinja *jinja, Value *string, Text text, bool from_user);
void jinja_append_character(Jinja *jinja, Value *string, int32_t code_point, bool from_user);
// Writes one byte for each byte of `string`.
void jinja_copy_origins(Value string, uint8_t *from_user);
bool jinja_byte_from_user(Value string, size_t at);
// For any value: whether a user gave it or, for a string, any part of it.
bool jinja_from_user(Jinja *jinja, Value value);

size_t jinja_character_end(Text text, size_t at);
int32_t jinja_character_at(Text text, size_t at);
size_t jinja_count_characters(Jinja *jinja, Text text);
// Where the character numbered `index` starts, or the size of a text that has too few.
size_t jinja_character_offset(Jinja *jinja, Text text, size_t index);

// The first or last occurrence, by `side`.
size_t jinja_find(Jinja *jinja, Text text, Text part, Side side);
// `characters` is a string, or none for white space.
Value jinja_strip(Jinja *jinja, Value string, Value characters, Side sides);
// `separator` is a string, or none for runs of white space. Cuts at most `limit` times from `side`.
Value jinja_split(Jinja *jinja, Value string, Value separator, size_t limit, Side side);
Value jinja_split_lines(Jinja *jinja, Value string, bool keep_ends);
Value jinja_replace(Jinja *jinja, Value string, Value old, Value new, size_t limit);
Value jinja_change_case(Jinja *jinja, Value string, LetterCase letter_case);
Value jinja_escape_html(Jinja *jinja, Value string);
