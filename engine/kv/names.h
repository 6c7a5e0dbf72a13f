// A full KV page is named by the hash of all that decides its bits. Pure functions, for any thread.
#pragma once

#include "base/text.h"
#include "kernels/ops/program.h"

typedef struct {
    uint8_t bytes[32]; // SHA-256
} PageName;

#define BYTES_OF(items, count) ((Text){(const char *)(items), (size_t)(count) * sizeof *(items)})

// Each kind of name starts with its own tag and each part with its size, so no two inputs read
// alike.
PageName name_of_parts(uint8_t tag, const Text *parts, size_t count);

// What stands before the first page of the sequences with this salt.
PageName name_with_salt(const PageName *root, Text salt);
// A page's name in its model's pool. It needs no weights, so a model that sleeps can take requests.
PageName name_of_page(const PageName *parent, const int32_t tokens[PAGE_TOKENS]);
// The same for a page with rows of a picture's range, which starts at `position`.
PageName name_with_picture(const PageName *page, const PageName *range, int position);

// A page's key outside the pool, where all models' pages meet. root.h makes the model's name.
PageName name_in_store(const PageName *model, const PageName *page, int group);

int name_compare(const void *left, const void *right);
