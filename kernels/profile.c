#include <math.h>

#include "kernels/device.h"
#include "kernels/ops/codes.h"

static ProfileRow *profile_row(Profile *profile, const char *op, const char *format) {
    for (ProfileRow *row = profile->rows; row < profile->rows + profile->row_count; row++) {
        if (row->op == op && !strcmp(row->format, format)) return row;
    }
    _Static_assert(OP_KIND_COUNT + 4 * FORMAT_COUNT <= PROFILE_MAX_ROWS, "every row has a place");
    profile->rows[profile->row_count] = (ProfileRow){.op = op, .format = format};
    return &profile->rows[profile->row_count++];
}

// Of experts it counts as many as rows that chose at random would read.
static void profile_count_matmul(ProfileRow *row, const Program *program, const Op *op,
                                 Affine matrix, int row_count) {
    const Weight *weight = &program->weights[matrix.weight];
    Experts experts =
        op_is(op, OP_IS_ROUTED) ? op_experts(program, op) : (Experts){1, 1, weight->row_count};
    double unread = pow(1 - (double)experts.chosen_count / experts.count, row_count);
    row->bytes += (uint64_t)((double)weight_bytes(weight) * (1 - unread));
    uint64_t count = (uint64_t)experts.chosen_count * experts.row_count * weight->width * row_count;
    row->multiply_adds += count;
    if (!format_is_float(weight->format)) row->int8_multiply_adds += count;
}

static void profile_count_state(ProfileRow *row, const Recurrence *shape, const Batch *batch) {
    uint64_t count = (uint64_t)matrix_strip_count(shape) * strip_floats(shape);
    row->bytes += count * sizeof(float) * batch->run_count;
    row->multiply_adds += (shape->value_size ? 3 : 4) * count * batch->row_count;
}

static void profile_count_attention(ProfileRow *row, const Program *program, const Op *op,
                                    const Run *run) {
    const CacheLayer *layer = &program->cache_layers[op->attention.layer];
    const CacheGroup *group = &program->groups[layer->group];
    int end = run->position + run->row_count;
    int value_size = cache_value_size(layer);
    uint64_t position_bytes =
        cache_bytes(layer->key_type, layer->kv_head_count * layer->head_size) +
        cache_bytes(layer->value_type, layer->kv_head_count * value_size);
    int read_count =
        group->memory_size ? run->memory_count : end - group_first_visible(group, run->position);
    row->bytes += position_bytes * read_count;
    for (Row query = {run, run->position}; query.position < end; query.position++) {
        uint64_t seen = row_window_end(&query, group) - group_first_visible(group, query.position);
        uint64_t count = seen * layer->head_count;
        row->multiply_adds += count * (layer->head_size + layer->latent_size + value_size);
        if (layer->key_type != CACHE_F16) row->int8_multiply_adds += count * layer->head_size;
    }
}

static void profile_count_scores(ProfileRow *row, const Program *program, const Op *op,
                                 const Run *run) {
    if (!run->wants_scores) return;
    const CacheLayer *layer = &program->cache_layers[op->scores.layer];
    int count = __builtin_popcount(op->scores.heads) * layer->head_size * run->memory_count;
    row->bytes += cache_bytes(layer->key_type, count);
    row->multiply_adds += (uint64_t)count * run->row_count;
}

void profile_add(Profile *profile, const Program *program, const Op *op, const Batch *batch,
                 double seconds) {
    bool matmul = op_is(op, OP_IS_MATMUL);
    const char *format = matmul ? op_format_name(program, op) : "";
    ProfileRow *row = profile_row(profile, OPS[op->kind].name, format);
    row->seconds += seconds;
    row->call_count++;
    int row_count = batch_row_count(batch, op);
    if (matmul) profile_count_matmul(row, program, op, op->matmul.matrix, row_count);
    if (op_is(op, OP_IS_GATED)) profile_count_matmul(row, program, op, op->matmul.up, row_count);
    if (op->kind == OP_DELTA || op->kind == OP_SCAN)
        profile_count_state(row, &program->recurrence, batch);
    for (int i = 0; i < batch->run_count; i++) {
        if (op->kind == OP_ATTENTION) profile_count_attention(row, program, op, &batch->runs[i]);
        if (op->kind == OP_SCORES) profile_count_scores(row, program, op, &batch->runs[i]);
    }
}
