// Rotates queries and keys, and writes keys and values into their pages.
#include <math.h>

#include "kernels/cpu/state.h"

static void compute_angles(const Cpu *cpu, const Op *op, int position, float *cosines,
                           float *sines) {
    int count = cpu->program->weights[op->weight].width;
    for (int i = 0; i < count; i++) {
        double sine, cosine;
        sincos((float)position * cpu_vector(cpu, op->weight)[i], &sine, &cosine);
        int first = op->pairing == PAIRING_HALVES ? i : 2 * i;
        int second = op->pairing == PAIRING_HALVES ? i + count : 2 * i + 1;
        cosines[first] = cosines[second] = (float)cosine;
        sines[first] = (float)-sine;
        sines[second] = (float)sine;
    }
}

static void rotate_row(const Cpu *cpu, const Op *op, int row) {
    const CacheLayer *layer = &cpu->program->cache_layers[op->layer];
    float *cosines = cpu->angles + (size_t)row * 2 * MAX_HEAD_SIZE,
          *sines = cosines + MAX_HEAD_SIZE;
    if (cpu_plan(cpu, op)->computes_angles) {
        compute_angles(cpu, op, cpu->rows[row].position, cosines, sines);
    }
    int count = cpu->program->weights[op->weight].width;
    for (int head = 0; head < layer->head_count; head++) {
        int start = head * layer->head_size;
        cpu->kernels->rotate(op->pairing, cosines, sines, count,
                             cpu_row(cpu, op->input, row) + start);
        if (head >= layer->kv_head_count) continue;
        cpu->kernels->rotate(op->pairing, cosines, sines, count,
                             cpu_row(cpu, op->keys, row) + start);
    }
}

static void store_head(const Cpu *cpu, const Op *op, int row, int head) {
    const CacheLayer *layer = &cpu->program->cache_layers[op->layer];
    const Row *place = &cpu->rows[row];
    int size = layer->head_size, token = place->position % PAGE_TOKENS;
    uint16_t *keys = cpu_cached_head(cpu, op->layer, place->run, place->position, head);
    uint16_t *values = keys + head_key_halves(layer), halves[MAX_HEAD_SIZE];

    cpu->kernels->to_halves(cpu_row(cpu, op->keys, row) + head * size, size, halves);
    for (int channel = 0; channel < size; channel++)
        keys[channel * PAGE_TOKENS + token] = halves[channel];

    cpu->kernels->to_halves(cpu_row(cpu, op->values, row) + head * size, size, halves);
    memset(halves + size, 0, (ROUND_UP(size, PANEL_ROWS) - size) * sizeof *halves);
    for (int start = 0; start < size; start += PANEL_ROWS) {
        memcpy(values + start * PAGE_TOKENS + token * PANEL_ROWS, halves + start,
               PANEL_ROWS * sizeof *halves);
    }
}

void cpu_store_kv(CpuWorker *worker, const Op *op, int row_count) {
    const Cpu *cpu = worker->cpu;
    int kv_head_count = cpu->program->cache_layers[op->layer].kv_head_count, row;
    for (Tasks tasks = tasks_begin(worker, row_count); tasks_next(&tasks, &row);) {
        if (op->weight) rotate_row(cpu, op, row);
        for (int head = 0; head < kv_head_count; head++) store_head(cpu, op, row, head);
    }
}
