// Tokens that may yet be drawn, and how to keep the first few of them without sorting. Each one's
// weight is an integer mass, so that sums are exact in any order. Pure functions on the caller's
// memory.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define MASS_OF_LIKELIEST 0x1p38f // leaves room for 2^25 tokens in 63 bits

typedef struct {
    uint32_t rank; // the lower comes first, and among equals the lower token
    int32_t token;
    int64_t mass;
} Candidate;

// Always in the order of their tokens.
typedef struct {
    Candidate *items;
    int count;
    int64_t mass;
} Candidates;

static inline uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

// The likeliest token's weight is 1.
static inline int64_t mass_of(float weight) {
    return (int64_t)(weight * MASS_OF_LIKELIEST);
}

// Lower for a higher score.
static inline uint32_t rank_of(float score) {
    uint32_t bits = bits_of(score + 0.0f); // -0 ranks as 0
    return bits >> 31 ? bits : bits ^ 0x7fffffffu;
}

// A share of a mass, rounded up, and at least 1.
int64_t mass_share(int64_t mass, float share);
// Keeps the fewest first candidates whose masses, or whose number, add up to `wanted`, which all
// together must reach.
void candidates_keep(Candidates *candidates, bool by_mass, int64_t wanted);
