// What storing keys and values means, and attending to them.
#include <math.h>

#include "kernels/ops/codes.h"
#include "kernels/reference/reference.h"

static int side_halves(CacheType type, int size) {
    return size + (type == CACHE_F16 ? 0 : size / CODE_GROUP);
}

static size_t head_halves(const CacheLayer *layer) {
    return (size_t)side_halves(layer->key_type, layer->head_size) +
           side_halves(layer->value_type, cache_value_size(layer));
}

size_t reference_layer_bytes(const CacheLayer *layer) {
    return sizeof(uint16_t) * head_halves(layer) * PAGE_TOKENS * layer->kv_head_count;
}

// A KV head's keys at `position`; its values follow.
static uint16_t *cached(const Reference *reference, int index, const Run *run, int position,
                        int head) {
    const CacheLayer *layer = &reference->program->cache_layers[index];
    uint8_t *page = reference_page(reference, run->pages[layer->group][position / PAGE_TOKENS]);
    return (uint16_t *)(page + reference->layer_offsets[index]) +
           (position % PAGE_TOKENS * layer->kv_head_count + head) * head_halves(layer);
}

static void rotate(const Reference *reference, const Op *op, float *head, const Row *row) {
    const float *frequencies =
        (const float *)reference->weights[op_frequencies(op, row->run->is_long)];
    int count =
        op->store_kv.frequencies ? reference->program->weights[op->store_kv.frequencies].width : 0;
    float magnitude = op->store_kv.magnitude ?: 1;
    int32_t coordinates[AXIS_COUNT];
    row_coordinates(row, coordinates);
    for (int i = 0; i < count; i++) {
        int axes = op->store_kv.axes;
        int place = axes ? coordinates[(int)reference_vector(reference, axes, i)] : row->position;
        float *x = &head[op->store_kv.pairing == PAIRING_HALVES ? i : 2 * i];
        float *y = &head[op->store_kv.pairing == PAIRING_HALVES ? i + count : 2 * i + 1];
        // Models are trained with the angle rounded to a float.
        double angle = (float)place * frequencies[i];
        double turned_x = *x * cos(angle) - *y * sin(angle);
        *y = (float)((*x * sin(angle) + *y * cos(angle)) * magnitude);
        *x = (float)(turned_x * magnitude);
    }
}

static float temperature_at(const Reference *reference, const StoreKvOp *op, int position) {
    if (!op->temperatures) return 1;
    int last = reference->program->weights[op->temperatures].width - 1;
    return reference_vector(reference, op->temperatures, MIN(position / op->period, last));
}

static void mix(float *values, int count, int width, float factor) {
    for (int distance = 1; distance < width; distance *= 2) {
        for (int pair = 0; pair < count / 2; pair++) mix_pair(values, distance, pair);
    }
    for (int i = 0; i < count; i++) values[i] *= factor;
}

static void encode(CacheType type, float *values, int size, int mix_width, const float *guide,
                   uint16_t *stored) {
    if (type == CACHE_F16) {
        for (int i = 0; i < size; i++) stored[i] = half_from_float(values[i]);
        return;
    }
    mix(values, size, mix_width, 1);
    for (int start = 0; start < size; start += CODE_GROUP) {
        Fit fit = fit_begin(type, values + start, guide ? guide + start : NULL);
        int best = fit_best(&fit);
        for (int i = 0; i < CODE_GROUP; i++) stored[start + i] = (int16_t)fit_code(&fit, best, i);
        stored[size + start / CODE_GROUP] = half_from_float(fit_try(&fit, best).scale);
    }
}

static double decode(CacheType type, const uint16_t *stored, int size, int channel) {
    if (type == CACHE_F16) return half_to_float(stored[channel]);
    return (double)(int16_t)stored[channel] * half_to_float(stored[size + channel / CODE_GROUP]);
}

void reference_store_kv(Reference *reference, const Op *op, int row) {
    const CacheLayer *layer = &reference->program->cache_layers[op->store_kv.layer];
    const Row *place = &reference->rows[row];
    int size = layer->head_size, value_size = cache_value_size(layer), width = key_mix_width(layer);
    float temperature = temperature_at(reference, &op->store_kv, place->position);
    float *query = reference_row(reference, op->output, row);
    for (int head = 0; head < layer->kv_head_count; head++) {
        float guide[MAX_HEAD_SIZE] = {0};
        for (int i = 0; i < layer->head_count / layer->kv_head_count; i++, query += size) {
            rotate(reference, op, query, place);
            for (int channel = 0; channel < size; channel++) query[channel] *= temperature;
            if (layer->key_type != CACHE_F16) mix(query, size, width, 1 / (float)width);
            for (int channel = 0; channel < size; channel++) guide[channel] += query[channel];
        }
        if (!op->store_kv.keys) continue;
        float *keys = reference_row(reference, op->store_kv.keys, row) + head * size;
        float *values = reference_row(reference, op->store_kv.values, row) + head * value_size;
        uint16_t *stored = cached(reference, op->store_kv.layer, place->run, place->position, head);
        rotate(reference, op, keys, place);
        encode(layer->key_type, keys, size, width, guide, stored);
        encode(layer->value_type, values, value_size, CODE_GROUP, NULL,
               stored + side_halves(layer->key_type, size));
    }
}

