// Reads the keys of one object of a model's files. After a fault it keeps the first error and
// returns harmless values, so that a list of reads needs one check.
#pragma once

#include "base/json.h"

enum { READER_REQUIRED = -1 }; // in place of a fallback

typedef struct {
    const Json *object;
    const char *prefix; // GGUF puts the architecture's name before each key
    Error *error;
    int layer; // whose item counts where GGUF has a list in place of a number
} Reader;

static inline bool reader_ok(const Reader *reader) {
    return reader->error->kind == ERROR_NONE;
}

// A key may be NULL, and is then absent. Of several that are parted by '|', the first that is there
// counts.
const Json *reader_get(const Reader *reader, const char *key);
// The object under `key`, which may be absent.
Reader reader_enter(const Reader *reader, const char *key);
double reader_positive(const Reader *reader, const char *key, double fallback);
// The same, where 0 stands for the fallback.
double reader_unless_zero(const Reader *reader, const char *key, double fallback);
int reader_size(const Reader *reader, const char *key, int fallback, int limit);
// Like a size, but it may be 0.
int reader_count(const Reader *reader, const char *key, int fallback, int limit);
void reader_refuse(const Reader *reader, const char *what, Text value);
