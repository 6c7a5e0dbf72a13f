// Paged attention.
//
// Positions are cut into spans at multiples of SPAN_TOKENS. A span gives each query a largest
// score, a sum of weights and a weighted sum of values, and spans are merged in position order.
// With many rows, one task takes a tile of rows through all their spans; with few, each span is a
// task and the merge follows. Both do the same arithmetic for each query. All queries of a task
// share one KV head, so each page is read once for all of them.
#include <math.h>

#include "kernels/cpu/state.h"

enum {
    TILE_QUERIES = 48,
    SPLIT_BELOW_TASKS_PER_WORKER = 4,
};

// Consecutive rows of one run, and one KV head. A query is one of its heads in one of the rows.
typedef struct {
    const Cpu *cpu;
    const Op *op;
    const CacheLayer *layer;
    int first_row, row_count, head;
    int group_size, query_count; // queries in each row, and in all
} Tile;

// What a range of positions gives each query: [query] of the first two lanes, then [panel][query].
enum { LANE_MAXIMUM, LANE_TOTAL };

typedef struct {
    int first, end;
} Range;

static int group_size_of(const CacheLayer *layer) {
    return layer->head_count / layer->kv_head_count;
}

static int tile_rows_of(const CacheLayer *layer) {
    return MAX(1, TILE_QUERIES / group_size_of(layer));
}

// In Lanes for each query.
static size_t result_size(const CacheLayer *layer) {
    return 1 + (size_t)head_panel_count(layer);
}

size_t cpu_attention_scratch_bytes(const CacheLayer *layer) {
    size_t query_count = (size_t)tile_rows_of(layer) * group_size_of(layer);
    return query_count * (head_panel_count(layer) + SPAN_PAGES + 2 * result_size(layer)) *
           sizeof(Lanes);
}

size_t cpu_span_results_bytes(const Cpu *cpu, const CacheLayer *layer) {
    size_t task_count = (size_t)SPLIT_BELOW_TASKS_PER_WORKER * cpu->worker_count *
                        DIVIDE_UP(cpu->capacity.context_size, SPAN_TOKENS);
    return task_count * group_size_of(layer) * result_size(layer) * sizeof(Lanes);
}

typedef struct {
    void *queries; // floats, or a QueryGroup for each group
    Lanes *scores; // [page of the span][query]
    Lanes *span, *merged;
} Scratch;

static Scratch scratch_of(const CpuWorker *worker, const Tile *tile) {
    Lanes *scores = (Lanes *)worker->scratch + tile->query_count * head_panel_count(tile->layer);
    Lanes *span = scores + tile->query_count * SPAN_PAGES;
    return (Scratch){worker->scratch, scores, span,
                     span + tile->query_count * result_size(tile->layer)};
}

static Tile tile_at(const Cpu *cpu, const Op *op, int first_row, int row_count, int head) {
    const CacheLayer *layer = &cpu->program->cache_layers[op->layer];
    int group_size = group_size_of(layer);
    return (Tile){cpu, op, layer, first_row, row_count, head, group_size, row_count * group_size};
}

// A row's queries for the tile's KV head, or its outputs.
static float *tile_heads(const Tile *tile, int activation, int row) {
    return cpu_row(tile->cpu, activation, tile->first_row + row) +
           tile->head * tile->group_size * tile->layer->head_size;
}

// The positions within `bounds` that a row of the tile sees.
static Range tile_visible(const Tile *tile, int row, Range bounds) {
    const Row *place = &tile->cpu->rows[tile->first_row + row];
    int first =
        group_first_visible(&tile->cpu->program->groups[tile->layer->group], place->position);
    int end = row_visible_end(place);
    return (Range){MAX(first, bounds.first), MIN(end, bounds.end)};
}

// The positions within `bounds` that any row sees.
static Range tile_reach(const Tile *tile, Range bounds) {
    return (Range){tile_visible(tile, 0, bounds).first,
                   tile_visible(tile, tile->row_count - 1, bounds).end};
}

static const uint8_t *tile_page(const Tile *tile, int position) {
    const Run *run = tile->cpu->rows[tile->first_row].run;
    return cpu_cached_head(tile->cpu, tile->op->layer, run, position, tile->head);
}

static Lanes *page_scores(const Tile *tile, Lanes *scores, int position) {
    return scores + position % SPAN_TOKENS / PAGE_TOKENS * tile->query_count;
}

