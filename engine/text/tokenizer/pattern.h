// The regular expressions of tokenizers, through PCRE2.
//
// tokenizer.json is written for Oniguruma. What PCRE2 would read differently is translated or
// refused. A compiled pattern may be shared by threads; a PatternSearch may not.
#pragma once

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/buffer.h"

// Free the result with pcre2_code_free.
pcre2_code *pattern_compile(Text source, bool literal, Error *error);

// Start from zero, and free the same search once, after any number of texts.
typedef struct {
    pcre2_match_data *data;
    pcre2_match_context *context;
} PatternSearch;

typedef struct {
    size_t start, end; // both at the text's end if nothing was found
    bool found;
} PatternMatch;

// Moves `match`, which starts from zero, to the next match in `text`, which is UTF-8.
bool pattern_next(const pcre2_code *pattern, PatternSearch *search, Text text, PatternMatch *match,
                  Error *error);
void pattern_search_free(PatternSearch *search);
