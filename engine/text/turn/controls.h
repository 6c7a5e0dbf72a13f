// Where markup spells a vocabulary's control tokens. Any thread may call this.
#pragma once

#include "engine/text/tokenizer/tokenizer.h"

typedef struct {
    int32_t token;
    size_t start, end; // of its spelling
} Control;

// Appends a Control to `found` for each in `text`, in order.
bool controls_find(const Tokenizer *tokenizer, Text text, Buffer *found, Error *error);
