// KV pages in a GPU's memory, and what the kernels that write and read them are told. Host code and
// kernels both read this file. Lanes and chunks are as in layout.h.
#pragma once

#include "kernels/gpu/grouping.h"
#include "kernels/gpu/record.h"

// ---- KV pages ----
//
// Each KV head has its keys and then its values. Halves take a chunk for each 16 channels.
//
// A latent takes the values' place. Both products of attention read it, so each module orders it to
// suit itself: CUDA as core_value_index of kernels/cuda/pages.cuh does, and Vulkan like keys.

SHARED int head_chunk_count(int head_size) {
    return DIVIDE_UP(head_size, STEP_WIDTH);
}

SHARED int head_side_bytes(int type, int head_size) {
    return cache_bytes(type, head_chunk_count(head_size) * STEP_WIDTH * PAGE_TOKENS);
}

SHARED int head_key_bytes(const CacheLayer *layer) {
    return head_side_bytes(layer->key_type, layer->head_size);
}

SHARED int head_bytes(const CacheLayer *layer) {
    return head_key_bytes(layer) + head_side_bytes(layer->value_type, cache_value_size(layer));
}

SHARED bool layer_has_codes(const CacheLayer *layer) {
    return layer->key_type != CACHE_F16 || layer->value_type != CACHE_F16;
}

// Lane 4g + t has channels 4t to 4t + 3 of token g, and then of token g + 8.
SHARED int key_index(int token, int channel) {
    int lane = token % 8 * 4 + channel % 16 / 4;
    return (channel / 16 * LANES + lane) * 8 + token / 8 * 4 + channel % 4;
}

// Lane 4g + t has tokens 2t, 2t + 1, 2t + 8 and 2t + 9 of channel g, and then of channel g + 8.
SHARED int value_index(int token, int channel) {
    int lane = channel % 8 * 4 + token % 8 / 2;
    return (channel / 16 * LANES + lane) * 8 + channel % 16 / 8 * 4 + token / 8 * 2 + token % 2;
}

// Codes take a block for each group: one or two planes, and the tokens' scales. A four is a token's
// codes of four neighbouring channels, and has the same index in both planes. No byte has codes of
// two tokens.
//
//           first plane, 16 bits        second plane
//     q4    the codes
//     q6    their top four bits         8 bits: the other two
//     q8    codes 0 and 2               16 bits: codes 1 and 3
enum { CODE_PLANE_BYTES = PAGE_TOKENS * CODE_GROUP / 2 };

SHARED int code_scales_offset(int type) {
    return CODE_PLANE_BYTES * cache_bits(type) / 4;
}

SHARED int code_block_bytes(int type) {
    return cache_bytes(type, PAGE_TOKENS * CODE_GROUP);
}

// Lane 4g + t has fours 2t and 2t + 1 of token g, and then of token g + 8.
SHARED int key_four_index(int token, int four) {
    return (token % 8 * 4 + four / 2) * 4 + token / 8 * 2 + four % 2;
}

// Tokens 2t, 2t + 1, 2t + 8 and 2t + 9 are together.
SHARED int scale_index(int token) {
    return token % 8 / 2 * 4 + token / 8 * 2 + token % 2;
}

// Lane 4g + t has four g of those tokens.
SHARED int value_four_index(int token, int four) {
    return four * PAGE_TOKENS + scale_index(token);
}

// ---- Spans and sections of attention ----
//
// A softmax starts from nothing in each span of positions. The spans of a section are blended in
// order, and then the sections are. Both lie at fixed positions, so a row gets the same bits
// whether its tasks cover a span each, a section each, or everything.
//
// The first spans are short, so that one short sequence has work for many warps. Sections grow, so
// that a long one has few: 8 of 1,024 positions, then 4 of 2,048, 4 of 4,096 and so on.

enum {
    SHORT_SPAN = 64,
    LONG_SPAN = 256,
    SHORT_SPAN_COUNT = 16,
    SHORT_SPANS_END = SHORT_SPAN * SHORT_SPAN_COUNT,
    FIRST_SECTION_SHIFT = 10,
};

SHARED int span_of(int position) {
    return position < SHORT_SPANS_END ? position / SHORT_SPAN
                                      : SHORT_SPAN_COUNT + (position - SHORT_SPANS_END) / LONG_SPAN;
}

SHARED int span_start(int span) {
    return span < SHORT_SPAN_COUNT ? span * SHORT_SPAN
                                   : SHORT_SPANS_END + (span - SHORT_SPAN_COUNT) * LONG_SPAN;
}

SHARED int section_of(int position) {
    int doublings = 0;
    while (position >> (FIRST_SECTION_SHIFT + doublings) >= 8) doublings++;
    return 4 * doublings + (position >> (FIRST_SECTION_SHIFT + doublings));
}

SHARED int section_start(int section) {
    return section < 4 ? section << FIRST_SECTION_SHIFT
                       : (4 + section % 4) << (FIRST_SECTION_SHIFT + section / 4 - 1);
}

// One past the last position that a row sees in a layer of `group`.
SHARED int group_visible_end(const CacheGroup *group, const GpuRow *row) {
    int reach = group_reach(group);
    return reach && reach < row->visible_end - row->position ? row->position + reach
                                                             : row->visible_end;
}

// A slot holds the result of one span or section for one row. For each head: the largest score, the
// sum of the shares, two floats of padding, and the sums of values.
enum { SLOT_HEADER_FLOATS = 4 };

SHARED int slot_head_floats(const CacheLayer *layer) {
    return SLOT_HEADER_FLOATS + head_chunk_count(cache_value_size(layer)) * STEP_WIDTH;
}

// ---- Arguments ----

typedef struct {
    uint64_t page_offset; // where the layer starts in a page
    CacheLayer layer;
    CacheGroup group;
    int32_t by_warpgroups; // which read pages of another layout
    int32_t head_bytes;    // the layer's, so that hot loops need not work them out
} GpuCache;

typedef struct {
    GpuCache cache;
    GpuAddress queries, keys, values; // without keys it stores nothing
    GpuAddress frequencies, long_frequencies;
    int32_t frequency_count;
    Pairing pairing;
    float magnitude;
    int32_t period, temperature_count;
    GpuAddress temperatures, axes;
} GpuStoreArguments;

typedef struct {
    GpuCache cache;
    GpuAddress queries, output, slots, sinks;
    GpuAddress latent_queries, distance_bias;
    float scale, cap;
    int32_t bias_reach;              // the longest distance that has a bias of its own
    int32_t stage_count, ring_count; // the module's own
} GpuAttentionArguments;

typedef struct {
    GpuCache cache;
    GpuAddress queries, output; // the second is at the op's offset
    uint32_t heads;
    int32_t width; // of the output's rows
    float scale;
} GpuScoresArguments;

SHARED bool attention_adjusts_scores(const GpuAttentionArguments *attention) {
    return attention->cap != 0 || attention->distance_bias;
}
