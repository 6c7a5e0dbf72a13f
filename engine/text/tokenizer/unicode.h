// The little Unicode that tokenizers need beyond patterns. No state: any thread may call these.
#pragma once

#include "base/buffer.h"

// A normal form is a set of these: NFD has neither and NFKC both.
enum { UNICODE_COMPOSED = 1 << 0, UNICODE_COMPATIBLE = 1 << 1 };

// Appends `text`, which is UTF-8, in a normal form.
void unicode_normalize(Text text, unsigned form, Buffer *out);
// The same in lower case, character by character.
void unicode_lower(Text text, Buffer *out);
// Reads the character at `*at` and moves past it. A byte that starts none gives -1.
int32_t unicode_next(Text text, size_t *at);
// How many bytes of white space begin or end `text`, which may be any bytes.
size_t unicode_leading_space(Text text);
size_t unicode_trailing_space(Text text);

// From its first byte, in text that is UTF-8.
static inline size_t unicode_character_size(char first) {
    uint8_t byte = (uint8_t)first;
    return 1 + (byte >= 0xc0) + (byte >= 0xe0) + (byte >= 0xf0);
}
