// The launches that write KV pages and attend to them.
#include "kernels/gpu/plan.h"

// Whether any op that attends to the layer has a cap or a bias.
static bool layer_has_adjusted_scores(const Program *program, int index) {
    for (const Op *op = program->ops; op < program->ops + program->op_count; op++) {
        if (op->kind == OP_ATTENTION && op->attention.layer == index &&
            (op->attention.cap != 0 || op->attention.distance_bias))
            return true;
    }
    return false;
}

static bool attends_by_warpgroups(const Gpu *gpu, int index) {
    const CacheLayer *layer = &gpu->program->cache_layers[index];
    return gpu->features & FEATURE_WARPGROUP_ATTENTION && !layer_has_codes(layer) &&
           !layer->latent_size && (layer->head_size == 64 || layer->head_size == 128) &&
           !layer_has_adjusted_scores(gpu->program, index);
}

static int vector_width(const Gpu *gpu, int weight) {
    return weight ? gpu->program->weights[weight].width : 0;
}

static GpuCache cache_of(const Gpu *gpu, int index) {
    const CacheLayer *layer = &gpu->program->cache_layers[index];
    return (GpuCache){gpu->layer_offsets[index], *layer, gpu->program->groups[layer->group],
                      attends_by_warpgroups(gpu, index), head_bytes(layer)};
}

void plan_store(Planner *planner) {
    const Gpu *gpu = planner->gpu;
    const Op *op = planner->op;
    GpuCache cache = cache_of(gpu, op->store_kv.layer);
    plan_launch(planner, KERNEL_STORE)->store =
        (GpuStoreArguments){cache,
                            values_address(gpu, op->output),
                            values_address(gpu, op->store_kv.keys),
                            values_address(gpu, op->store_kv.values),
                            gpu_weight_address(gpu, op->store_kv.frequencies),
                            gpu_weight_address(gpu, op_frequencies(op, true)),
                            vector_width(gpu, op->store_kv.frequencies),
                            op->store_kv.pairing,
                            op->store_kv.magnitude ?: 1,
                            op->store_kv.period,
                            vector_width(gpu, op->store_kv.temperatures),
                            gpu_weight_address(gpu, op->store_kv.temperatures),
                            gpu_weight_address(gpu, op->store_kv.axes)};
}

void plan_attention(Planner *planner) {
    const Gpu *gpu = planner->gpu;
    const Op *op = planner->op;
    GpuCache cache = cache_of(gpu, op->attention.layer);
    GpuAddress sinks = gpu_weight_address(gpu, op->attention.sinks);
    plan_launch(planner, KERNEL_ATTENTION)->attention = (GpuAttentionArguments){
        cache,
        values_address(gpu, op->input),
        values_address(gpu, op->output),
        gpu->slots,
        sinks,
        values_address(gpu, op->attention.latent_queries),
        gpu_weight_address(gpu, op->attention.distance_bias),
        op->attention.scale,
        op->attention.cap,
        vector_width(gpu, op->attention.distance_bias) / cache.layer.head_count / 2};
    // The merge knows only heads of values.
    cache.layer.head_size = (uint16_t)cache_value_size(&cache.layer);
    plan_rows(planner, op, KERNEL_MERGE,
              (GpuRowsArguments){gpu->slots, .bias = sinks, .cache = cache});
}

void plan_scores(Planner *planner) {
    const Gpu *gpu = planner->gpu;
    const Op *op = planner->op;
    plan_launch(planner, KERNEL_SCORES)->scores =
        (GpuScoresArguments){cache_of(gpu, op->scores.layer),
                             values_address(gpu, op->input),
                             values_address(gpu, op->output) + op->scores.offset * sizeof(float),
                             op->scores.heads,
                             gpu_width(gpu, op->output),
                             op->scores.scale};
}
