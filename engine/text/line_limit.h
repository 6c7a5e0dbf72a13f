// Ends an answer at a line's boundary, as editors ask when they complete code. One thread at a
// time.
#pragma once

#include "base/text.h"

// Zero turns a rule off. The caller fills the first two members, and leaves the rest zero.
typedef struct {
    int least_indent; // of each line but the first, in spaces and tabs; an empty line has none
    double seconds;   // once the answer has taken longer, its next line break ends it

    bool is_indenting; // nothing but blanks has followed the last line break
    int indent;
} LineLimit;

// Takes the answer's next text. If the answer ends in it, cuts it there and returns true.
bool line_limit_cut(LineLimit *limit, Text *text, double elapsed_seconds);
