// Who sent a request, as far as its key or its address tells. A plain value, for any thread.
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
    bool may_manage;  // may pull and delete them
    uint64_t address_hash;
} Caller;

#define CALLER_KEY_BIT (UINT64_C(1) << 63)

// What the server is shared by: the key, or the address of a request that has none. Only a key's id
// has CALLER_KEY_BIT.
static inline uint64_t caller_id(const Caller *caller) {
    uint64_t id;
    memcpy(&id, caller->digest.bytes, sizeof id);
    return caller->has_key ? id | CALLER_KEY_BIT : caller->address_hash & ~CALLER_KEY_BIT;
}

// Whether it may see the requests of the caller with this id. Those without a key see each other's.
static inline bool caller_sees(const Caller *caller, uint64_t id) {
    return caller->is_admin || (caller->has_key ? id == caller_id(caller) : !(id & CALLER_KEY_BIT));
}
