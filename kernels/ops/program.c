#include "kernels/ops/program.h"

#include "base/common.h"

const char *const OP_NAMES[OP_KIND_COUNT] = {
    [OP_EMBED] = "embed",
    [OP_NORM] = "norm",
    [OP_MATMUL] = "matmul",
    [OP_GATED_MATMUL] = "gated matmul",
    [OP_STORE_KV] = "store KV",
    [OP_ATTENTION] = "attention",
    [OP_SELECT_ROWS] = "select rows",
    [OP_SAMPLE] = "sample",
    [OP_MULTIPLY] = "multiply",
    [OP_ROUTE] = "route",
    [OP_EXPERT_UP] = "expert up",
    [OP_EXPERT_DOWN] = "expert down",
    [OP_CONVOLVE] = "convolve",
    [OP_DELTA] = "delta rule",
    [OP_ADAPT] = "adapt",
    [OP_SEND] = "send",
    [OP_RECEIVE] = "receive",
};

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

int op_list_inputs(const Op *op, int inputs[OP_MOST_INPUTS]) {
    int count = 0;
    bool is_by_weight = op->kind == OP_MULTIPLY && op->weight;
    if (op->kind != OP_EMBED && op->kind != OP_RECEIVE && !is_by_weight)
        inputs[count++] = op->input;
    if (op->accumulate || op->kind == OP_MULTIPLY) inputs[count++] = op->output;
    if (op_is_expert(op)) inputs[count++] = op->routes;
    if (op->kind == OP_STORE_KV && !op->queries_only) {
        inputs[count++] = op->keys;
        inputs[count++] = op->values;
    }
    if (op->kind == OP_DELTA) {
        inputs[count++] = op->decays;
        inputs[count++] = op->gains;
    }
    return count;
}
