// The little Unicode that tokenizers need beyond patterns. No state: any thread may call these.
#pragma once

#include "base/buffer.h"

// A normal form is a set of these: NFD has neither and NFKC both.
enum { UNICODE_COMPOSED = 1 << 0, UNICODE_COMPATIBLE = 1 << 1 };

// Appends `text`, which is UTF-8, in a normal form.
void unicode_normalize(Text text, unsigned form, Buffer *out);
// How many bytes of white space begin or end `text`, which may be any bytes.
size_t unicode_leading_space(Text text);
size_t unicode_trailing_space(Text text);
