// A full KV page is named by the hash of all that decides its bits. Pure functions, for any thread.
#pragma once

#include "base/text.h"
#include "kernels/program.h"

typedef struct {
    uint8_t bytes[32]; // SHA-256
} PageName;

// What stands before a model's first page: its program, a digest of its weights, and the numerics
// of the device, which cover the KV format.
PageName name_of_model(const Program *program, Text weights_digest, const char *numerics);
// A root of its own for the sequences with this salt.
PageName name_with_salt(const PageName *root, Text salt);
PageName name_of_page(const PageName *parent, const int32_t tokens[PAGE_TOKENS]);
