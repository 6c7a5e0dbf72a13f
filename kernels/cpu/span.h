// One span of attention, for rows that read the same pages there. attention.c cuts the op into
// these.
#pragma once

#include "kernels/cpu/state.h"

// Some rows, and one KV head. A query is one of the heads that share it, in one of the rows.
// A latent's many heads are cut into groups, and `head` is then the number of one.
typedef struct {
    const Cpu *cpu;
    const Op *op;
    const CacheLayer *layer;
    const Seat *seats;
    int row_count, head;
    int group_size; // queries in each row
} Tile;

typedef struct {
    int first, end;
} Range;

static inline const Row *tile_row(const Tile *tile, int row) {
    return &tile->cpu->rows[tile->seats[row].row];
}

// The positions that a row of the tile sees.
static inline Range tile_visible(const Tile *tile, int row) {
    const Row *place = tile_row(tile, row);
    const CacheGroup *group = &tile->cpu->program->groups[tile->layer->group];
    return (Range){group_first_visible(group, place->position), row_window_end(place, group)};
}

// Whether scores are more than scaled products. They are then finished before the softmax.
static inline bool tile_adjusts_scores(const Tile *tile) {
    return tile->op->attention.cap || tile->op->attention.distance_bias;
}

// What the softmax still has to multiply scores, and their maxima, by.
static inline float tile_scale(const Tile *tile) {
    return tile_adjusts_scores(tile) ? 1 : tile->op->attention.scale;
}

static inline Range range_within(Range range, int first, int count) {
    return (Range){MAX(range.first, first), MIN(range.end, first + count)};
}

// Of the queries of one row, in the form that the layer's keys are multiplied with.
size_t span_query_bytes(const Tile *tile);
void span_take_queries(const Tile *tile, const float *heads, void *queries);

// For each query: its scores, and its shares as shorts.
enum { SPAN_SCRATCH_BYTES = SPAN_PAGES * sizeof(Lanes) + sizeof(ShortShares) };

// Fills `results` for the span at `start`; a query that sees nothing of it gets a total of 0.
// `scores` is its scratch memory. It fetches what the first row reads next, or else the start of
// what `next` does.
void span_attend(const Tile *tile, int start, const Tile *next, const void *queries, Lanes *scores,
                 Lanes *results);

// Only the products of the queries and the span's keys. It writes none if no row reaches the span.
void span_score(const Tile *tile, int start, const void *queries, Lanes *scores);

// The same as the first two for a layer with a latent. `band` is some rows of the tile, from its
// `first_row` on, and `results` are those of the whole tile.
void span_take_latent_queries(const Tile *tile, LatentScratch *scratch);
void span_attend_latent(const Tile *band, int first_row, int start, LatentScratch *scratch,
                        Lanes *results);
