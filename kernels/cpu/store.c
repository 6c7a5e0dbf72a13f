// Rotates queries and keys, and writes keys and values into their pages.
#include <math.h>

#include "kernels/cpu/state.h"

static void compute_angles(const Cpu *cpu, const Op *op, const Row *row, float *cosines,
                           float *sines) {
    int count = cpu->program->weights[op->store_kv.frequencies].width;
    const float *frequencies = cpu_vector(cpu, op_frequencies(op, row->run->is_long));
    float magnitude = op->store_kv.magnitude ?: 1;
    const float *axes = cpu_vector(cpu, op->store_kv.axes);
    int32_t coordinates[AXIS_COUNT];
    row_coordinates(row, coordinates);
    for (int i = 0; i < count; i++) {
        int place = axes ? coordinates[(int)axes[i]] : row->position;
        double sine, cosine;
        sincos((float)place * frequencies[i], &sine, &cosine);
        sine *= magnitude, cosine *= magnitude;
        int first = op->store_kv.pairing == PAIRING_HALVES ? i : 2 * i;
        int second = op->store_kv.pairing == PAIRING_HALVES ? i + count : 2 * i + 1;
        cosines[first] = cosines[second] = (float)cosine;
        sines[first] = (float)-sine;
        sines[second] = (float)sine;
    }
}

static void rotate_row(const Cpu *cpu, const Op *op, int row) {
    const CacheLayer *layer = &cpu->program->cache_layers[op->store_kv.layer];
    float *cosines = cpu->angles + (size_t)row * 2 * MAX_HEAD_SIZE,
          *sines = cosines + MAX_HEAD_SIZE;
    if (cpu_plan(cpu, op)->computes_angles) {
        compute_angles(cpu, op, &cpu->rows[row], cosines, sines);
    }
    int count = cpu->program->weights[op->store_kv.frequencies].width;
    for (int head = 0; head < layer->head_count; head++) {
        int start = head * layer->head_size;
        cpu->kernels.attention.rotate(op->store_kv.pairing, cosines, sines, count,
                                      cpu_row(cpu, op->output, row) + start);
        if (head >= layer->kv_head_count || !op->store_kv.keys) continue;
        cpu->kernels.attention.rotate(op->store_kv.pairing, cosines, sines, count,
                                      cpu_row(cpu, op->store_kv.keys, row) + start);
    }
}

static void apply_temperature(const Cpu *cpu, const Op *op, int row) {
    const StoreKvOp *store = &op->store_kv;
    int last = cpu->program->weights[store->temperatures].width - 1;
    int index = MIN(cpu->rows[row].position / store->period, last);
    cpu->kernels.multiply(FUNCTION_NONE, cpu_row(cpu, op->output, row), cpu_width(cpu, op->output),
                          cpu_vector(cpu, store->temperatures) + index, true);
}

static void store_key_halves(const Cpu *cpu, const float *keys, int size, int token,
                             uint16_t *stored) {
    uint16_t halves[MAX_HEAD_SIZE];
    cpu->kernels.attention.to_halves(keys, size, halves);
    for (int channel = 0; channel < size; channel++)
        stored[channel * PAGE_TOKENS + token] = halves[channel];
}

static void store_value_halves(const Cpu *cpu, const float *values, int size, int token,
                               uint16_t *stored) {
    uint16_t halves[MAX_HEAD_SIZE];
    cpu->kernels.attention.to_halves(values, size, halves);
    memset(halves + size, 0, (ROUND_UP(size, PANEL_ROWS) - size) * sizeof *halves);
    for (int start = 0; start < size; start += PANEL_ROWS) {
        memcpy(stored + start * PAGE_TOKENS + token * PANEL_ROWS, halves + start,
               PANEL_ROWS * sizeof *halves);
    }
}

// Turns a byte for each code into the words of layout.h.
static void pack_codes(CacheType type, uint32_t words[CODE_GROUP / 4]) {
    if (type == CACHE_Q8) return;
    uint32_t tops[2] = {0};
    for (int i = 0; i < 8; i++) tops[i / 4] |= (words[i] >> 4 & 0x03030303u) << i % 4 * 2;
    for (int i = 0; i < 4; i++)
        words[i] = (words[i] & 0x0f0f0f0fu) | (words[4 + i] << 4 & 0xf0f0f0f0u);
    words[4] = tops[0], words[5] = tops[1];
}

