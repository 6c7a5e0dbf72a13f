#include "kernels/cpu/span.h"

#include <math.h>

static bool tile_has_shorts(const Tile *tile) {
    return holds_shorts(&tile->cpu->kernels.attention, tile->layer);
}

size_t span_query_bytes(const Tile *tile) {
    if (tile_has_shorts(tile)) return tile->group_size * sizeof(ShortQuery);
    size_t count = (size_t)tile->group_size * tile->layer->head_size;
    return tile->layer->key_type == CACHE_F16 ? count * sizeof(float)
                                              : count / CODE_GROUP * sizeof(QueryGroup);
}

void span_take_queries(const Tile *tile, const float *heads, void *queries) {
    int size = tile->layer->head_size, count = tile->group_size * size;
    if (tile_has_shorts(tile)) {
        for (int i = 0; i < tile->group_size; i++) {
            tile->cpu->kernels.attention.shorts.round_query(heads + i * size, size,
                                                            (ShortQuery *)queries + i);
        }
    } else if (tile->layer->key_type == CACHE_F16) {
        memcpy(queries, heads, count * sizeof(float));
    } else {
        tile->cpu->kernels.attention.round_queries(tile->layer->key_type, heads, count / CODE_GROUP,
                                                   queries);
    }
}

// The pages of a span that any row reaches. Tokens count from the first one's start.
typedef struct {
    const Tile *tile;
    int start, page_count;
    Range common; // what all rows see; it may be empty
    const uint8_t *heads[SPAN_PAGES], *upcoming[SPAN_PAGES];
} Span;

static Range span_seen(const Span *span, int row) {
    Range visible = tile_visible(span->tile, row);
    return range_within((Range){visible.first - span->start, visible.end - span->start}, 0,
                        span->page_count * PAGE_TOKENS);
}

// The tile's KV head in `count` pages, from the one that holds `position`.
static void tile_find_heads(const Tile *tile, int position, int count, const uint8_t **heads) {
    const Cpu *cpu = tile->cpu;
    const int32_t *pages = tile_row(tile, 0)->run->pages[tile->layer->group];
    size_t offset =
        cpu->layer_offsets[tile->op->attention.layer] + tile->head * head_bytes(tile->layer);
    for (int i = 0; i < count; i++)
        heads[i] = cpu_page(cpu, pages[position / PAGE_TOKENS + i]) + offset;
}

// Pages lie apart, so the processor cannot guess what comes next.
static void span_find_upcoming(Span *span, int end, const Tile *next) {
    const Tile *tile = span->tile;
    Range visible = {end, tile_visible(tile, 0).end};
    if (visible.first >= visible.end) tile = next, visible = tile_visible(next, 0);
    int count = MIN(span->page_count, DIVIDE_UP(visible.end - visible.first, PAGE_TOKENS));
    memset(span->upcoming, 0, sizeof span->upcoming);
    tile_find_heads(tile, visible.first, count, span->upcoming);
}

// False if no row reaches it.
static bool span_find(Span *span, const Tile *tile, int start, const Tile *next) {
    Range reach = {INT32_MAX, 0}, common = {0, INT32_MAX};
    for (int row = 0; row < tile->row_count; row++) {
        Range seen = range_within(tile_visible(tile, row), start, SPAN_TOKENS);
        reach = (Range){MIN(reach.first, seen.first), MAX(reach.end, seen.end)};
        common = (Range){MAX(common.first, seen.first), MIN(common.end, seen.end)};
    }
    if (reach.first >= reach.end) return false;
    span->tile = tile;
    span->start = reach.first / PAGE_TOKENS * PAGE_TOKENS;
    span->page_count = DIVIDE_UP(reach.end - span->start, PAGE_TOKENS);
    span->common = (Range){common.first - span->start, common.end - span->start};
    tile_find_heads(tile, span->start, span->page_count, span->heads);
    span_find_upcoming(span, start + SPAN_TOKENS, next);
    return true;
}

static HeadPages span_pages(const Span *span, CacheType type, size_t offset) {
    return (HeadPages){
        type, span->tile->layer->head_size, span->page_count, span->heads, offset, span->upcoming};
}

