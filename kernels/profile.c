#include "kernels/codes.h"
#include "kernels/device.h"

static ProfileRow *profile_row(Profile *profile, const char *op, const char *format) {
    for (ProfileRow *row = profile->rows; row < profile->rows + profile->row_count; row++) {
        if (row->op == op && !strcmp(row->format, format)) return row;
    }
    _Static_assert(OP_KIND_COUNT + 2 * FORMAT_COUNT <= PROFILE_MAX_ROWS, "every row has a place");
    profile->rows[profile->row_count] = (ProfileRow){.op = op, .format = format};
    return &profile->rows[profile->row_count++];
}

static void profile_count_matmul(ProfileRow *row, const Weight *weight, int row_count) {
    row->bytes += weight_bytes(weight);
    uint64_t count = (uint64_t)weight->row_count * weight->width * row_count;
    row->multiply_adds += count;
    if (!format_is_float(weight->format)) row->int8_multiply_adds += count;
}

static void profile_count_attention(ProfileRow *row, const Program *program, const Op *op,
                                    const Run *run) {
    const CacheLayer *layer = &program->cache_layers[op->layer];
    const CacheGroup *group = &program->groups[layer->group];
    int end = run->position + run->row_count;
    int width = layer->kv_head_count * layer->head_size;
    uint64_t position_bytes =
        cache_bytes(layer->key_type, width) + cache_bytes(layer->value_type, width);
    row->bytes += position_bytes * (end - group_first_visible(group, run->position));
    for (Row query = {run, run->position}; query.position < end; query.position++) {
        uint64_t seen = row_visible_end(&query) - group_first_visible(group, query.position);
        uint64_t count = seen * layer->head_count * layer->head_size;
        row->multiply_adds += 2 * count;
        if (layer->key_type != CACHE_F16) row->int8_multiply_adds += count;
    }
}

void profile_add(Profile *profile, const Program *program, const Op *op, const Batch *batch,
                 double seconds) {
    bool matmul = op_is_matmul(op);
    const char *format = matmul ? FORMATS[program->weights[op->weight].format].name : "";
    ProfileRow *row = profile_row(profile, OP_NAMES[op->kind], format);
    row->seconds += seconds;
    row->call_count++;
    int row_count = op->selected ? batch->output_count : batch->row_count;
    if (matmul) profile_count_matmul(row, &program->weights[op->weight], row_count);
    if (op->kind == OP_GATED_MATMUL) {
        profile_count_matmul(row, &program->weights[op->second_weight], row_count);
    }
    for (int i = 0; op->kind == OP_ATTENTION && i < batch->run_count; i++) {
        profile_count_attention(row, program, op, &batch->runs[i]);
    }
}
