// Attention over keys and values in half precision. A tile is a few queries by a few panels: pages
// of keys, or channels of values. Each number widens once for the tile, and each sum goes through
// its terms in order, so a tile's size changes no bit.
#pragma once

#include "kernels/cpu/simd/vector.h"

enum { HALF_TILE_QUERIES = MIN(FLOAT_TILE_ROWS, 6), HALF_TILE_PANELS = PARTS == 1 ? 4 : 1 };

typedef Floats HalfTile[HALF_TILE_QUERIES][HALF_TILE_PANELS * PARTS];

// Adds `depth` vectors of each panel, times the queries' scalars, which lie `stride` apart. Unless
// they are NULL, as many bytes of `upcoming` are fetched meanwhile.
INLINE void half_tile_add(int count, int panel_count, HalfTile tile, const uint8_t *const *panels,
                          const uint8_t *const *upcoming, size_t depth, const float *scalars,
                          size_t stride) {
    for (size_t i = 0; i < depth; i++) {
        size_t offset = i * PANEL_ROWS * sizeof(uint16_t);
        Floats vectors[HALF_TILE_PANELS * PARTS];
        UNROLL for (int k = 0; k < panel_count * PARTS; k++) {
            vectors[k] = floats_from_halves(panels[k / PARTS] + offset +
                                            k % PARTS * LANES * sizeof(uint16_t));
        }
        UNROLL for (int panel = 0; panel < panel_count; panel++) {
            if (upcoming && i % 2 == 0) __builtin_prefetch(upcoming[panel] + offset, 0, 2);
        }
        UNROLL for (int query = 0; query < count; query++) {
            Floats scalar = floats_of(scalars[query * stride + i]);
            UNROLL for (int k = 0; k < panel_count * PARTS; k++) tile[query][k] =
                floats_multiply_add(vectors[k], scalar, tile[query][k]);
        }
    }
}

// A page with nothing to fetch fetches itself.
INLINE const uint8_t *upcoming_head(const HeadPages *pages, int page) {
    return (pages->upcoming[page] ?: pages->heads[page]) + pages->offset;
}

INLINE void score_half_tile(int count, int page_count, const HeadPages *keys, int first_page,
                            bool fetches, const float *queries, Lanes *scores) {
    HalfTile tile;
    const uint8_t *panels[HALF_TILE_PANELS], *upcoming[HALF_TILE_PANELS];
    UNROLL for (int page = 0; page < page_count; page++) {
        panels[page] = keys->heads[first_page + page] + keys->offset;
        upcoming[page] = upcoming_head(keys, first_page + page);
    }
    UNROLL for (int query = 0; query < count; query++) {
        UNROLL for (int k = 0; k < page_count * PARTS; k++) tile[query][k] = (Floats){0};
    }
    half_tile_add(count, page_count, tile, panels, fetches ? upcoming : NULL, keys->size, queries,
                  keys->size);
    UNROLL for (int query = 0; query < count; query++) {
        float *own = (float *)&scores[query * SPAN_PAGES + first_page];
        UNROLL for (int k = 0; k < page_count * PARTS; k++)
            floats_store(own + k * LANES, tile[query][k]);
    }
}

INLINE void score_half_pages(int page_count, const HeadPages *keys, int first_page,
                             const float *queries, int query_count, Lanes *scores) {
#define TILE(first, count)                                                                         \
    score_half_tile(count, page_count, keys, first_page, !(first), queries + (first)*keys->size,   \
                    scores + (first)*SPAN_PAGES)
    FOR_TILES(query_count, HALF_TILE_QUERIES, TILE)
#undef TILE
}

static void score_halves(const HeadPages *keys, const float *queries, int query_count,
                         Lanes *scores) {
#define TILE(first, count) score_half_pages(count, keys, first, queries, query_count, scores)
    FOR_TILES(keys->page_count, HALF_TILE_PANELS, TILE)
#undef TILE
}

// Some tokens' values, by their offset in each page.
typedef struct {
    const HeadPages *pages;
    int first, end;
    size_t offset;
} HalfValues;

INLINE void sum_half_tile(int count, int panel_count, HalfValues values, bool fetches,
                          const Lanes *shares, size_t stride, Lanes *sums) {
    enum { TOKEN_BYTES = PANEL_ROWS * sizeof(uint16_t), PANEL_BYTES = PAGE_TOKENS * TOKEN_BYTES };
    HalfTile tile;
    UNROLL for (int query = 0; query < count; query++) {
        UNROLL for (int k = 0; k < panel_count * PARTS; k++) tile[query][k] =
            floats_load((float *)&sums[query * stride] + k * LANES);
    }
    for (unsigned at = values.first, depth; at < (unsigned)values.end; at += depth) {
        int page = (int)(at / PAGE_TOKENS);
        depth = MIN(values.end - at, PAGE_TOKENS - at % PAGE_TOKENS);
        const uint8_t *panels[HALF_TILE_PANELS], *upcoming[HALF_TILE_PANELS];
        UNROLL for (int panel = 0; panel < panel_count; panel++) {
            size_t offset = values.offset + panel * PANEL_BYTES + at % PAGE_TOKENS * TOKEN_BYTES;
            panels[panel] = values.pages->heads[page] + values.pages->offset + offset;
            upcoming[panel] = upcoming_head(values.pages, page) + offset;
        }
        half_tile_add(count, panel_count, tile, panels, fetches ? upcoming : NULL, depth,
                      (const float *)shares + at, SPAN_TOKENS);
    }
    UNROLL for (int query = 0; query < count; query++) {
        UNROLL for (int k = 0; k < panel_count * PARTS; k++)
            floats_store((float *)&sums[query * stride] + k * LANES, tile[query][k]);
    }
}

INLINE void sum_half_panels(int panel_count, HalfValues values, const Lanes *shares,
                            int query_count, Lanes *sums) {
    size_t stride = result_size(values.pages->size);
#define TILE(first, count)                                                                         \
    sum_half_tile(count, panel_count, values, !(first), shares + (first)*SPAN_PAGES, stride,       \
                  sums + (first)*stride)
    FOR_TILES(query_count, HALF_TILE_QUERIES, TILE)
#undef TILE
}

static void sum_halves(const HeadPages *values, int first_token, int end, const Lanes *shares,
                       int query_count, Lanes *sums) {
#define TILE(first, count)                                                                         \
    sum_half_panels(count,                                                                         \
                    (HalfValues){values, first_token, end,                                         \
                                 sizeof(uint16_t) * (first)*PANEL_ROWS * PAGE_TOKENS},             \
                    shares, query_count, sums + (first))
    FOR_TILES(DIVIDE_UP(values->size, PANEL_ROWS), HALF_TILE_PANELS, TILE)
#undef TILE
}
