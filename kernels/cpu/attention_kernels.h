// The inner loops that fill KV pages and attend to them: a part of the table in kernels.h.
#pragma once

#include "kernels/cpu/latent_kernels.h"
#include "kernels/cpu/short_kernels.h"

// One KV head's keys or values in consecutive pages.
typedef struct {
    CacheType type;
    int size, page_count; // the first is the head's
    const uint8_t *const *heads;
    size_t offset; // from each of `heads`
    // To fetch into the cache meanwhile: one for each page, of which some may be NULL.
    const uint8_t *const *upcoming;
    bool fetches_to_first_level; // of the cache, and not just to the second; only shorts heed it
} HeadPages;

// All are NULL where floats are as fast. Their pages have no offset, and no NULL among the
// upcoming.
typedef struct {
    // `token` is its place in the page.
    void (*store)(const float *key, const float *value, int size, int token, uint8_t *head);
    void (*round_query)(const float *numbers, int size, ShortQuery *query);
    // Also fills `scales`.
    void (*score)(const HeadPages *keys, const ShortQuery *queries, int query_count,
                  SpanScales *scales, Lanes *scores);
    // The softmax of the scores times `factor`. It uses them up, and fills the first Lanes of each
    // result.
    void (*weigh)(const HeadPages *values, const SpanScales *scales, float factor, Lanes *scores,
                  int query_count, ShortShares *shares, Lanes *results);
    void (*sum)(const HeadPages *values, const ShortShares *shares, int query_count, Lanes *sums);
} ShortKernels;

typedef struct {
    // Rotates `count` pairs of a head's channels, by angles given for each channel: its cosine, and
    // its sine with the sign that the channel's partner takes.
    void (*rotate)(Pairing pairing, const float *cosines, const float *sines, int count,
                   float *head);
    void (*to_halves)(const float *values, int count, uint16_t *halves);

    // The Hadamard transform of each `width` of `count` values, times `factor`.
    void (*mix)(float *values, int count, int width, float factor);
    // Finds a group's codes as codes.h describes, and returns their scale.
    uint16_t (*fit)(CacheType type, const float *values, const float *guide, int8_t *codes);
    void (*round_queries)(CacheType type, const float *values, int group_count, QueryGroup *groups);
    // Scores and shares are [query][SPAN_PAGES], and sums [query][result_size]. Queries are
    // [query][channel] for halves, and [query][group] for codes.
    void (*score_halves)(const HeadPages *keys, const float *queries, int query_count,
                         Lanes *scores);
    void (*score_codes)(const HeadPages *keys, const QueryGroup *queries, int query_count,
                        Lanes *scores);
    // Adds the values of the tokens from `first` up to `end`, counted from the first page's start.
    void (*sum_halves)(const HeadPages *values, int first, int end, const Lanes *shares,
                       int query_count, Lanes *sums);
    // Fills the sums, from all tokens. A share of 0 adds nothing, even of a NaN.
    void (*sum_codes)(const HeadPages *values, const Lanes *shares, int query_count, Lanes *sums);
    ShortKernels shorts;
    // Merges a span's results, each of `size` Lanes, into those of the spans before it.
    void (*merge)(const Lanes *span, int query_count, int size, float factor, Lanes *merged);

    // `token` is its place in the page.
    void (*store_latent)(const CacheLayer *layer, const float *key, const float *latent, int token,
                         LatentPage *page);
    // Puts a query at its place in the tile.
    void (*round_latent_query)(const CacheLayer *layer, const float *rotated, const float *latent,
                               int query, LatentScratch *scratch);
    // Fills the results of the span's queries, among those of the tile. The scratch has their ends.
    void (*attend_latent)(const LatentSpan *span, LatentScratch *scratch, Lanes *results);
} AttentionKernels;

static inline bool holds_shorts(const AttentionKernels *kernels, const CacheLayer *layer) {
    return kernels->shorts.store && shorts_suit(layer);
}
