// Who sent a request, as far as its key tells. A plain value, for any thread.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

typedef struct {
    uint8_t bytes[32]; // SHA-256
} KeyDigest;

typedef struct {
    bool has_key;     // one that the server knows
    KeyDigest digest; // of that key, or zeroes
    bool is_admin;    // it is an admin key
    bool may_control; // may put models to sleep, wake, load and unload them
} Caller;

// The same for all requests with one key, and 0 for those with none.
static inline uint64_t caller_id(const Caller *caller) {
    uint64_t id;
    memcpy(&id, caller->digest.bytes, sizeof id);
    return id;
}
