// JSON, through cJSON, with its traps closed here so that nothing else has to know them.
//
// Reading gives a read-only tree in the caller's arena, in which strings are valid UTF-8 and may
// hold NULs, numbers keep their spelling, and items are an array. Any thread may call these.
#pragma once

#include <cjson/cJSON.h>

#include "base/arena.h"
#include "base/buffer.h"

enum { JSON_MAX_DEPTH = 128 };

typedef enum { JSON_NULL, JSON_BOOL, JSON_NUMBER, JSON_STRING, JSON_ARRAY, JSON_OBJECT } JsonKind;

typedef struct Json {
    JsonKind kind;
    bool boolean;
    double number;
    Text key;  // of an object's member
    Text text; // a string's bytes, or a number as it was written; a NUL follows both `key` and
               // `text`
    size_t count;
    const struct Json *items; // an array's items or an object's members, in order
} Json;

// NULL on failure. Skips a byte-order mark. Bad UTF-8 and lone surrogates become U+FFFD.
const Json *json_parse(Arena *arena, Text source, Error *error);
// For a model's files, which Python wrote: Infinity, -Infinity and NaN are numbers too. A missing
// file gives ERROR_NOT_FOUND. Errors name the file.
const Json *json_parse_file(Arena *arena, const char *path, Error *error);

// Makes `json` independent of all that it points to, by copying that to `arena`. False if memory
// runs out.
bool json_keep(Arena *arena, Json *json);

// The member named `key`, the last one if there are several. NULL if it is absent or null, or if
// `object` is NULL or no object, so look-ups can be chained. Takes time linear in the members.
const Json *json_get(const Json *object, const char *key);
// False unless `json` is a whole number within the range of int64_t, which is read without
// rounding.
bool json_integer(const Json *json, int64_t *value);
// "a string", "an object" and so on, for messages.
const char *json_kind_name(JsonKind kind);

static inline bool json_is(const Json *json, JsonKind kind) {
    return json && json->kind == kind;
}

// A string's bytes, or an empty text for anything else.
static inline Text json_text(const Json *json) {
    return json_is(json, JSON_STRING) ? json->text : TEXT("");
}

static inline bool json_true(const Json *json) {
    return json_is(json, JSON_BOOL) && json->boolean;
}

// To write, build a cJSON tree, with these for any text that is not the program's own: they keep
// NULs and mend bad UTF-8.
cJSON *json_create_text(Text text);
void json_add_text(cJSON *object, const char *key, Text text);
// Adds `value` under `key`, or deletes it if that fails.
void json_add(cJSON *object, Text key, cJSON *value);
// Appends `tree` on one line, and deletes it. `out` fails if memory ran out while this thread built
// it.
void json_print(cJSON *tree, Buffer *out);
