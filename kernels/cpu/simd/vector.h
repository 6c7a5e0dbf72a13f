// The vector types that all kernels are written in, and the few operations that each instruction
// set spells its own way. A variant's file defines the constants below, includes this, defines the
// operations, and includes table.h.
//
//     LANES           floats in a register
//     DOT_LANE_BITS   32 if a dot product of bytes sums into 32 bits; 16 if into two halves of 16
//     INT8_TILE_ROWS, TILE_PANELS   batch rows and panels whose sums fit the registers
//     FLOAT_TILE_ROWS                    the same in floats, for one panel
//     NUMERICS        the id of its bits, as in CpuKernels
//     DOT_CODES_SIGNED   if defined, a dot product takes its codes as signed
//     LOOK_UP_NIBBLES    if defined, bytes_look_up ignores bits 4 to 6 of an index
//     LOOK_UP_WORDS      if defined, there is words_look_up
//     DOT_SQUARES        if defined, there is square_add
#pragma once

#include <math.h>

#include "kernels/cpu/kernels.h"

// Tiles are written as loops over small arrays. Inlined with constant bounds and unrolled, the
// arrays become registers. That takes minutes to compile under a sanitizer or an emulation, which
// go without.
#ifdef ROLLED_KERNELS
#define INLINE static inline
#define UNROLL
#else
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 128")
#endif
// A panel's 16 lanes take this many registers.
#define PARTS (PANEL_ROWS / LANES)
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define FOR_PARTS(part) UNROLL for (int part = 0; (part) < PARTS; (part)++)

typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t Words __attribute__((vector_size(4 * LANES)));
typedef uint16_t Pairs __attribute__((vector_size(4 * LANES))); // each lane as two halves
typedef uint32_t FourWords __attribute__((vector_size(16)));
typedef uint8_t ByteTable __attribute__((vector_size(16)));

// Picks lanes of `a` and `b` by their numbers. GCC 11, which Ubuntu 22.04 has, wants those as a
// vector of the integer type `Lanes`.
#if __has_builtin(__builtin_shufflevector)
#define SHUFFLE(Lanes, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(Lanes, a, b, ...) __builtin_shuffle(a, b, (Lanes){__VA_ARGS__})
#endif

// ---- What a variant defines ----

INLINE Floats floats_multiply_add(Floats a, Floats b, Floats c);
// If either is NaN, `b`.
INLINE Floats floats_max(Floats a, Floats b);
INLINE Floats floats_from_halves(const void *halves);
INLINE void floats_to_halves(Floats values, void *halves);
// Loads LANES 16-bit numbers, each into a lane.
INLINE Words words_from_shorts(const void *shorts);
// Loads LANES signed bytes, each into a lane.
INLINE Ints ints_from_bytes(const void *bytes);
// Stores the low byte of each lane. They are within -128 and 127.
INLINE void ints_to_bytes(Ints values, void *bytes);
// Adds to each lane the products of its four `codes` with its four signed `inputs`.
// 16-bit halves wrap around, which does no harm as long as the final sums fit.
INLINE Words dot_add(Words dots, Words codes, Words inputs);
#ifdef DOT_SQUARES
// `codes` are eight for each of two outputs. Adds their products with eight inputs of a first row
// to lanes 0 and 1, and with those of a second to lanes 2 and 3.
INLINE Words square_add(Words square, Words codes, const void *first_inputs,
                        const void *second_inputs);
#endif
// Each lane's two signed halves times those of `b`, added up.
INLINE Ints pairs_dot(Words a, Words b);
#ifndef pairs_dot_add
#define pairs_dot_add(sum, a, b) ((sum) + pairs_dot(a, b))
#endif
// Each byte of `indexes`, which are below 16, picks one of the table's.
INLINE Words bytes_look_up(ByteTable table, Words indexes);
#if LANES > 4
// Puts the bytes of each four lanes in this order.
INLINE Words fours_shuffle(Words words, ByteTable order);
INLINE Words words_from_fours(const FourWords *fours);
#else
#define fours_shuffle(words, order) bytes_look_up((ByteTable)(words), (Words)(order))
#define words_from_fours(fours) (*(fours))
#endif

// ---- The same everywhere ----

INLINE Floats floats_load(const float *values) {
    Floats vector;
    memcpy(&vector, values, sizeof vector);
    return vector;
}

INLINE void floats_store(float *values, Floats vector) {
    memcpy(values, &vector, sizeof vector);
}

INLINE Floats floats_of(float value) {
    return value - (Floats){0};
}

INLINE Floats floats_from_ints(Ints values) {
    return __builtin_convertvector(values, Floats);
}

INLINE Words words_load(const void *bytes) {
    Words vector;
    memcpy(&vector, bytes, sizeof vector);
    return vector;
}

