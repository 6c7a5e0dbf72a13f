// GGUF names a byte-level tokenizer's steps, and leaves it to the reader to know them. These are
// constant tables, for any thread.
#pragma once

#include "engine/text/tokenizer/vocabulary.h"

typedef struct {
    const char *names;       // with a space between them
    const char *patterns[6]; // each splits what the one before it left
    bool composes;           // normalizes to NFC
    bool whole_words;
    bool adds_bos; // unless the file says otherwise
} PreTokenizer;

// NULL for a name that is not known.
const PreTokenizer *pre_tokenizer_named(Text name);
// For a file that names none: that of the family which its tokens or its architecture show, or
// NULL.
const PreTokenizer *pre_tokenizer_recognize(const Vocabulary *vocabulary, Text architecture);