// What the softmax takes, from the product of a query and the key `distance` positions after it.
static double score_of(const Reference *reference, const AttentionOp *op, int head, int distance,
                       double product) {
    double score = product * op->scale;
    if (op->cap) score = op->cap * tanh(score / op->cap);
    if (!op->distance_bias) return score;
    const Program *program = reference->program;
    int count =
        program->weights[op->distance_bias].width / program->cache_layers[op->layer].head_count;
    int index = MAX(0, MIN(count / 2 + distance, count - 1));
    return score + reference_vector(reference, op->distance_bias, head * count + index);
}

// One head of a row's queries, as it meets the keys.
typedef struct {
    double channels[MAX_HEAD_SIZE];
    int kv_head;
} Query;

static void read_query(const Reference *reference, const Op *op, const CacheLayer *layer, int row,
                       int head, Query *query) {
    reference_round_input(layer->key_type == CACHE_F16 ? FORMAT_F16 : FORMAT_Q8_0,
                          reference_row(reference, op->input, row) + head * layer->head_size,
                          layer->head_size, query->channels);
    query->kv_head = head / (layer->head_count / layer->kv_head_count);
}

static double key_product(const CacheLayer *layer, const Query *query, const uint16_t *key) {
    double product = 0;
    for (int i = 0; i < layer->head_size; i++)
        product += query->channels[i] * decode(layer->key_type, key, layer->head_size, i);
    return product;
}

static void attend(Reference *reference, const Op *op, int row, int head) {
    const AttentionOp *own = &op->attention;
    const CacheLayer *layer = &reference->program->cache_layers[own->layer];
    const CacheGroup *group = &reference->program->groups[layer->group];
    const Row *place = &reference->rows[row];
    int size = layer->head_size, value_size = cache_value_size(layer);
    int first = group_first_visible(group, place->position), end = row_window_end(place, group);
    Query query;
    read_query(reference, op, layer, row, head, &query);
    const float *latent_query =
        layer->latent_size ? reference_row(reference, own->latent_queries, row) + head * value_size
                           : NULL;

    double sink = own->sinks ? reference_vector(reference, own->sinks, head) : -INFINITY;
    double *scores = reference->numbers, largest = sink;
    for (int position = first; position < end; position++) {
        const uint16_t *key = cached(reference, own->layer, place->run, position, query.kv_head);
        double product = key_product(layer, &query, key);
        for (int i = 0; latent_query && i < value_size; i++)
            product += latent_query[i] * decode(CACHE_F16, key + size, value_size, i);
        scores[position] = score_of(reference, own, head, position - place->position, product);
        largest = fmax(largest, scores[position]);
    }
    double total = exp(sink - largest), sums[MAX_HEAD_SIZE] = {0};
    for (int position = first; position < end; position++) {
        const uint16_t *value = cached(reference, own->layer, place->run, position, query.kv_head) +
                                side_halves(layer->key_type, size);
        double share = exp(scores[position] - largest);
        total += share;
        for (int i = 0; i < value_size; i++)
            sums[i] += share * decode(layer->value_type, value, value_size, i);
    }
    float *output = reference_row(reference, op->output, row) + head * value_size;
    for (int i = 0; i < value_size; i++) output[i] = (float)(sums[i] / total);
    if (layer->value_type != CACHE_F16) mix(output, value_size, CODE_GROUP, 1.0f / CODE_GROUP);
}

void reference_attention(Reference *reference, const Op *op, int row) {
    int head_count = reference->program->cache_layers[op->attention.layer].head_count;
    for (int head = 0; head < head_count; head++) attend(reference, op, row, head);
}

void reference_scores(Reference *reference, const Op *op, int row) {
    const ScoresOp *own = &op->scores;
    const CacheLayer *layer = &reference->program->cache_layers[own->layer];
    const Run *run = reference->rows[row].run;
    if (!run->wants_scores) return;
    float *output = reference_row(reference, op->output, row) + own->offset;
    for (unsigned heads = own->heads; heads; heads &= heads - 1) {
        Query query;
        read_query(reference, op, layer, row, __builtin_ctz(heads), &query);
        for (int position = 0; position < run->memory_count; position++) {
            const uint16_t *key = cached(reference, own->layer, run, position, query.kv_head);
            output[position] = (float)(key_product(layer, &query, key) * own->scale);
        }
        output += reference->program->groups[layer->group].memory_size;
    }
}
