// Latent attention in 16-bit integers: see latent_kernels.h. Sums of codes are exact, and each
// query's floats stay in one lane, so neither the tiling nor a query's neighbours change a bit.
#pragma once

#include "kernels/cpu/simd/fetch.h"
#include "kernels/cpu/simd/pair_sums.h"

enum { LATENT_BLOCK = 2 * LANES, LATENT_TILE_ROWS = LANES == 16 ? 8 : 4 };

// ---- Products ----

typedef PairSums LatentTile[LATENT_TILE_ROWS][2];

// Each step has a block's worth of `lanes`, and one word of each row for all of them. Unless it is
// NULL, as many words of `upcoming` as the rows have are fetched meanwhile.
INLINE void latent_tile_multiply(int row_count, int vector_count, LatentTile tile, int depth,
                                 const uint32_t *lanes, const uint32_t *rows, size_t row_stride,
                                 size_t step_stride, const uint32_t *upcoming) {
    enum { STEPS = CACHE_LINE_BYTES / sizeof(uint32_t) / LATENT_TILE_ROWS };
    UNROLL for (int row = 0; row < row_count; row++) {
        UNROLL for (int k = 0; k < vector_count; k++) tile[row][k] = (PairSums){0};
    }
    for (int done = 0; done < depth; done += STEPS) {
        if (upcoming) fetch_line(upcoming + done * LATENT_TILE_ROWS);
        UNROLL for (int step = 0; step < STEPS; step++) {
            Words vectors[2];
            UNROLL for (int k = 0; k < vector_count; k++) vectors[k] =
                words_load(lanes + k * LANES);
            UNROLL for (int row = 0; row < row_count; row++) pair_sums_add(
                vector_count, tile[row], vectors, words_broadcast(rows + row * row_stride));
            lanes += LATENT_BLOCK, rows += step_stride;
        }
    }
}

// ---- Rounding ----

// The low halves of both.
INLINE Words words_join(Words low, Words high) {
    return (low & 0xffff) | high << 16;
}

INLINE void store_code_pairs(uint32_t *words, Floats low, Floats high, Floats factor) {
    Floats shift = floats_of(ROUNDING_SHIFT);
    Words pairs = words_join((Words)floats_multiply_add(low, factor, shift),
                             (Words)floats_multiply_add(high, factor, shift));
    memcpy(words, &pairs, sizeof pairs);
}

// Rounds one part of a token or a query, and returns its scale.
static float round_latent_part(const float *numbers, int count, uint32_t *words) {
    Floats sums[PARTS] = {0};
    for (int start = 0; start < count; start += PANEL_ROWS) {
        FOR_PARTS (part) {
            Floats values = floats_load(numbers + start + part * LANES);
            sums[part] += values * values;
        }
    }
    float scale = sqrtf(panel_sum(sums) + INPUT_SMALLEST_MAGNITUDE) * (1.0f / LATENT_CODE_LENGTH);
    for (int start = 0; start < count; start += LATENT_GROUP) {
        FOR_PARTS (part) {
            const float *low = numbers + start + part * LANES;
            store_code_pairs(words + start / 2 + part * LANES, floats_load(low),
                             floats_load(low + PANEL_ROWS), floats_of(1 / scale));
        }
    }
    return scale;
}

// The key or the query's rotated part, zeroes up to a whole group, and the latent part.
INLINE void join_latent_parts(const CacheLayer *layer, const float *rotated, const float *latent,
                              float numbers[2 * MOST_LATENT_WORDS]) {
    int middle = 2 * latent_part_start(layer, PART_LATENT);
    memset(numbers, 0, middle * sizeof(float));
    memcpy(numbers, rotated, layer->head_size * sizeof(float));
    memcpy(numbers + middle, latent, layer->latent_size * sizeof(float));
}

static void round_latent_query(const CacheLayer *layer, const float *rotated, const float *latent,
                               int query, LatentScratch *scratch) {
    float numbers[2 * MOST_LATENT_WORDS];
    join_latent_parts(layer, rotated, latent, numbers);
    int lane = query % LATENT_BLOCK;
    uint32_t words[MOST_LATENT_WORDS];
    uint32_t *own = scratch->queries + (query - lane) * MOST_LATENT_WORDS + lane;
    for (LatentPart part = 0; part < LATENT_PART_COUNT; part++) {
        int start = latent_part_start(layer, part), end = latent_part_start(layer, part + 1);
        scratch->query_scales[part][query] =
            round_latent_part(numbers + 2 * start, 2 * (end - start), words + start);
        for (int i = start; i < end; i++) own[i * LATENT_BLOCK] = words[i];
    }
}

