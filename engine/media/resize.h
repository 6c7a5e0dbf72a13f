// Resizes rows of red, green and blue bytes to the very bytes that Pillow gives, which is what
// models were trained on. A pure function, for any thread.
#pragma once

#include "engine/media/layout.h"

// False if memory runs out.
bool resize(const uint8_t *pixels, Size from, uint8_t *resized, Size to, Filter filter);