// The four bytes at `bytes`, in every lane.
INLINE Words words_broadcast(const void *bytes) {
    uint32_t word;
    memcpy(&word, bytes, sizeof word);
    return word + (Words){0};
}

// By the low nibble of each byte, whose top bit is clear.
INLINE Words nibbles_look_up(ByteTable table, Words bytes) {
#ifndef LOOK_UP_NIBBLES
    bytes &= 0x0f0f0f0fu;
#endif
    return bytes_look_up(table, bytes);
}

INLINE Ints lane_indexes(void) {
    static const int32_t indexes[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (Ints)words_load(indexes);
}

// `values` in the first `count` lanes, and zeroes in the rest.
INLINE Floats floats_first(Floats values, int count) {
    return (Floats)((Ints)values & (lane_indexes() < count));
}

// Adding this pushes a small float's fraction out, and leaves the nearest integer in the low bits.
#define ROUNDING_SHIFT 0x1.8p23f

INLINE Ints floats_round(Floats values) {
    return (Ints)((Words)(values + ROUNDING_SHIFT) - (Words)floats_of(ROUNDING_SHIFT));
}

// Within 2 units in the last place. Below -64 it is 0, which keeps slow denormals out of later
// products; above 88 it stays at e^88.
INLINE Floats floats_exp(Floats x) {
    Ints vanishes = x < -64.0f;
    x = -floats_max(floats_of(-88.0f), -x);
    // e^x = 2^n e^r, with ln 2 in two parts so that r is exact, and a Taylor series for e^r.
    Ints n = floats_round(x * (float)M_LOG2E);
    Floats r = floats_multiply_add(floats_from_ints(n), floats_of(-0x1.62e4p-1f), x);
    r = floats_multiply_add(floats_from_ints(n), floats_of(-0x1.7f7d1cp-20f), r);
    static const float terms[] = {1 / 720.0f, 1 / 120.0f, 1 / 24.0f, 1 / 6.0f, 1 / 2.0f, 1, 1};
    Floats series = floats_of(1 / 5040.0f);
    UNROLL for (size_t i = 0; i < COUNT_OF(terms); i++) {
        series = floats_multiply_add(series, r, floats_of(terms[i]));
    }
    return (Floats)((Ints)(series * (Floats)(((Words)n + 127) << 23)) & ~vanishes);
}

typedef float Quad __attribute__((vector_size(16)));

// The sum of a panel's lanes, in one order for every register width.
INLINE float panel_sum(const Floats parts[PARTS]) {
    Quad quads[4];
    memcpy(quads, parts, sizeof quads);
    Quad sum = (quads[0] + quads[2]) + (quads[1] + quads[3]);
    return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

#if LANES == 16
#define SWAPPED_LANES(v, by)                                                                       \
    SHUFFLE(Ints, v, v, SWAP_4(0, by), SWAP_4(4, by), SWAP_4(8, by), SWAP_4(12, by))
#elif LANES == 8
#define SWAPPED_LANES(v, by) SHUFFLE(Ints, v, v, SWAP_4(0, by), SWAP_4(4, by))
#else
#define SWAPPED_LANES(v, by) SHUFFLE(Ints, v, v, SWAP_4(0, by))
#endif
#define SWAP_4(first, by)                                                                          \
    (first) ^ (by), ((first) + 1) ^ (by), ((first) + 2) ^ (by), ((first) + 3) ^ (by)

INLINE float floats_largest(Floats values) {
    if (LANES > 8) values = floats_max(values, SWAPPED_LANES(values, 8 % LANES));
    if (LANES > 4) values = floats_max(values, SWAPPED_LANES(values, 4 % LANES));
    values = floats_max(values, SWAPPED_LANES(values, 2));
    return floats_max(values, SWAPPED_LANES(values, 1))[0];
}

// Cuts `total` batch rows into tiles, and runs TILE(first row, row count) with a constant count.
#define FOR_TILES(total, largest, TILE)                                                            \
    for (int first_ = 0, left_; (left_ = (total)-first_) > 0;) {                                   \
        if (left_ >= (largest)) {                                                                  \
            TILE(first_, largest), first_ += (largest);                                            \
        } else if ((largest) > 4 && left_ >= 4) {                                                  \
            TILE(first_, MIN(4, largest)), first_ += 4;                                            \
        } else if ((largest) > 3 && left_ == 3) {                                                  \
            TILE(first_, MIN(3, largest)), first_ += 3;                                            \
        } else if ((largest) > 2 && left_ == 2) {                                                  \
            TILE(first_, 2), first_ += 2;                                                          \
        } else {                                                                                   \
            TILE(first_, 1), first_ += 1;                                                          \
        }                                                                                          \
    }