// Scales, caps and biases one query's scores.
static void adjust_scores(const Span *span, int row, int query, Range seen, float *scores) {
    const Tile *tile = span->tile;
    const AttentionOp *op = &tile->op->attention;
    int count = span->page_count * PAGE_TOKENS;
    float factor = op->cap ? op->scale / op->cap : op->scale;
    tile->cpu->kernels.multiply(FUNCTION_NONE, scores, count, &factor, true);
    if (op->cap) tile->cpu->kernels.multiply(FUNCTION_SOFT_CAP, scores, count, &op->cap, true);
    if (!op->distance_bias) return;
    int size = tile->cpu->program->weights[op->distance_bias].width / tile->layer->head_count;
    const float *bias =
        cpu_vector(tile->cpu, op->distance_bias) + (tile->head * tile->group_size + query) * size;
    int shift = span->start - tile_row(tile, row)->position + size / 2;
    for (int at = seen.first; at < seen.end; at++)
        scores[at] += bias[MAX(0, MIN(at + shift, size - 1))];
}

// Turns one query's scores into shares. What it does not see may be any bits, and gets a share of
// 0.
static void weigh_scores(const Span *span, Range seen, Lanes *scores, Lanes *result) {
    if (seen.first >= seen.end) {
        memset(scores, 0, span->page_count * sizeof(Lanes));
        return;
    }
    int first = seen.first / PAGE_TOKENS, end = DIVIDE_UP(seen.end, PAGE_TOKENS);
    for (int page = 0; page < first; page++) scores[page] = (Lanes){0};
    for (int page = end; page < span->page_count; page++) scores[page] = (Lanes){0};
    for (int at = first * PAGE_TOKENS; at < seen.first; at++) ((float *)scores)[at] = -INFINITY;
    for (int at = seen.end; at < end * PAGE_TOKENS; at++) ((float *)scores)[at] = -INFINITY;
    const CpuKernels *kernels = &span->tile->cpu->kernels;
    float maximum = result->lane[LANE_MAXIMUM] = kernels->maximum(scores + first, end - first);
    result->lane[LANE_TOTAL] = kernels->weigh(scores + first, end - first, maximum,
                                              tile_scale(span->tile), scores + first);
}

// The tokens of `bounds` that each row sees, row by row.
static void sum_rows(const Span *span, const HeadPages *values, Range bounds, const Lanes *shares,
                     Lanes *sums) {
    const Tile *tile = span->tile;
    for (int row = 0; row < tile->row_count && bounds.first < bounds.end; row++) {
        Range seen = range_within(span_seen(span, row), bounds.first, bounds.end - bounds.first);
        int query = row * tile->group_size;
        if (seen.first >= seen.end) continue;
        tile->cpu->kernels.attention.sum_halves(values, seen.first, seen.end,
                                                shares + query * SPAN_PAGES, tile->group_size,
                                                sums + query * result_size(values->size));
    }
}

static void sum_values(const Span *span, const Lanes *shares, Lanes *sums) {
    const Tile *tile = span->tile;
    int query_count = tile->row_count * tile->group_size;
    HeadPages values = span_pages(span, tile->layer->value_type, head_key_bytes(tile->layer));
    Range common = span->common;
    if (values.type != CACHE_F16) {
        tile->cpu->kernels.attention.sum_codes(&values, shares, query_count, sums);
    } else if (common.first >= common.end) {
        sum_rows(span, &values, (Range){0, SPAN_TOKENS}, shares, sums);
    } else {
        sum_rows(span, &values, (Range){0, common.first}, shares, sums);
        tile->cpu->kernels.attention.sum_halves(&values, common.first, common.end, shares,
                                                query_count, sums);
        sum_rows(span, &values, (Range){common.end, SPAN_TOKENS}, shares, sums);
    }
}

