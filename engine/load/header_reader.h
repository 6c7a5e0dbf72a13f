// Reads a weight file's header from front to back, through a window on the file. It borrows all
// that it points to, and is for the thread that builds the loader.
#pragma once

#include "engine/load/loader.h"

// Start with the first three members. `position` may be moved forward.
typedef struct {
    Loader *loader;
    const WeightFile *file;
    Error *error;
    uint64_t position, window_start, window_end;
    char window[32768];
} HeaderReader;

bool header_read_bytes(HeaderReader *reader, void *bytes, size_t size);
// `size` bytes and a NUL after them, in the loader's arena.
bool header_read_text(HeaderReader *reader, uint64_t size, Text *text);
// Makes `json` an array or object of `count` items, and returns them for the caller to fill. Each
// takes `file_bytes` in the file at the least.
Json *header_make_items(HeaderReader *reader, JsonKind kind, uint64_t count, size_t file_bytes,
                        Json *json);
// Whether `count` more items are credible, if each takes `file_bytes` in the file at the least and
// `memory_bytes` once it is read.
bool header_expect(HeaderReader *reader, uint64_t count, size_t file_bytes, size_t memory_bytes);
// Returns false.
bool header_damaged(HeaderReader *reader, const char *fault);
