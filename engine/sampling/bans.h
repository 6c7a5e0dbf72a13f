// A request's `bad_words` and `min_tokens`, as rules for the tokens of its answer. For any thread.
#pragma once

#include "engine/requests/request.h"
#include "engine/text/tokenizer/tokenizer.h"

// The rules live in `arena`, and only their `items` are set.
bool bans_create(TokenRules *bans, const Request *request, const Tokenizer *tokenizer, Arena *arena,
                 Error *error);