static void store_latent(const CacheLayer *layer, const float *key, const float *latent, int token,
                         LatentPage *page) {
    float numbers[2 * MOST_LATENT_WORDS];
    join_latent_parts(layer, key, latent, numbers);
    for (LatentPart part = 0; part < LATENT_PART_COUNT; part++) {
        int start = latent_part_start(layer, part), end = latent_part_start(layer, part + 1);
        Floats peak = {0};
        for (int i = 2 * start; i < 2 * end; i += LANES) {
            uint16_t halves[LANES];
            floats_to_halves(floats_load(numbers + i), halves);
            Floats values = floats_from_halves(halves);
            floats_store(numbers + i, values);
            peak = floats_max((Floats)((Words)values & INT32_MAX), peak);
        }
        if (part == PART_LATENT) page->peaks[token] = floats_largest(peak);
        page->scales[part][token] =
            round_latent_part(numbers + 2 * start, 2 * (end - start),
                              page->words + token * latent_token_words(layer) + start);
    }
}

// ---- Scores and shares ----

INLINE const LatentPage *latent_page(const LatentSpan *span, unsigned token) {
    return span->pages[token / PAGE_TOKENS];
}

INLINE const uint32_t *latent_words(const LatentSpan *span, unsigned token) {
    return latent_page(span, token)->words + token % PAGE_TOKENS * latent_token_words(span->layer);
}

// `block` is the number of its first query.
INLINE void score_latent_tile(int vector_count, const LatentSpan *span, int block, int first_token,
                              LatentScratch *scratch) {
    int ahead = MIN(first_token + 2 * LATENT_TILE_ROWS, span->token_count - LATENT_TILE_ROWS);
    for (LatentPart part = 0; part < LATENT_PART_COUNT; part++) {
        int start = latent_part_start(span->layer, part);
        LatentTile tile;
        fetch_line(latent_page(span, ahead)->scales[part]);
        latent_tile_multiply(
            LATENT_TILE_ROWS, vector_count, tile, latent_part_start(span->layer, part + 1) - start,
            scratch->queries + block * MOST_LATENT_WORDS + start * LATENT_BLOCK,
            latent_words(span, first_token) + start, latent_token_words(span->layer), 1,
            latent_words(span, ahead) + start * LATENT_TILE_ROWS);
        const float *scales =
            latent_page(span, first_token)->scales[part] + first_token % PAGE_TOKENS;
        UNROLL for (int i = 0; i < LATENT_TILE_ROWS * vector_count; i++) {
            int row = i / vector_count, lane = i % vector_count * LANES;
            float *scores = scratch->scores + (first_token + row) * LATENT_BLOCK + lane;
            Floats score = pair_sums_end(tile[row][i % vector_count]) *
                           floats_load(scratch->query_scales[part] + block + lane) * scales[row];
            floats_store(scores, part ? floats_load(scores) + score : score);
        }
    }
}

static void score_latent_block(const LatentSpan *span, int block, LatentScratch *scratch) {
    for (int token = 0; token < span->token_count; token += LATENT_TILE_ROWS) {
        if (span->end_query - block > LANES) {
            score_latent_tile(2, span, block, token, scratch);
        } else {
            score_latent_tile(1, span, block, token, scratch);
        }
    }
}

