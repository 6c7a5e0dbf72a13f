// What the CPU's kernels of attention in shorts, which are 16-bit integers, work on.
//
// x86 multiplies shorts up to twice as fast as floats. So there an f16 cache holds shorts, with a
// scale for each token's key and one for its value. Queries and the softmax's shares are rounded to
// shorts too. All of that together loses about as much as rounding keys and values to halves.
//
// Sums are exact in 32 bits. A key and a query are no longer than SHORT_LENGTH, which bounds their
// dot product. A value's codes are at most SHORT_VALUE_LIMIT, and the shares that a query gives to
// one span add up to at most SHORT_SHARES_LIMIT.
//
// One KV head takes as many bytes of a page as it does in halves:
//
//     keys   [pair of channels][16 tokens]                  a lane is a token's score
//     values [16 channels at a time][pair of tokens][16]    a lane is an output channel
//
// A scale is a byte: a float with 6 bits of exponent and 2 of mantissa. A token's two scales take
// the lowest bits of its key's first 8 pairs: bit i of the key's scale is in the first short of
// pair i, and bit i of the value's scale in the second.
#pragma once

#include "kernels/cpu/pages.h"

enum {
    // These leave room for what rounding adds.
    SHORT_LIMIT = 32760,
    SHORT_LENGTH = 46300, // under the square root of 2^31
    SHORT_VALUE_LIMIT = 8191,
    SHORT_SHARES_LIMIT = 262000, // under 2^31 / SHORT_VALUE_LIMIT

    SCALE_PAIRS = 8,
    LEAST_SHORT_HEAD_SIZE = 64, // in a smaller head, the scales' bits would cost too much
};

static inline bool shorts_suit(const CacheLayer *layer) {
    return layer->key_type == CACHE_F16 && layer->value_type == CACHE_F16 && !layer->latent_size &&
           layer->head_size >= LEAST_SHORT_HEAD_SIZE && layer->head_size % PANEL_ROWS == 0;
}

// Of one size for all heads, so that a tile finds its queries at constant distances.
typedef struct {
    _Alignas(Lanes) int16_t codes[MAX_HEAD_SIZE];
    float scale;
} ShortQuery;

// Of each token of a span.
typedef struct {
    Lanes keys[SPAN_PAGES], values[SPAN_PAGES];
} SpanScales;

// One query's weights for a span, each times its value's scale.
typedef struct {
    _Alignas(Lanes) int16_t codes[SPAN_TOKENS];
    float scale;
} ShortShares;
