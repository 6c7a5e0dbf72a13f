// Attention over keys and values in 16-bit integers: see short_kernels.h. A tile is a few queries
// by a few panels: pages of keys, or channels of values. Its sums are exact, so its size changes no
// bit.
#pragma once

#include <float.h>

#include "kernels/cpu/simd/fetch.h"
#include "kernels/cpu/simd/pair_sums.h"

// ---- Rounding ----

// A scale's byte is the top of a float, counted from 2^-48.
enum { SCALE_SHIFT = 21, SMALLEST_SCALE_BITS = (127 - 48) << 23, SCALE_OF_NAN = 255 };

// The smallest scale that is at least `least`.
INLINE uint32_t scale_byte(float least) {
    uint32_t bits;
    memcpy(&bits, &least, sizeof bits);
    bits = MAX(bits & INT32_MAX, (uint32_t)SMALLEST_SCALE_BITS) - SMALLEST_SCALE_BITS;
    return MIN(DIVIDE_UP(bits, 1u << SCALE_SHIFT), (uint32_t)SCALE_OF_NAN);
}

INLINE Floats scales_from_bytes(Words bytes) {
    return (Floats)((bytes << SCALE_SHIFT) + SMALLEST_SCALE_BITS);
}

// The scale at which no code is above `limit`, and all together are no longer than `length`. It is
// NaN if a number is not finite.
INLINE float least_scale(const float *numbers, int size, float limit, float length) {
    Floats squares[PARTS] = {0}, peak = {0};
    for (int start = 0; start < size; start += PANEL_ROWS) {
        FOR_PARTS (part) {
            Floats values = floats_load(numbers + start + part * LANES);
            squares[part] = floats_multiply_add(values, values, squares[part]);
            peak = floats_max((Floats)((Words)values & INT32_MAX), peak);
        }
    }
    float norm = sqrtf(panel_sum(squares)), by_peak = floats_largest(peak) * (1 / limit);
    return isfinite(norm) ? MAX(by_peak, norm * (1 / length)) + INPUT_SMALLEST_MAGNITUDE : NAN;
}

typedef uint16_t LaneShorts __attribute__((vector_size(2 * LANES)));

INLINE void store_rounded(void *shorts, Floats values, Floats factor) {
    Words rounded = (Words)floats_multiply_add(values, factor, floats_of(ROUNDING_SHIFT));
    LaneShorts narrow = __builtin_convertvector(rounded, LaneShorts);
    memcpy(shorts, &narrow, sizeof narrow);
}

INLINE void round_head(const float *numbers, int size, float factor, void *shorts) {
    for (int i = 0; i < size; i += LANES)
        store_rounded((int16_t *)shorts + i, floats_load(numbers + i), floats_of(factor));
}

static void round_short_query(const float *numbers, int size, ShortQuery *query) {
    query->scale = least_scale(numbers, size, SHORT_LIMIT, SHORT_LENGTH);
    round_head(numbers, size, 1 / query->scale, query->codes);
}

// The codes that carry the scales go to the nearest even or odd integer, as their bit has it.
INLINE void round_with_scales(const float *key, float factor, uint32_t key_byte,
                              uint32_t value_byte, int16_t *codes) {
    for (int i = 0; i < 2 * SCALE_PAIRS; i += LANES) {
        Words channels = (Words)(lane_indexes() + i);
        Words bits =
            ((Words){0} + (key_byte | value_byte << 8)) >> (channels / 2 + channels % 2 * 8) & 1;
        Floats halved = (floats_load(key + i) * factor - floats_from_ints((Ints)bits)) * 0.5f;
        LaneShorts narrow =
            __builtin_convertvector((Words)floats_round(halved) << 1 | bits, LaneShorts);
        memcpy(codes + i, &narrow, sizeof narrow);
    }
}

static void store_shorts(const float *key, const float *value, int size, int token, uint8_t *head) {
    uint32_t key_byte = scale_byte(least_scale(key, size, SHORT_LIMIT, SHORT_LENGTH));
    uint32_t value_byte = scale_byte(least_scale(value, size, SHORT_VALUE_LIMIT, INFINITY));
    // Only a key's scale is read as NaN. That spoils the score of each query that sees the token.
    if (value_byte == SCALE_OF_NAN) key_byte = SCALE_OF_NAN;
    Floats factors = 1 / scales_from_bytes((Words){key_byte, value_byte});

    int16_t codes[MAX_HEAD_SIZE];
    round_head(key, size, factors[0], codes);
    round_with_scales(key, factors[0], key_byte, value_byte, codes);
    uint32_t *keys = (uint32_t *)head;
    for (int pair = 0; pair < size / 2; pair++)
        memcpy(keys + pair * PAGE_TOKENS + token, codes + 2 * pair, sizeof *keys);

    // Short by short, since another worker may be storing the other token of the pair.
    round_head(value, size, factors[1], codes);
    int16_t *values = (int16_t *)head + size * PAGE_TOKENS + token / 2 * 2 * PANEL_ROWS + token % 2;
    for (int start = 0; start < size; start += PANEL_ROWS) {
        UNROLL for (int i = 0; i < PANEL_ROWS; i++) values[start * PAGE_TOKENS + 2 * i] =
            codes[start + i];
    }
}