// The softmax of a register's worth of queries. A token that one of them does not see may have any
// bits, and gets a share of 0.
static void weigh_latent_scores(const LatentSpan *span, int first_query, LatentScratch *scratch,
                                Lanes *results) {
    int lane = first_query % LATENT_BLOCK, token_count = span->token_count;
    float *scores = scratch->scores + lane;
    Ints ends = (Ints)words_load(scratch->ends + first_query);
    Floats maximum = floats_of(-INFINITY), total = {0}, largest = {0}, sum = {0};
    for (int token = 0; token < token_count; token++) {
        Floats score = floats_load(scores + token * LATENT_BLOCK);
        maximum = floats_max(floats_where(token < ends, score, -INFINITY), maximum);
    }
    for (int token = 0; token < token_count; token++) {
        const LatentPage *page = latent_page(span, token);
        float *own = scores + token * LATENT_BLOCK;
        Floats weight = floats_exp((floats_load(own) - maximum) * span->scale);
        Floats share =
            floats_where(token < ends, weight * page->scales[PART_LATENT][token % PAGE_TOKENS], 0);
        total += floats_where(token < ends, weight, 0);
        largest = floats_max(share, largest);
        sum += floats_where(token < ends, weight * page->peaks[token % PAGE_TOKENS], 0);
        floats_store(own, share);
    }
    Floats scale =
        floats_max(largest * (1.0f / INT16_MAX), sum * (1.0f / (float)LATENT_LARGEST_SUM)) +
        INPUT_SMALLEST_MAGNITUDE;
    floats_store(scratch->share_scales + first_query, scale);
    uint32_t *shares = scratch->shares + (first_query - lane) * SPAN_PAIRS + lane;
    for (int pair = 0; pair < token_count / 2; pair++, scores += 2 * LATENT_BLOCK) {
        store_code_pairs(shares + pair * LATENT_BLOCK, floats_load(scores),
                         floats_load(scores + LATENT_BLOCK), 1 / scale);
    }
    int end = MIN(first_query + LANES, span->end_query);
    for (int query = MAX(first_query, span->first_query); query < end; query++) {
        results[query * result_size(span->layer->latent_size)] =
            (Lanes){{[LANE_MAXIMUM] = maximum[query - first_query],
                     [LANE_TOTAL] = total[query - first_query]}};
    }
}

// ---- Sums of values ----

// Turns a register of each token's words into two of each pair of tokens.
static void pair_latent_tokens(const LatentSpan *span, int word, uint32_t *values) {
    size_t stride = latent_token_words(span->layer);
    for (int start = 0; start < span->token_count; start += PAGE_TOKENS) {
        const uint32_t *words = latent_words(span, start) + word;
        UNROLL for (int token = 0; token < PAGE_TOKENS; token += 2, values += LATENT_BLOCK) {
            Words first = words_load(words + token * stride);
            Words second = words_load(words + (token + 1) * stride);
            Words low = words_join(first, second), high = first >> 16 | (second & 0xffff0000u);
            memcpy(values, &low, sizeof low);
            memcpy(values + LANES, &high, sizeof high);
        }
    }
}

// The queries are of one block. `sums` is where query 0 has the first of these channels.
INLINE void sum_latent_tile(int query_count, const LatentSpan *span, int first_query,
                            const LatentScratch *scratch, float *sums) {
    int lane = first_query % LATENT_BLOCK;
    size_t stride = (size_t)result_size(span->layer->latent_size) * PANEL_ROWS;
    LatentTile tile;
    latent_tile_multiply(query_count, 2, tile, span->token_count / 2, scratch->values,
                         scratch->shares + (first_query - lane) * SPAN_PAIRS + lane, 1,
                         LATENT_BLOCK, NULL);
    UNROLL for (int i = 0; i < 2 * query_count; i++) {
        int query = first_query + i / 2;
        floats_store(sums + query * stride + i % 2 * PANEL_ROWS,
                     pair_sums_end(tile[i / 2][i % 2]) * scratch->share_scales[query]);
    }
}

static void sum_latent_channels(const LatentSpan *span, const LatentScratch *scratch, float *sums) {
    for (int query = span->first_query, end; query < span->end_query; query = end) {
        end = MIN(span->end_query, ROUND_UP(query + 1, LATENT_BLOCK));
#define TILE(first, count) sum_latent_tile(count, span, query + (first), scratch, sums)
        FOR_TILES(end - query, LATENT_TILE_ROWS, TILE)
#undef TILE
    }
}

static void attend_latent(const LatentSpan *span, LatentScratch *scratch, Lanes *results) {
    for (int block = span->first_query / LATENT_BLOCK * LATENT_BLOCK; block < span->end_query;
         block += LATENT_BLOCK) {
        score_latent_block(span, block, scratch);
        for (int query = block; query < MIN(block + LATENT_BLOCK, span->end_query); query += LANES)
            weigh_latent_scores(span, query, scratch, results);
    }
    if (!span->token_count) return; // the totals are 0, so nothing reads the sums
    for (int group = 0; group < span->layer->latent_size; group += LATENT_GROUP) {
        for (int lane = 0; lane < PANEL_ROWS; lane += LANES) {
            pair_latent_tokens(span, latent_part_start(span->layer, PART_LATENT) + group / 2 + lane,
                               scratch->values);
            sum_latent_channels(span, scratch, (float *)(results + 1) + group + lane);
        }
    }
}
