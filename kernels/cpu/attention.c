// Paged attention.
//
// Positions are cut into spans at multiples of SPAN_TOKENS. A span gives each query a largest
// score, a sum of weights and a weighted sum of values, and spans are merged in position order.
// With many rows, one task takes a tile of rows through all their spans; with few, each span is a
// task and the merge follows. Both do the same arithmetic for each query.
//
// A tile's rows are of one run, or of runs that start with the same pages. A span that they share
// is read once for the tile. With many workers tiles are smaller, so that each has a task.
#include <math.h>

#include "kernels/cpu/span.h"

enum {
    TILE_QUERIES = 96,
    LATENT_GROUP_HEADS = 32, // the most that one task takes of a row
    LEAST_TILES_PER_WORKER = 2,
    SPLIT_BELOW_TASKS_PER_WORKER = 4,
    SPLIT_BYTES_PER_WORKER = 16 << 20,
};

// ---- Which rows go together ----

// The page that ends a run's first span, in the group with the longest reach; -1 if it has none.
static int32_t run_kin(const Program *program, const Run *run) {
    int group = program->group_count - 1;
    while (group && program->groups[group].window) group--;
    bool sees_it = run->position >= SPAN_TOKENS && run->pages[group] &&
                   group_first_visible(&program->groups[group], run->position) < SPAN_TOKENS;
    return sees_it ? run->pages[group][SPAN_PAGES - 1] : -1;
}

void cpu_seat_rows(Cpu *cpu) {
    enum { SEATED = -2 };
    const Batch *batch = cpu->batch;
    for (int i = 0; i < batch->run_count; i++)
        cpu->kins[i] =
            cpu->program->cache_layer_count ? run_kin(cpu->program, &batch->runs[i]) : -1;
    Seat *seat = cpu->seats;
    for (int i = 0, first_row = 0; i < batch->run_count; first_row += batch->runs[i++].row_count) {
        int32_t kin = cpu->kins[i];
        Seat *first = seat;
        int end = kin == SEATED ? i : kin < 0 ? i + 1 : batch->run_count;
        for (int k = i, row = first_row; k < end; row += batch->runs[k++].row_count) {
            if (cpu->kins[k] != kin) continue;
            cpu->kins[k] = SEATED;
            for (int at = 0; at < batch->runs[k].row_count; at++) (seat++)->row = row + at;
        }
        for (Seat *own = first; own < seat; own++)
            own->index = (int)(own - first), own->count = (int)(seat - first);
    }
}

static bool sees_whole(const Tile *tile, int row, int start) {
    Range visible = tile_visible(tile, row);
    return visible.first <= start && start + SPAN_TOKENS <= visible.end;
}

// Whether a row reads the span at `start` from the pages of the row before it.
static bool shares_span(const Tile *tile, int row, int start) {
    const Run *run = tile_row(tile, row)->run, *before = tile_row(tile, row - 1)->run;
    int group = tile->layer->group, page = start / PAGE_TOKENS;
    return run == before || (sees_whole(tile, row, start) && sees_whole(tile, row - 1, start) &&
                             !memcmp(run->pages[group] + page, before->pages[group] + page,
                                     SPAN_PAGES * sizeof(int32_t)));
}

// ---- One tile ----

static int group_size_of(const CacheLayer *layer) {
    if (!layer->latent_size) return layer->head_count / layer->kv_head_count;
    int size = LATENT_GROUP_HEADS;
    while (layer->head_count % size) size--;
    return size;
}

static int group_count_of(const CacheLayer *layer) {
    return layer->head_count / group_size_of(layer);
}

static int most_tile_rows(const CacheLayer *layer) {
    return MAX(1, (layer->latent_size ? LATENT_TILE_QUERIES : TILE_QUERIES) / group_size_of(layer));
}

// In Lanes.
static size_t row_results_size(const CacheLayer *layer) {
    return (size_t)group_size_of(layer) * result_size(cache_value_size(layer));
}

static size_t latent_scratch_bytes(const CacheLayer *layer) {
    return layer->latent_size ? sizeof(LatentScratch) : 0;
}

