// How the CPU device lays out KV pages, and the results of attention.
#pragma once

#include "kernels/cpu/layout.h"

enum {
    SPAN_TOKENS = 256, // attention takes its softmax over so many positions at a time
    SPAN_PAGES = SPAN_TOKENS / PAGE_TOKENS,
};
_Static_assert((int)PANEL_ROWS == PAGE_TOKENS, "a page's keys are one panel");

// In a KV page, each layer has for each KV head its keys and then its values. In half precision:
//
//     keys   [channel][16 tokens]                  a lane is a token's score
//     values [16 channels at a time][token][16]    a lane is an output channel
//
// On x86, most layers have shorts in the place of halves: see short_kernels.h.
//
// As codes, each followed by their scales, [group][token]:
//
//     keys   [group][word][16 tokens]              from 0 up, as the dot products take them
//     values [group][token][word]                  signed
//
// With 8 bits, byte i of a token's words is channel i of the group. Otherwise it has the low four
// bits of channel i under those of channel 16 + i. With 6 bits a word follows for each 16 channels:
// its byte i has the top two bits of channels i, 4 + i, 8 + i and 12 + i, from the bottom up.
static inline int head_panel_count(const CacheLayer *layer) {
    return DIVIDE_UP(layer->head_size, PANEL_ROWS);
}

static inline size_t head_key_bytes(const CacheLayer *layer) {
    return (size_t)cache_bytes(layer->key_type, PAGE_TOKENS * layer->head_size);
}

static inline size_t head_value_bytes(const CacheLayer *layer) {
    return (size_t)cache_bytes(layer->value_type,
                               PAGE_TOKENS * head_panel_count(layer) * PANEL_ROWS);
}

// A layer with a latent has each token's key and latent once, as the 16-bit codes of
// latent_kernels.h. Word i of a group has those of its channels i and 16 + i.
enum { LATENT_GROUP = 2 * PANEL_ROWS };

typedef enum { PART_ROTATED, PART_LATENT, LATENT_PART_COUNT } LatentPart;

typedef struct {
    float scales[LATENT_PART_COUNT][PAGE_TOKENS];
    float peaks[PAGE_TOKENS]; // the largest magnitude in each latent
    uint32_t words[];         // [token][the key's, zeroes up to a whole group, the latent's]
} LatentPage;

// In words. LATENT_PART_COUNT gives their end.
static inline int latent_part_start(const CacheLayer *layer, LatentPart part) {
    int middle = ROUND_UP(layer->head_size, LATENT_GROUP) / 2;
    return part == PART_ROTATED  ? 0
           : part == PART_LATENT ? middle
                                 : middle + layer->latent_size / 2;
}

static inline int latent_token_words(const CacheLayer *layer) {
    return latent_part_start(layer, LATENT_PART_COUNT);
}

static inline size_t head_bytes(const CacheLayer *layer) {
    if (layer->latent_size)
        return sizeof(LatentPage) + sizeof(uint32_t) * PAGE_TOKENS * latent_token_words(layer);
    return head_key_bytes(layer) + head_value_bytes(layer);
}

// Of one token.
static inline int group_code_bytes(CacheType type) {
    return CODE_GROUP * cache_bits(type) / 8;
}

static inline size_t group_codes_offset(CacheType type, int group) {
    return (size_t)group * PAGE_TOKENS * group_code_bytes(type);
}

static inline size_t group_scales_offset(CacheType type, int group_count, int group) {
    return group_codes_offset(type, group_count) + (size_t)group * PAGE_TOKENS * sizeof(uint16_t);
}

// One group of a query, rounded to int8.
typedef struct {
    int8_t codes[CODE_GROUP];
    float scale;
    int32_t seed; // what its dot product with keys starts from, since their codes have an offset
} QueryGroup;

// What some positions give a query: a Lanes with the two numbers below, and one for each panel of
// the weighted sum of their values.
enum { LANE_MAXIMUM, LANE_TOTAL };

static inline int result_size(int head_size) {
    return 1 + DIVIDE_UP(head_size, PANEL_ROWS);
}
