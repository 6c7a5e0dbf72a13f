// A tokenizer that needs no file. Token i below 256 is byte i, then come these two, and a few
// words.
#pragma once

#include "engine/text/tokenizer/tokenizer.h"

enum { SMALL_CONTROL = 256, SMALL_END };

// Its control tokens are spelled <c> and </s>. Aborts if it cannot be made.
Tokenizer *small_tokenizer_create(void);
// The same with further control tokens, which come last. The first two of them end an answer.
Tokenizer *small_tokenizer_create_with(char *const *markers, int count);
