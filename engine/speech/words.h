// Groups the tokens of a segment into words, as Whisper does: at spaces, with punctuation going to
// the word that it belongs to. A pure function, for any thread.
#pragma once

#include "engine/speech/languages.h"

// Some tokens in a row, and their text.
typedef struct {
    size_t first_token, end_token;
    size_t start, end; // in bytes
} TokenSpan;

// Each of `spans` is the fewest tokens that make whole characters of `text`. This joins them into
// words in place, and returns how many there are.
size_t words_group(TokenSpan *spans, size_t count, Text text, Language language);
