// Changes the keys and the tensors' names of a GGUF header, after it is read and before its loader
// is finished. The file stays as it is.
//
// A key goes without the architecture's name, unless it starts with "general.", "tokenizer." or
// "clip.". What is made lives in the loader's arena. A lack of memory is reported once, at the end.
// For the thread that builds the loader.
#pragma once

#include "engine/load/loader.h"

typedef struct {
    Loader *loader;
    Text architecture;
    Buffer members; // of Json
    bool failed;
} HeaderEdit;

HeaderEdit header_edit_start(Loader *loader);
// Gives the checkpoint its new metadata, and releases the edit.
bool header_edit_finish(HeaderEdit *edit, Error *error);

// NULL if there is none. It lasts until the next change of a key.
const Json *header_get(const HeaderEdit *edit, const char *key);
// 0 unless the key has a whole number from 1 to INT32_MAX.
int header_get_size(const HeaderEdit *edit, const char *key);
void header_set(HeaderEdit *edit, const char *key, Json value);
void header_remove(HeaderEdit *edit, const char *key);
// Replaces `from` with `to` at the start of every key.
void header_rename_keys(HeaderEdit *edit, const char *from, const char *to);
void header_rename_architecture(HeaderEdit *edit, const char *name);

static inline void header_set_number(HeaderEdit *edit, const char *key, double number) {
    header_set(edit, key, (Json){JSON_NUMBER, .number = number});
}

static inline void header_set_string(HeaderEdit *edit, const char *key, const char *string) {
    header_set(edit, key, (Json){JSON_STRING, .text = text_of(string)});
}

// `item` goes through the items of a buffer, which may be empty but must not grow meanwhile.
#define FOR_EACH_ITEM(item, buffer, Type)                                                          \
    for (__typeof__(Type) *(item) = BUFFER_ITEMS(buffer, Type);                                    \
         (item) && (item) < BUFFER_ITEMS(buffer, Type) + BUFFER_COUNT(buffer, Type); (item)++)
#define FOR_EACH_HEADER_TENSOR(tensor, edit) FOR_EACH_ITEM(tensor, &(edit)->loader->tensors, Tensor)

// The first tensor whose name ends in `ending`, or NULL.
Tensor *header_find_tensor(const HeaderEdit *edit, const char *ending);
// Replaces the first `from` with `to`, in the name of every tensor that starts with `start`.
void header_rename_tensors(HeaderEdit *edit, const char *start, const char *from, const char *to);
// Takes out the tensors that have no numbers.
void header_drop_empty_tensors(HeaderEdit *edit);