static void gather_queries(const Tile *tile, void *queries) {
    CacheType type = tile->layer->key_type;
    int row_size = tile->group_size * tile->layer->head_size, count = row_size / CODE_GROUP;
    for (int row = 0; row < tile->row_count; row++) {
        const float *heads = tile_heads(tile, tile->op->input, row);
        if (type == CACHE_F16) {
            memcpy((float *)queries + row * row_size, heads, row_size * sizeof(float));
        } else {
            tile->cpu->kernels->round_queries(type, heads, count,
                                              (QueryGroup *)queries + row * count);
        }
    }
}

// The pages of a span that a tile reaches, and those at the same places in the next span.
typedef struct {
    int start, count; // the first one's first position
    const uint8_t *heads[SPAN_PAGES], *upcoming[SPAN_PAGES];
} SpanPages;

static void find_pages(const Tile *tile, Range reach, SpanPages *pages) {
    bool has_codes = tile->layer->key_type != CACHE_F16 || tile->layer->value_type != CACHE_F16;
    int end = has_codes ? tile_reach(tile, (Range){0, INT32_MAX}).end : 0; // halves look no further
    pages->start = reach.first / PAGE_TOKENS * PAGE_TOKENS;
    pages->count = DIVIDE_UP(reach.end - pages->start, PAGE_TOKENS);
    for (int i = 0, at = pages->start; i < pages->count; i++, at += PAGE_TOKENS) {
        pages->heads[i] = tile_page(tile, at);
        pages->upcoming[i] = at + SPAN_TOKENS < end ? tile_page(tile, at + SPAN_TOKENS) : NULL;
    }
}

static CodedPages coded_pages(const Tile *tile, const SpanPages *pages, CacheType type,
                              size_t offset) {
    return (CodedPages){type,         tile->layer->head_size / CODE_GROUP,
                        pages->count, pages->heads,
                        offset,       pages->upcoming};
}

// Pages lie apart, so the processor cannot guess what comes next.
static void prefetch_bytes(const uint8_t *bytes, size_t count) {
    for (size_t i = 0; i < count; i += CACHE_LINE_BYTES) __builtin_prefetch(bytes + i, 0, 2);
}

static void score_pages(const Tile *tile, const SpanPages *pages, const Scratch *scratch) {
    const CacheLayer *layer = tile->layer;
    Lanes *scores = page_scores(tile, scratch->scores, pages->start);
    if (layer->key_type != CACHE_F16) {
        CodedPages keys = coded_pages(tile, pages, layer->key_type, 0);
        tile->cpu->kernels->score_codes(&keys, scratch->queries, tile->query_count, scores);
        return;
    }
    size_t key_bytes = head_key_bytes(layer);
    for (int i = 0; i < pages->count; i++, scores += tile->query_count) {
        prefetch_bytes(pages->heads[i] + key_bytes, head_value_bytes(layer));
        if (i + 1 < pages->count) prefetch_bytes(pages->heads[i + 1], key_bytes);
        memset(scores, 0, tile->query_count * sizeof(Lanes));
        tile->cpu->kernels->multiply_floats(FORMAT_F16, pages->heads[i], layer->head_size,
                                            scratch->queries, layer->head_size, tile->query_count,
                                            scores);
    }
}

// Turns one query's scores into weights. What it does not see is overwritten, as it may be any
// bits.
static void weigh_scores(const Tile *tile, Range seen, Lanes *scores, Lanes *result) {
    Lanes *first = page_scores(tile, scores, seen.first),
          *last = page_scores(tile, scores, seen.end - 1);
    for (int lane = 0; lane < seen.first % PAGE_TOKENS; lane++) first->lane[lane] = -INFINITY;
    for (int lane = (seen.end - 1) % PAGE_TOKENS + 1; lane < PAGE_TOKENS; lane++)
        last->lane[lane] = -INFINITY;
    const CpuKernels *kernels = tile->cpu->kernels;
    int page_count = (seen.end - 1) / PAGE_TOKENS - seen.first / PAGE_TOKENS + 1;
    float maximum = kernels->maximum(first, tile->query_count, page_count);
    result->lane[LANE_MAXIMUM] = maximum;
    result->lane[LANE_TOTAL] =
        kernels->weigh(first, tile->query_count, page_count, maximum, tile->op->scale, first);
}