// Adjusts the scores of all queries, and sets those of the tokens that they do not see to
// -infinity.
static void finish_scores(const Span *span, Lanes *scores) {
    const Tile *tile = span->tile;
    int count = span->page_count * PAGE_TOKENS;
    if (span->common.first == 0 && span->common.end == count && !tile_adjusts_scores(tile)) return;
    for (int row = 0; row < tile->row_count; row++) {
        Range seen = span_seen(span, row);
        for (int i = 0; i < tile->group_size; i++, scores += SPAN_PAGES) {
            float *own = (float *)scores;
            if (tile_adjusts_scores(tile)) adjust_scores(span, row, i, seen, own);
            for (int at = 0; at < MIN(seen.first, count); at++) own[at] = -INFINITY;
            for (int at = MAX(seen.end, 0); at < count; at++) own[at] = -INFINITY;
        }
    }
}

// How far fetching runs ahead. Few queries wait on memory, and a longer queue then only slows it.
static int pages_ahead(const Tile *tile) {
    if (!tile->cpu->kernels.is_one_stream) return SPAN_PAGES;
    return tile->row_count * tile->group_size <= 4 ? 4 : 8;
}

static void attend_shorts(const Span *span, const void *queries, Lanes *scores, Lanes *results) {
    const Tile *tile = span->tile;
    const ShortKernels *kernels = &tile->cpu->kernels.attention.shorts;
    int query_count = tile->row_count * tile->group_size;
    ShortShares *shares = (ShortShares *)(scores + query_count * SPAN_PAGES);
    // What is read, in turn: the keys, the values, and the next keys. Fetching stays a little
    // ahead.
    int count = span->page_count;
    const uint8_t *order[3 * SPAN_PAGES];
    for (int i = 0; i < count; i++) {
        order[i] = span->heads[i];
        order[count + i] = span->heads[i] + head_key_bytes(tile->layer);
        order[2 * count + i] = span->upcoming[i] ?: span->heads[i];
    }
    HeadPages keys = {CACHE_F16,
                      tile->layer->head_size,
                      count,
                      order,
                      .upcoming = order + MIN(count, pages_ahead(tile)),
                      .fetches_to_first_level = tile->cpu->kernels.is_one_stream};
    HeadPages values = keys;
    values.heads += count, values.upcoming += count;
    SpanScales scales;
    kernels->score(&keys, queries, query_count, &scales, scores);
    finish_scores(span, scores);
    kernels->weigh(&values, &scales, tile_scale(tile), scores, query_count, shares, results);
    kernels->sum(&values, shares, query_count, results + 1);
}

void span_score(const Tile *tile, int start, const void *queries, Lanes *scores) {
    const AttentionKernels *kernels = &tile->cpu->kernels.attention;
    int query_count = tile->row_count * tile->group_size;
    Span span;
    if (!span_find(&span, tile, start, tile)) return;
    HeadPages keys = span_pages(&span, CACHE_F16, 0);
    keys.upcoming = span.heads;
    if (tile_has_shorts(tile)) {
        kernels->shorts.score(&keys, queries, query_count, &(SpanScales){0}, scores);
    } else {
        kernels->score_halves(&keys, queries, query_count, scores);
    }
}

void span_attend(const Tile *tile, int start, const Tile *next, const void *queries, Lanes *scores,
                 Lanes *results) {
    int query_count = tile->row_count * tile->group_size,
        size = result_size(tile->layer->head_size);
    Span span;
    bool is_reached = span_find(&span, tile, start, next);
    if (is_reached && tile_has_shorts(tile)) {
        attend_shorts(&span, queries, scores, results);
        return;
    }
    memset(results, 0, sizeof(Lanes) * query_count * size);
    if (!is_reached) return;
    HeadPages keys = span_pages(&span, tile->layer->key_type, 0);
    if (keys.type == CACHE_F16) {
        tile->cpu->kernels.attention.score_halves(&keys, queries, query_count, scores);
    } else {
        tile->cpu->kernels.attention.score_codes(&keys, queries, query_count, scores);
    }
    for (int row = 0, query = 0; row < tile->row_count; row++) {
        Range seen = span_seen(&span, row);
        for (int i = 0; i < tile->group_size; i++, query++) {
            Lanes *own = scores + query * SPAN_PAGES;
            if (tile_adjusts_scores(tile)) adjust_scores(&span, row, i, seen, (float *)own);
            weigh_scores(&span, seen, own, results + query * size);
        }
    }
    sum_values(&span, scores, results + 1);
}