static void read_short_scales(const HeadPages *keys, int first, int count, SpanScales *scales) {
    for (int page = first; page < first + count; page++) {
        FOR_PARTS (part) {
            const uint32_t *pairs = (const uint32_t *)keys->heads[page] + part * LANES;
            Words bytes = {0};
            UNROLL for (int i = 0; i < SCALE_PAIRS; i++) bytes |=
                (words_load(pairs + i * PAGE_TOKENS) & 0x10001) << i;
            Words key_bytes = bytes & 0xff;
            floats_store(
                scales->keys[page].lane + part * LANES,
                floats_where(key_bytes != SCALE_OF_NAN, scales_from_bytes(key_bytes), NAN));
            floats_store(scales->values[page].lane + part * LANES, scales_from_bytes(bytes >> 16));
        }
    }
}

// ---- Products ----

enum {
    SHORT_HEAD_PANELS = PARTS == 1 ? 4 : 1,
#if LANES == 16 || defined(FUSED_PAIRS)
    SHORT_TILE_QUERIES = 6,
#else
    SHORT_TILE_QUERIES = 5, // the products take registers too
#endif
    STEP_BYTES = PANEL_ROWS * sizeof(uint32_t),
    PAGE_STEPS = PAGE_TOKENS / 2,
};

typedef PairSums ShortTile[SHORT_TILE_QUERIES][SHORT_HEAD_PANELS * PARTS];

// All tiles of queries go through the same steps. They take turns to fetch what is upcoming, so
// that memory is kept busy all the time.
typedef struct {
    int steps_left, tile_count;
} FetchTurn;

INLINE FetchTurn fetch_turn(int first_query, int query_count) {
    return (FetchTurn){first_query / SHORT_TILE_QUERIES,
                       DIVIDE_UP(query_count, SHORT_TILE_QUERIES)};
}

INLINE void fetch_in_turn(FetchTurn *turn, const HeadPages *pages, int panel_count,
                          const uint8_t *const *panels, size_t offset) {
    if (turn->steps_left--) return;
    turn->steps_left = turn->tile_count - 1;
    if (pages->fetches_to_first_level) {
        UNROLL for (int i = 0; i < panel_count; i++) __builtin_prefetch(panels[i] + offset);
    } else {
        UNROLL for (int i = 0; i < panel_count; i++) fetch_line(panels[i] + offset);
    }
}

INLINE void short_tile_clear(int count, int panel_count, ShortTile tile) {
    UNROLL for (int query = 0; query < count; query++) {
        UNROLL for (int k = 0; k < panel_count * PARTS; k++) tile[query][k] = (PairSums){0};
    }
}

// Adds the pairs at `offset` in each panel, times one pair of each query. Those lie `stride` bytes
// apart.
INLINE void short_tile_add(int count, int panel_count, ShortTile tile, const uint8_t *const *panels,
                           size_t offset, const char *pairs, size_t stride) {
    int vector_count = panel_count * PARTS;
    Words vectors[SHORT_HEAD_PANELS * PARTS];
    UNROLL for (int k = 0; k < vector_count; k++) {
        vectors[k] = words_load(panels[k / PARTS] + offset + k % PARTS * sizeof(Words));
        if (count > 1) HOLD_IN_REGISTER(vectors[k]);
    }
    UNROLL for (int query = 0; query < count; query++) {
        Words pair = words_broadcast(pairs + query * stride);
        UNROLL for (int k = 0; k < vector_count; k += 2)
            pair_sums_add(MIN(2, vector_count - k), tile[query] + k, vectors + k, pair);
    }
}

