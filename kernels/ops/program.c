#include "kernels/ops/program.h"

#include "base/common.h"

const char *const CACHE_TYPE_NAMES[CACHE_TYPE_COUNT] = {"f16", "q8", "q6", "q4"};

size_t program_lay_out_page(const Program *program, size_t (*layer_bytes)(const CacheLayer *layer),
                            size_t *offsets) {
    size_t group_sizes[MAX_CACHE_GROUPS] = {0};
    size_t largest =
        sizeof(float) * strip_floats(&program->recurrence) * (1 + program->more_page_strips);
    for (int i = 0; i < program->cache_layer_count; i++) {
        const CacheLayer *layer = &program->cache_layers[i];
        if (offsets) offsets[i] = group_sizes[layer->group];
        group_sizes[layer->group] += layer_bytes(layer);
        largest = MAX(largest, group_sizes[layer->group]);
    }
    return largest;
}

const char *op_format_name(const Program *program, const Op *op) {
    int weights[OP_MOST_FIELDS];
    return op_list(op, FIELD_WEIGHT, weights) ? FORMATS[program->weights[weights[0]].format].name
                                              : "";
}