// They are keys if they have a guide.
static void store_codes(const Cpu *cpu, CacheType type, const float *mixed, const float *guide,
                        int size, int token, uint8_t *stored) {
    for (int group = 0, start = 0; start < size; group++, start += CODE_GROUP) {
        uint32_t words[CODE_GROUP / 4];
        uint16_t scale = cpu->kernels.attention.fit(type, mixed + start,
                                                    guide ? guide + start : NULL, (int8_t *)words);
        ((uint16_t *)(stored + group_scales_offset(type, size / CODE_GROUP, group)))[token] = scale;
        for (size_t i = 0; guide && i < COUNT_OF(words); i++)
            words[i] ^= code_limit(type) * 0x01010101u;
        pack_codes(type, words);
        uint32_t *codes = (uint32_t *)(stored + group_codes_offset(type, group));
        for (int i = 0, count = group_code_bytes(type) / 4; i < count; i++)
            codes[guide ? i * PAGE_TOKENS + token : token * count + i] = words[i];
    }
}

// Mixes the queries that share a KV head, and adds them up.
static void mix_queries(const Cpu *cpu, const Op *op, int row, int head, float *sum) {
    const CacheLayer *layer = &cpu->program->cache_layers[op->store_kv.layer];
    int size = layer->head_size, width = key_mix_width(layer);
    int count = layer->head_count / layer->kv_head_count * size;
    float *queries = cpu_row(cpu, op->output, row) + head * count;
    cpu->kernels.attention.mix(queries, count, width, 1 / (float)width);
    memcpy(sum, queries, size * sizeof(float));
    for (int start = size; start < count; start += size) {
        cpu->kernels.blend((Lanes *)sum, 1, (Lanes *)(queries + start), 1, size / PANEL_ROWS);
    }
}

static void store_head(const Cpu *cpu, const Op *op, int row, int head, const float *guide) {
    const CacheLayer *layer = &cpu->program->cache_layers[op->store_kv.layer];
    const Row *place = &cpu->rows[row];
    int size = layer->head_size, token = place->position % PAGE_TOKENS;
    uint8_t *stored = cpu_cached_head(cpu, op->store_kv.layer, place->run, place->position, head);
    float *keys = cpu_row(cpu, op->store_kv.keys, row) + head * size;
    float *values = cpu_row(cpu, op->store_kv.values, row) + head * size;
    if (holds_shorts(&cpu->kernels.attention, layer)) {
        cpu->kernels.attention.shorts.store(keys, values, size, token, stored);
        return;
    }
    if (layer->key_type == CACHE_F16) {
        store_key_halves(cpu, keys, size, token, (uint16_t *)stored);
    } else {
        cpu->kernels.attention.mix(keys, size, key_mix_width(layer), 1);
        store_codes(cpu, layer->key_type, keys, guide, size, token, stored);
    }
    stored += head_key_bytes(layer);
    if (layer->value_type == CACHE_F16) {
        store_value_halves(cpu, values, size, token, (uint16_t *)stored);
    } else {
        cpu->kernels.attention.mix(values, size, CODE_GROUP, 1);
        store_codes(cpu, layer->value_type, values, NULL, size, token, stored);
    }
}

static void store_latent(const Cpu *cpu, const Op *op, int row) {
    const StoreKvOp *store = &op->store_kv;
    const Row *place = &cpu->rows[row];
    cpu->kernels.attention.store_latent(
        &cpu->program->cache_layers[store->layer], cpu_row(cpu, store->keys, row),
        cpu_row(cpu, store->values, row), place->position % PAGE_TOKENS,
        (LatentPage *)cpu_cached_head(cpu, store->layer, place->run, place->position, 0));
}

static void cpu_store_kv(CpuWorker *worker, const Op *op, int row_count) {
    const Cpu *cpu = worker->cpu;
    const CacheLayer *layer = &cpu->program->cache_layers[op->store_kv.layer];
    int row;
    for (Tasks tasks = tasks_begin(worker, row_count); tasks_next(&tasks, &row);) {
        if (op->store_kv.frequencies) rotate_row(cpu, op, row);
        if (op->store_kv.temperatures) apply_temperature(cpu, op, row);
        if (layer->latent_size && op->store_kv.keys) store_latent(cpu, op, row);
        for (int head = 0; !layer->latent_size && head < layer->kv_head_count; head++) {
            _Alignas(Lanes) float guide[MAX_HEAD_SIZE];
            if (layer->key_type != CACHE_F16) mix_queries(cpu, op, row, head, guide);
            if (op->store_kv.keys) store_head(cpu, op, row, head, guide);
        }
    }
}

const CpuOp CPU_STORE_KV = {.compute = cpu_store_kv};