// Adds the values of the positions `seen`, all in one page, for some of the tile's rows.
static void add_values(const Tile *tile, const uint8_t *head, int first_row, int row_count,
                       Range seen, Lanes *scores, Lanes *result) {
    if (seen.first >= seen.end) return;
    int token = seen.first % PAGE_TOKENS, first_query = first_row * tile->group_size;
    const uint16_t *values = (const uint16_t *)(head + head_key_bytes(tile->layer));
    const float *weights = page_scores(tile, scores, seen.first)[first_query].lane + token;
    for (int panel = 0; panel < head_panel_count(tile->layer); panel++) {
        tile->cpu->kernels->multiply_floats(
            FORMAT_F16, values + (panel * PAGE_TOKENS + token) * PANEL_ROWS, seen.end - seen.first,
            weights, PANEL_ROWS, row_count * tile->group_size,
            result + (1 + panel) * tile->query_count + first_query);
    }
}

static void sum_halves(const Tile *tile, const SpanPages *pages, Lanes *scores, Lanes *result) {
    for (int i = 0, start = pages->start; i < pages->count; i++, start += PAGE_TOKENS) {
        if (tile->layer->key_type != CACHE_F16 && pages->upcoming[i])
            prefetch_bytes(pages->upcoming[i] + head_key_bytes(tile->layer),
                           head_value_bytes(tile->layer));
        Range page = {start, start + PAGE_TOKENS};
        Range first = tile_visible(tile, 0, page),
              last = tile_visible(tile, tile->row_count - 1, page);
        if (first.first == last.first && first.end == last.end) {
            add_values(tile, pages->heads[i], 0, tile->row_count, first, scores, result);
            continue;
        }
        for (int row = 0; row < tile->row_count; row++) {
            add_values(tile, pages->heads[i], row, 1, tile_visible(tile, row, page), scores,
                       result);
        }
    }
}

// All queries go through all pages, with weights of 0 where they see nothing.
static void sum_codes(const Tile *tile, const SpanPages *pages, Lanes *scores, Lanes *result) {
    for (int i = 0, start = pages->start; tile->row_count > 1 && i < pages->count;
         i++, start += PAGE_TOKENS) {
        for (int row = 0; row < tile->row_count; row++) {
            Range seen = tile_visible(tile, row, (Range){start, start + PAGE_TOKENS});
            if (seen.first < seen.end) continue;
            memset(page_scores(tile, scores, start) + row * tile->group_size, 0,
                   tile->group_size * sizeof(Lanes));
        }
    }
    CodedPages values =
        coded_pages(tile, pages, tile->layer->value_type, head_key_bytes(tile->layer));
    tile->cpu->kernels->sum_codes(&values, page_scores(tile, scores, pages->start),
                                  tile->query_count, result + tile->query_count);
}

// A query that sees nothing of the span is left with a total of 0.
static void attend_span(const Tile *tile, int span, const Scratch *scratch, Lanes *result) {
    Range bounds = {span * SPAN_TOKENS, (span + 1) * SPAN_TOKENS}, reach = tile_reach(tile, bounds);
    memset(result, 0, tile->query_count * result_size(tile->layer) * sizeof(Lanes));
    if (reach.first >= reach.end) return;
    SpanPages pages;
    find_pages(tile, reach, &pages);
    score_pages(tile, &pages, scratch);
    for (int row = 0, query = 0; row < tile->row_count; row++) {
        Range seen = tile_visible(tile, row, bounds);
        for (int i = 0; i < tile->group_size; i++, query++) {
            if (seen.first < seen.end)
                weigh_scores(tile, seen, scratch->scores + query, result + query);
        }
    }
    (tile->layer->value_type == CACHE_F16 ? sum_halves : sum_codes)(tile, &pages, scratch->scores,
                                                                    result);
}

static void merge_span(const Tile *tile, const Lanes *span, Lanes *merged) {
    const CpuKernels *kernels = tile->cpu->kernels;
    for (int query = 0; query < tile->query_count; query++) {
        const float *from = span[query].lane;
        float *into = merged[query].lane;
        if (from[LANE_TOTAL] == 0) continue;
        float into_factor = 0, from_factor = 1, maximum = from[LANE_MAXIMUM];
        if (into[LANE_TOTAL] != 0) {
            maximum = MAX(maximum, into[LANE_MAXIMUM]);
            Lanes factors = {{into[LANE_MAXIMUM], from[LANE_MAXIMUM]}};
            kernels->weigh(&factors, 0, 1, maximum, tile->op->scale, &factors);
            into_factor = factors.lane[0], from_factor = factors.lane[1];
        }
        kernels->blend(merged + query, into_factor, span + query, from_factor, tile->query_count,
                       (int)result_size(tile->layer));
        into[LANE_MAXIMUM] = maximum;
    }
}

