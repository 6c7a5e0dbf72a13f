// Turns the bytes of generated tokens into text that is safe to send: whole UTF-8, and no part of a
// stop string. It holds back what may yet become either. One thread at a time.
#pragma once

#include "base/arena.h"
#include "base/buffer.h"

typedef struct {
    Arena arena;
    struct StopString *stops;
    size_t stop_count;
    Buffer unfinished; // the start of a character
    Buffer held;       // text that some stop string starts with
} Detokenizer;

// Copies the stops, leaving out empty ones. Free it even if this fails.
bool detokenizer_create(Detokenizer *detokenizer, const Text *stops, size_t stop_count,
                        Error *error);
void detokenizer_free(Detokenizer *detokenizer);

// Appends to `out` whatever `piece` settles. If a stop string is now whole, returns its index, and
// `out` ends just before it; otherwise -1. No stop can cover a piece that is not `stoppable`. If
// memory runs out, `out` is marked as failed.
int detokenizer_add(Detokenizer *detokenizer, Text piece, bool stoppable, Buffer *out);
// No more tokens follow: appends all that was held back.
void detokenizer_finish(Detokenizer *detokenizer, Buffer *out);