// Each keeps its results until the merge. Those of one row always fit.
static size_t most_span_tasks(const Cpu *cpu, const CacheLayer *layer) {
    int memory_size = cpu->program->groups[layer->group].memory_size;
    size_t span_count = DIVIDE_UP(memory_size ?: cpu->capacity.context_size, SPAN_TOKENS);
    size_t affordable = (size_t)SPLIT_BYTES_PER_WORKER * cpu->worker_count /
                        (row_results_size(layer) * sizeof(Lanes));
    return MIN(span_count * SPLIT_BELOW_TASKS_PER_WORKER * cpu->worker_count,
               MAX(affordable, span_count * group_count_of(layer)));
}

static CpuNeeds cpu_attention_needs(const Cpu *cpu, const Op *op) {
    const CacheLayer *layer = &cpu->program->cache_layers[op->attention.layer];
    size_t query_bytes = MAX(sizeof(ShortQuery), layer->head_size * sizeof(float));
    size_t row_bytes = group_size_of(layer) * (SPAN_SCRATCH_BYTES + query_bytes) +
                       2 * row_results_size(layer) * sizeof(Lanes);
    return (CpuNeeds){most_tile_rows(layer) * row_bytes + latent_scratch_bytes(layer),
                      most_span_tasks(cpu, layer) * row_results_size(layer) * sizeof(Lanes)};
}

typedef struct {
    Lanes *span, *merged, *scores;
    char *queries;
    LatentScratch *latent; // in place of the last two
} Scratch;

static Scratch scratch_of(const CpuWorker *worker, const Tile *tile) {
    size_t size = tile->row_count * row_results_size(tile->layer);
    Lanes *span = (Lanes *)worker->scratch + latent_scratch_bytes(tile->layer) / sizeof(Lanes);
    Lanes *scores = span + 2 * size;
    return (Scratch){span, span + size, scores,
                     (char *)scores +
                         (size_t)tile->row_count * tile->group_size * SPAN_SCRATCH_BYTES,
                     worker->scratch};
}

// A row's queries for the tile's KV head, or its outputs.
static float *tile_heads(const Tile *tile, int activation, int row) {
    return cpu_row(tile->cpu, activation, tile->seats[row].row) +
           tile->head * tile->group_size * cache_value_size(tile->layer);
}

static void take_queries(const Tile *tile, const Scratch *scratch) {
    if (tile->layer->latent_size) {
        span_take_latent_queries(tile, scratch->latent);
        return;
    }
    for (int row = 0; row < tile->row_count; row++) {
        span_take_queries(tile, tile_heads(tile, tile->op->input, row),
                          scratch->queries + row * span_query_bytes(tile));
    }
}

static void attend_span(const Tile *tile, int start, const Tile *next, const Scratch *scratch) {
    for (int first = 0, end = 1; first < tile->row_count; first = end++) {
        while (end < tile->row_count && shares_span(tile, end, start)) end++;
        Tile band = *tile;
        band.seats += first, band.row_count = end - first;
        if (tile->layer->latent_size) {
            span_attend_latent(&band, first, start, scratch->latent, scratch->span);
        } else {
            span_attend(&band, start, next, scratch->queries + first * span_query_bytes(tile),
                        scratch->scores, scratch->span + first * row_results_size(tile->layer));
        }
    }
}

static float sink_weight(const Tile *tile, int query, const Lanes *result) {
    if (!tile->op->attention.sinks) return 0;
    int head = tile->head * tile->group_size + query % tile->group_size;
    return (float)exp(cpu_vector(tile->cpu, tile->op->attention.sinks)[head] -
                      (double)result->lane[LANE_MAXIMUM] * tile_scale(tile));
}

static void write_outputs(const Tile *tile, Lanes *merged) {
    int size = cache_value_size(tile->layer);
    for (int query = 0; query < tile->row_count * tile->group_size; query++) {
        Lanes *result = merged + query * result_size(size);
        float *output = tile_heads(tile, tile->op->output, query / tile->group_size) +
                        query % tile->group_size * size;
        float factor = 1 / (result->lane[LANE_TOTAL] + sink_weight(tile, query, result));
        tile->cpu->kernels.multiply(FUNCTION_NONE, (float *)(result + 1), size, &factor, true);
        memcpy(output, result + 1, size * sizeof(float));
        if (tile->layer->value_type != CACHE_F16)
            tile->cpu->kernels.attention.mix(output, size, CODE_GROUP, 1.0f / CODE_GROUP);
    }
}