INLINE void score_short_tile(int count, int page_count, const HeadPages *keys, int first_page,
                             FetchTurn turn, const Lanes *scales, const ShortQuery *queries,
                             Lanes *scores) {
    const uint8_t *panels[SHORT_HEAD_PANELS], *upcoming[SHORT_HEAD_PANELS];
    UNROLL for (int page = 0; page < page_count; page++) {
        panels[page] = keys->heads[first_page + page];
        upcoming[page] = keys->upcoming[first_page + page];
    }
    ShortTile tile;
    short_tile_clear(count, page_count, tile);
    const char *pairs = (const char *)queries->codes;
    size_t offset = 0, end = (size_t)keys->size / 2 * STEP_BYTES;
    do {
        fetch_in_turn(&turn, keys, page_count, upcoming, offset);
        short_tile_add(count, page_count, tile, panels, offset, pairs, sizeof *queries);
        pairs += sizeof(uint32_t), offset += STEP_BYTES;
    } while (offset < end);
    UNROLL for (int query = 0; query < count; query++) {
        float scale = queries[query].scale;
        float *own = (float *)&scores[query * SPAN_PAGES + first_page];
        UNROLL for (int k = 0; k < page_count * PARTS; k++) {
            Floats key_scales = floats_load((const float *)&scales[first_page] + k * LANES);
            floats_store(own + k * LANES, pair_sums_end(tile[query][k]) * key_scales * scale);
        }
    }
}

INLINE void score_short_pages(int page_count, const HeadPages *keys, int first_page,
                              const Lanes *scales, const ShortQuery *queries, int query_count,
                              Lanes *scores) {
#define TILE(first, count)                                                                         \
    score_short_tile(count, page_count, keys, first_page, fetch_turn(first, query_count), scales,  \
                     queries + (first), scores + (first)*SPAN_PAGES)
    FOR_TILES(query_count, SHORT_TILE_QUERIES, TILE)
#undef TILE
}

static void score_shorts(const HeadPages *keys, const ShortQuery *queries, int query_count,
                         SpanScales *scales, Lanes *scores){
#define TILE(first, count)                                                                         \
    read_short_scales(keys, first, count, scales),                                                 \
        score_short_pages(count, keys, first, scales->keys, queries, query_count, scores)
    FOR_TILES(keys->page_count, SHORT_HEAD_PANELS, TILE)
#undef TILE
}

INLINE void sum_short_tile(int count, int panel_count, const HeadPages *values, int first_panel,
                           FetchTurn turn, const ShortShares *shares, size_t stride, Lanes *sums) {
    enum { PANEL_BYTES = PAGE_STEPS * STEP_BYTES };
    size_t start = (size_t)first_panel * PANEL_BYTES;
    ShortTile tile;
    short_tile_clear(count, panel_count, tile);
    const char *pairs = (const char *)shares->codes;
    int page = 0;
    do {
        const uint8_t *panels[SHORT_HEAD_PANELS], *upcoming[SHORT_HEAD_PANELS];
        UNROLL for (int panel = 0; panel < panel_count; panel++) {
            panels[panel] = values->heads[page] + start + panel * PANEL_BYTES;
            upcoming[panel] = values->upcoming[page] + start + panel * PANEL_BYTES;
        }
        for (size_t offset = 0; offset < PANEL_BYTES; offset += STEP_BYTES) {
            fetch_in_turn(&turn, values, panel_count, upcoming, offset);
            short_tile_add(count, panel_count, tile, panels, offset, pairs, sizeof *shares);
            pairs += sizeof(uint32_t);
        }
    } while (++page < values->page_count);
    UNROLL for (int query = 0; query < count; query++) {
        UNROLL for (int k = 0; k < panel_count * PARTS; k++)
            floats_store((float *)&sums[query * stride + first_panel] + k * LANES,
                         pair_sums_end(tile[query][k]) * shares[query].scale);
    }
}

INLINE void sum_short_panels(int panel_count, const HeadPages *values, int first_panel,
                             const ShortShares *shares, int query_count, Lanes *sums) {
    size_t stride = result_size(values->size);
#define TILE(first, count)                                                                         \
    sum_short_tile(count, panel_count, values, first_panel, fetch_turn(first, query_count),        \
                   shares + (first), stride, sums + (first)*stride)
    FOR_TILES(query_count, SHORT_TILE_QUERIES, TILE)
#undef TILE
}

static void sum_shorts(const HeadPages *values, const ShortShares *shares, int query_count,
                       Lanes *sums) {
#define TILE(first, count) sum_short_panels(count, values, first, shares, query_count, sums)
    FOR_TILES(values->size / PANEL_ROWS, SHORT_HEAD_PANELS, TILE)
#undef TILE
}

// ---- The softmax ----

