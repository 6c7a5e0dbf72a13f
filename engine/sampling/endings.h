// Finds texts in the bytes of tokens, wherever the tokens cut them. A pure function, for any
// thread.
#pragma once

#include "engine/text/tokenizer/tokenizer.h"

enum { ENDING_MAX_BYTES = 256 };

// Whether one of the texts, of 1 to ENDING_MAX_BYTES bytes each, ends inside the last of the
// tokens. It may start in an earlier one.
bool ending_is_in_last_token(const Tokenizer *tokenizer, TokenList tokens, const Text *texts,
                             size_t text_count);
