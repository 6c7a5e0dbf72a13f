// OP_SCORES: the first half of attention, for a few heads.
#include "kernels/cpu/span.h"

static CpuNeeds cpu_scores_needs(const Cpu *cpu, const Op *op) {
    (void)cpu, (void)op;
    return (CpuNeeds){SPAN_PAGES * sizeof(Lanes) +
                      MAX(sizeof(ShortQuery), MAX_HEAD_SIZE * sizeof(float))};
}

static void score_head(const CpuWorker *worker, const Op *op, int row, int head, float *output) {
    const Cpu *cpu = worker->cpu;
    const CacheLayer *layer = &cpu->program->cache_layers[op->scores.layer];
    Op attention = {OP_ATTENTION, .attention.layer = op->scores.layer};
    Tile tile = {
        cpu, &attention, layer, &(Seat){row}, 1, head / (layer->head_count / layer->kv_head_count),
        1};
    Lanes *scores = worker->scratch, *query = scores + SPAN_PAGES;
    span_take_queries(&tile, cpu_row(cpu, op->input, row) + head * layer->head_size, query);
    int count = cpu->rows[row].run->memory_count;
    for (int start = 0; start < count; start += SPAN_TOKENS) {
        span_score(&tile, start, query, scores);
        for (int i = 0; i < MIN(SPAN_TOKENS, count - start); i++)
            output[start + i] = ((float *)scores)[i] * op->scores.scale;
    }
}

static void cpu_scores(CpuWorker *worker, const Op *op, int row_count) {
    const Cpu *cpu = worker->cpu;
    int head_count = __builtin_popcount(op->scores.heads), task;
    for (Tasks tasks = tasks_begin(worker, row_count * head_count); tasks_next(&tasks, &task);) {
        int row = task / head_count, index = task % head_count;
        if (!cpu->rows[row].run->wants_scores) continue;
        unsigned later_heads = op->scores.heads;
        for (int i = 0; i < index; i++) later_heads &= later_heads - 1;
        score_head(worker, op, row, __builtin_ctz(later_heads),
                   cpu_row(cpu, op->output, row) + op->scores.offset +
                       index * program_memory_size(cpu->program));
    }
}

const CpuOp CPU_SCORES = {.compute = cpu_scores, .needs = cpu_scores_needs};
