// The settings file: INI lines, as people save them. Reading is for one thread at a time.
#pragma once

#include "base/arena.h"
#include "base/buffer.h"

enum { FILE_MAX_BYTES = 1 << 20, FILE_MAX_LINE_BYTES = (1 << 16) - 1 };

typedef struct {
    int number;
    const char *section;     // that this line opens, or NULL
    const char *key, *value; // otherwise; the value is without its quotes and comment
} FileLine;

// Appends a FileLine for each line that says something. Their strings are in `arena`.
bool file_read(const char *path, Arena *arena, Buffer *lines, Error *error);
