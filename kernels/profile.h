// What code outside the engine may know of devices: their entries in `pagoda devices`, the memory
// that a program takes, the time of each op, and the hardware's peak rates. Plain values.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/workers.h"
#include "kernels/formats/formats.h"

enum { PROFILE_MAX_ROWS = 32 + 4 * FORMAT_COUNT, MAX_CARDS = 32 };
enum { MODULE_CARDS = 16 }; // of one kind

// A card's number is 1 or more. This is the 1 of "cuda:1".
static inline int card_index(int card) {
    return (card - 1) % MODULE_CARDS;
}

// The devices of one model: the host, and up to eight that are asked for or found.
enum { MAX_SHARES = 9 };

// What a program takes of a device's memory, in the device's own layout.
typedef struct {
    uint64_t weight_bytes;
    uint64_t work_bytes; // for a batch
    size_t page_bytes;   // for each KV page
} Footprint;

// All ops of one kind and weight format.
typedef struct {
    const char *op;     // "gated matmul"
    const char *format; // "Q4_K", or "" for an op without a weight matrix
    double seconds;
    uint64_t call_count;
    uint64_t bytes;                             // of weights or KV pages that had to be read
    uint64_t multiply_adds, int8_multiply_adds; // all, and those of them that are not in floats
} ProfileRow;

// Start from zeroes.
typedef struct {
    bool times_ops; // if not, a device that would be slowed by timing them leaves `seconds` alone
    int row_count;
    ProfileRow rows[PROFILE_MAX_ROWS];
} Profile;

typedef struct {
    double read_bytes_per_second;         // from memory, past all caches
    double int8_multiply_adds_per_second; // the peak of the instructions that the kernels use
    double float_multiply_adds_per_second;
} DeviceLimits;

typedef struct {
    const char *name; // what --device takes
    const char *description;
    bool available; // on this machine
    bool is_gpu;
    bool is_software; // a GPU's driver that computes on the CPU
} DeviceEntry;
