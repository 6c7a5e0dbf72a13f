// Turns the bytes of generated tokens into text that is safe to send: whole UTF-8, and no part of a
// stop string. It holds back what may yet become either. One thread at a time.
#pragma once

#include "base/arena.h"
#include "base/buffer.h"

// Stop strings, ready for matching. They never change, so detokenizers may share them.
typedef struct {
    struct StopString *items;
    size_t count;
} Stops;

// Copies the texts to the arena, leaving out empty ones. False if memory runs out.
bool stops_create(Stops *stops, const Text *texts, size_t count, Arena *arena);

typedef struct {
    Stops stops;
    size_t *matched_sizes; // of each stop
    Buffer unfinished;     // the start of a character
    Buffer held;           // text that some stop string starts with, or that is undecided
    size_t searched_size;  // of `held`
} Detokenizer;

// Whether a stop may cover a piece. An undecided one is held, and goes as the next that is decided.
typedef enum { STOPPABLE_NO, STOPPABLE_YES, STOPPABLE_UNDECIDED } Stoppable;

// Borrows the stops. Free it even if this fails.
bool detokenizer_create(Detokenizer *detokenizer, Stops stops, Error *error);
void detokenizer_free(Detokenizer *detokenizer);

// Appends to `out` whatever `piece` settles. If a stop string is now whole, returns its index, and
// `out` ends just before it; otherwise -1. If memory runs out, `out` is marked as failed.
int detokenizer_add(Detokenizer *detokenizer, Text piece, Stoppable stoppable, Buffer *out);
// No more tokens follow: appends all that was held back.
void detokenizer_finish(Detokenizer *detokenizer, Buffer *out);
