// Reads a field that holds one of a few fixed words. A fault is kept in the fields' error.
#pragma once

#include "server/api/fields.h"

// The word's index. An absent field gives 0, and so does any other word, which is refused.
int keyword_read(const Fields *fields, const char *key, const char *const *words, size_t count);