static float sink_weight(const Tile *tile, int query, const Lanes *merged) {
    if (!tile->op->weight) return 0;
    int head = tile->head * tile->group_size + query % tile->group_size;
    return (float)exp(cpu_vector(tile->cpu, tile->op->weight)[head] -
                      (double)merged[query].lane[LANE_MAXIMUM] * tile->op->scale);
}

static void write_outputs(const Tile *tile, const Lanes *merged) {
    int size = tile->layer->head_size;
    for (int query = 0; query < tile->query_count; query++) {
        float *output = tile_heads(tile, tile->op->output, query / tile->group_size) +
                        query % tile->group_size * size;
        float factor = 1 / (merged[query].lane[LANE_TOTAL] + sink_weight(tile, query, merged));
        for (int start = 0; start < size; start += PANEL_ROWS) {
            Lanes values = merged[(1 + start / PANEL_ROWS) * tile->query_count + query];
            for (int lane = 0; lane < PANEL_ROWS; lane++) values.lane[lane] *= factor;
            memcpy(output + start, values.lane, MIN(PANEL_ROWS, size - start) * sizeof(float));
        }
        if (tile->layer->value_type != CACHE_F16)
            tile->cpu->kernels->mix(output, size, CODE_GROUP, 1.0f / CODE_GROUP);
    }
}

// Merges the tile's spans: those in `computed`, or, if that is NULL, computing each in turn.
static void attend(const CpuWorker *worker, const Tile *tile, const Lanes *computed) {
    Scratch scratch = scratch_of(worker, tile);
    size_t size = tile->query_count * result_size(tile->layer);
    memset(scratch.merged, 0, size * sizeof(Lanes));
    if (!computed) gather_queries(tile, scratch.queries);
    Range reach = tile_reach(tile, (Range){0, INT32_MAX});
    for (int span = reach.first / SPAN_TOKENS; span * SPAN_TOKENS < reach.end; span++) {
        if (!computed) attend_span(tile, span, &scratch, scratch.span);
        merge_span(tile, computed ? computed + span * size : scratch.span, scratch.merged);
    }
    write_outputs(tile, scratch.merged);
}

static void attend_by_spans(CpuWorker *worker, const Op *op, int row_count, int span_count) {
    const Cpu *cpu = worker->cpu;
    const CacheLayer *layer = &cpu->program->cache_layers[op->layer];
    size_t size = group_size_of(layer) * result_size(layer);
    int tile_count = row_count * layer->kv_head_count, task, gathered = -1;
    for (Tasks tasks = tasks_begin(worker, tile_count * span_count); tasks_next(&tasks, &task);) {
        int index = task / span_count;
        Tile tile = tile_at(cpu, op, index % row_count, 1, index / row_count);
        Scratch scratch = scratch_of(worker, &tile);
        if (index != gathered) gather_queries(&tile, scratch.queries);
        gathered = index;
        attend_span(&tile, task % span_count, &scratch, cpu->span_results + task * size);
    }
    workers_barrier(cpu->pool);
    for (Tasks tasks = tasks_begin(worker, tile_count); tasks_next(&tasks, &task);) {
        Tile tile = tile_at(cpu, op, task % row_count, 1, task / row_count);
        attend(worker, &tile, cpu->span_results + (size_t)task * span_count * size);
    }
}

void cpu_attention(CpuWorker *worker, const Op *op, int row_count) {
    const Cpu *cpu = worker->cpu;
    const CacheLayer *layer = &cpu->program->cache_layers[op->layer];
    int task_count = row_count * layer->kv_head_count, span_count = 0, task;
    if (task_count < SPLIT_BELOW_TASKS_PER_WORKER * cpu->worker_count) {
        for (int row = 0; row < row_count; row++) {
            span_count = MAX(span_count, DIVIDE_UP(row_visible_end(&cpu->rows[row]), SPAN_TOKENS));
        }
    }
    if (span_count > 1) {
        attend_by_spans(worker, op, row_count, span_count);
        return;
    }
    // Every row is offered as a task, and the first row of each tile takes the rest with it.
    int tile_rows = tile_rows_of(layer);
    for (Tasks tasks = tasks_begin(worker, task_count); tasks_next(&tasks, &task);) {
        const Row *row = &cpu->rows[task % row_count];
        int offset = row->position - row->run->position;
        if (offset % tile_rows) continue;
        Tile tile = tile_at(cpu, op, task % row_count, MIN(tile_rows, row->run->row_count - offset),
                            task / row_count);
        attend(worker, &tile, NULL);
    }
}
