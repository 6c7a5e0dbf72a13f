// Reads the keys of one object of a model's files. After a fault it keeps the first error and
// returns harmless values, so that a list of reads needs one check.
//
// A key is named as in convention.h, and may be a list of which the first that is there counts. If
// the file leaves it out, the convention's default counts, and then the caller's fallback.
#pragma once

#include "base/json.h"
#include "engine/model/config/convention.h"

enum { READER_REQUIRED = -1 }; // in place of a fallback

typedef struct {
    const Json *object;
    Error *error;
    // The rest may be 0.
    const char *prefix; // GGUF puts the architecture's name and a dot before each key
    const Convention *convention;
    bool is_part;   // the object is the text part of a larger config.json
    bool *was_read; // is set for each of the object's members that is asked for
    // A file may give a number as a list, with an item for each layer. This picks one, counted from
    // 1. With 0, the items must be equal.
    int layer_number;
} Reader;

static inline bool reader_ok(const Reader *reader) {
    return reader->error->kind == ERROR_NONE;
}

// A reader for one layer's settings.
static inline Reader reader_at(const Reader *reader, int layer) {
    Reader own = *reader;
    own.layer_number = layer + 1;
    return own;
}

// The object under `key`, which may be absent.
Reader reader_enter(const Reader *reader, const char *key);
// NULL if it is absent or null. Defaults do not count.
const Json *reader_get(const Reader *reader, const char *key);
bool reader_flag(const Reader *reader, const char *key, bool fallback);
double reader_positive(const Reader *reader, const char *key, double fallback);
// The same, where 0 stands for the fallback.
double reader_unless_zero(const Reader *reader, const char *key, double fallback);
// A whole number from 1 to `limit`. The fallback is held to that too.
int reader_size(const Reader *reader, const char *key, int fallback, int limit);
// Like a size, but it may be 0.
int reader_count(const Reader *reader, const char *key, int fallback, int limit);

// A member's key without the prefix. Empty if it lacks that.
Text reader_bare_key(const Reader *reader, const Json *member);
// For messages: what the file calls a key.
Text reader_name(const Reader *reader, const char *key);
// Keeps this error unless there is an earlier one.
#define READER_FAIL(reader, ...)                                                                   \
    (void)(reader_ok(reader) && error_set((reader)->error, __VA_ARGS__))
// Fails with: the model's WHAT "VALUE" is not supported.
void reader_refuse(const Reader *reader, const char *what, Text value);