// Merges the tile's spans: those in `computed`, or, if that is NULL, computing each in turn.
static void attend(const CpuWorker *worker, const Tile *tile, const Tile *next,
                   const Lanes *computed) {
    Scratch scratch = scratch_of(worker, tile);
    size_t size = tile->row_count * row_results_size(tile->layer);
    memset(scratch.merged, 0, size * sizeof(Lanes));
    if (!computed) take_queries(tile, &scratch);
    Range reach = tile_visible(tile, 0);
    for (int row = 1; row < tile->row_count; row++) {
        Range visible = tile_visible(tile, row);
        reach = (Range){MIN(reach.first, visible.first), MAX(reach.end, visible.end)};
    }
    for (int span = reach.first / SPAN_TOKENS; span * SPAN_TOKENS < reach.end; span++) {
        if (!computed) attend_span(tile, span * SPAN_TOKENS, next, &scratch);
        tile->cpu->kernels.attention.merge(
            computed ? computed + span * size : scratch.span, tile->row_count * tile->group_size,
            result_size(cache_value_size(tile->layer)), tile_scale(tile), scratch.merged);
    }
    write_outputs(tile, scratch.merged);
}

// ---- Tasks ----

// Tasks go through all seats for one KV head, and then for the next. This tile has one row.
static Tile tile_at(const Cpu *cpu, const Op *op, int task) {
    const CacheLayer *layer = &cpu->program->cache_layers[op->attention.layer];
    int row_count = cpu->batch->row_count;
    return (Tile){cpu,
                  op,
                  layer,
                  cpu->seats + task % row_count,
                  1,
                  task / row_count % group_count_of(layer),
                  group_size_of(layer)};
}

static void attend_by_spans(CpuWorker *worker, const Op *op, int tile_count, int span_count) {
    const Cpu *cpu = worker->cpu;
    size_t size = row_results_size(&cpu->program->cache_layers[op->attention.layer]);
    int task, taken = -1;
    for (Tasks tasks = tasks_begin(worker, tile_count * span_count); tasks_next(&tasks, &task);) {
        int index = task / span_count;
        Tile tile = tile_at(cpu, op, index), next = tile_at(cpu, op, index + 1);
        Scratch scratch = scratch_of(worker, &tile);
        if (index != taken) take_queries(&tile, &scratch);
        taken = index;
        scratch.span = cpu->span_results + task * size;
        attend_span(&tile, task % span_count * SPAN_TOKENS, &next, &scratch);
    }
    workers_barrier(cpu->pool);
    for (Tasks tasks = tasks_begin(worker, tile_count); tasks_next(&tasks, &task);) {
        Tile tile = tile_at(cpu, op, task);
        attend(worker, &tile, NULL, cpu->span_results + (size_t)task * span_count * size);
    }
}

static void cpu_attention(CpuWorker *worker, const Op *op, int row_count) {
    const Cpu *cpu = worker->cpu;
    const CacheLayer *layer = &cpu->program->cache_layers[op->attention.layer];
    int task_count = row_count * group_count_of(layer), span_count = 0, task;
    if (task_count < SPLIT_BELOW_TASKS_PER_WORKER * cpu->worker_count) {
        for (int row = 0; row < row_count; row++) {
            int end = row_window_end(&cpu->rows[row], &cpu->program->groups[layer->group]);
            span_count = MAX(span_count, DIVIDE_UP(end, SPAN_TOKENS));
        }
    }
    if (span_count > 1 && (size_t)task_count * span_count <= most_span_tasks(cpu, layer)) {
        attend_by_spans(worker, op, task_count, span_count);
        return;
    }
    int tile_rows = MAX(
        1, MIN(most_tile_rows(layer), task_count / (LEAST_TILES_PER_WORKER * cpu->worker_count)));
    // Every row is offered as a task, and the first row of each tile takes the rest with it.
    for (Tasks tasks = tasks_begin(worker, task_count); tasks_next(&tasks, &task);) {
        Tile tile = tile_at(cpu, op, task);
        if (tile.seats->index % tile_rows) continue;
        tile.row_count = MIN(tile_rows, tile.seats->count - tile.seats->index);
        Tile next = tile_at(cpu, op, task + tile.row_count);
        attend(worker, &tile, &next, NULL);
    }
}

const CpuOp CPU_ATTENTION = {.compute = cpu_attention, .needs = cpu_attention_needs};