// Queries go through it side by side, since each one's steps depend on each other.
enum { SOFTMAX_QUERIES = PARTS == 1 ? 3 : 1 };

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define FOR_QUERIES(query) UNROLL for (int query = 0; (query) < count; (query)++)

// Weights below 2^-WEIGHT_BITS are 0, which keeps slow denormals out of later products.
enum { WEIGHT_BITS = 60 };

// 2^(x * factor) for x up to 0, within 3e-6, which is a tenth of what a share keeps. It is 2^n
// times a polynomial of the rest. The first has its exponent lowered so that it is 0 for the least
// n, and the second makes up for that.
INLINE Floats coarse_exp2(Floats x, float factor, float least_x) {
    static const float terms[] = {0.00958285f, 0.05590643f, 0.24024098f, 0.69312419f, 1};
    const float shift = ROUNDING_SHIFT + WEIGHT_BITS, raise = 0x1p127f / (1LL << WEIGHT_BITS);
    x = floats_max(floats_of(least_x), x);
    Floats shifted = floats_multiply_add(x, floats_of(factor), floats_of(shift));
    Floats rest = floats_multiply_add(x, floats_of(factor), shift - shifted);
    Floats series = floats_of(terms[0] * raise);
    UNROLL for (size_t i = 1; i < COUNT_OF(terms); i++) series =
        floats_multiply_add(series, rest, floats_of(terms[i] * raise));
    return series * (Floats)((Words)shifted << 23);
}

INLINE void weigh_short_tile(int count, const HeadPages *values, const Lanes *scales, float factor,
                             Lanes *scores, ShortShares *shares, Lanes *results) {
    int token_count = values->page_count * PAGE_TOKENS, stride = result_size(values->size);
    float(*numbers)[SPAN_TOKENS] = (void *)scores, maxima[SOFTMAX_QUERIES];
    Floats largest[SOFTMAX_QUERIES], totals[SOFTMAX_QUERIES][PARTS], sums[SOFTMAX_QUERIES][PARTS];
    // The maximum is finite even for a query that sees nothing.
    FOR_QUERIES(query) largest[query] = floats_of(-FLT_MAX);
    for (int at = 0; at < token_count; at += LANES) {
        FOR_QUERIES(query)
        largest[query] = floats_max(floats_load(numbers[query] + at), largest[query]);
    }
    FOR_QUERIES(query) {
        maxima[query] = floats_largest(largest[query]), largest[query] = (Floats){0};
        FOR_PARTS (part) totals[query][part] = sums[query][part] = (Floats){0};
    }
    float least_score = -WEIGHT_BITS / factor;
    for (int start = 0; start < token_count; start += PAGE_TOKENS) {
        FOR_PARTS (part) {
            int at = start + part * LANES;
            Floats scale = floats_load((const float *)scales + at);
            FOR_QUERIES(query) {
                Floats score = floats_load(numbers[query] + at) - maxima[query];
                Floats weight = coarse_exp2(score, factor, least_score), share = weight * scale;
                totals[query][part] += weight, sums[query][part] += share;
                largest[query] = floats_max(share, largest[query]);
                floats_store(numbers[query] + at, share);
            }
        }
    }
    Floats factors[SOFTMAX_QUERIES];
    FOR_QUERIES(query) {
        float by_peak = floats_largest(largest[query]) * (1.0f / SHORT_LIMIT);
        float by_sum = panel_sum(sums[query]) * (1.0f / SHORT_SHARES_LIMIT);
        shares[query].scale = MAX(by_peak, by_sum) + INPUT_SMALLEST_MAGNITUDE;
        factors[query] = floats_of(1 / shares[query].scale);
    }
    FOR_QUERIES(query) {
        results[query * stride] =
            (Lanes){{[LANE_MAXIMUM] = maxima[query], [LANE_TOTAL] = panel_sum(totals[query])}};
    }
    for (int at = 0; at < token_count; at += LANES) {
        FOR_QUERIES(query)
        store_rounded(shares[query].codes + at, floats_load(numbers[query] + at), factors[query]);
    }
}

static void weigh_shorts(const HeadPages *values, const SpanScales *scales, float factor,
                         Lanes *scores, int query_count, ShortShares *shares, Lanes *results) {
#define TILE(first, count)                                                                         \
    weigh_short_tile(count, values, scales->values, factor *(float)M_LOG2E,                        \
                     scores + (first)*SPAN_PAGES, shares + (first),                                \
                     results + (first)*result_size(values->size))
    FOR_TILES(query_count, SOFTMAX_QUERIES, TILE)
#undef TILE
}
