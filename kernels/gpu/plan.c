// From ops to launches.
#include "kernels/gpu/state.h"

typedef struct {
    const Gpu *gpu;
    const Op *op; // the stage's first
    int row_count;
    Stage stage;
} Planner;

unsigned gpu_forms_read(const Program *program, int activation, int writer) {
    unsigned forms = 0;
    for (const Op *op = program->ops + writer + 1; op < program->ops + program->op_count; op++) {
        if (op_is_matmul(op) && op->input == activation) {
            forms |= 1u << input_form(program->weights[op->weight].format);
            if (op->second_weight)
                forms |= 1u << input_form(program->weights[op->second_weight].format);
        }
        if (writer >= 0 && op_writes(op, activation)) break;
    }
    return forms;
}

static GpuAddress values_address(const Gpu *gpu, int activation) {
    return gpu->activations[activation].values;
}

static GpuMatrix matrix_of(const Gpu *gpu, int weight) {
    if (!weight) return (GpuMatrix){0};
    const Weight *shape = &gpu->program->weights[weight];
    return (GpuMatrix){gpu_weight_address(gpu, weight), shape->format, shape->row_count,
                       weight_slab_count(shape), tile_bytes(shape->format)};
}

static GpuCache cache_of(const Gpu *gpu, const Op *op) {
    const CacheLayer *layer = &gpu->program->cache_layers[op->layer];
    return (GpuCache){gpu->layer_offsets[op->layer], *layer, gpu->program->groups[layer->group]};
}

static GpuArguments *plan_launch(Planner *planner, GpuKernel kernel) {
    GpuLaunch *launch = &planner->stage.launches[planner->stage.launch_count++];
    *launch = (GpuLaunch){
        kernel, planner->row_count, {planner->gpu->record.address, planner->op->selected}};
    return &launch->arguments;
}

static unsigned plan_forms(const Planner *planner, const Op *op) {
    const Program *program = planner->gpu->program;
    return gpu_forms_read(program, op->output, (int)(op - program->ops));
}

// A kernel that writes the rows of the op's output.
static void plan_rows(Planner *planner, const Op *op, GpuKernel kernel, GpuRowsArguments rows) {
    const GpuActivation *output = &planner->gpu->activations[op->output];
    unsigned forms = plan_forms(planner, op);
    rows.output = output->values;
    rows.width = gpu_width(planner->gpu, op->output);
    for (InputForm form = 0; form < INPUT_FORM_COUNT; form++)
        rows.forms[form] = forms >> form & 1 ? output->forms[form] : 0;
    plan_launch(planner, kernel)->rows = rows;
}

// ---- Matmuls ----

static GpuProduct product_of(const Gpu *gpu, const Op *op, int weight, int bias) {
    GpuMatrix matrix = matrix_of(gpu, weight);
    return (GpuProduct){matrix,
                        gpu->activations[op->input].forms[input_form(matrix.format)],
                        gpu_weight_address(gpu, bias),
                        values_address(gpu, op->output),
                        op->function,
                        op->accumulate};
}

// Queries, keys and values: different products of one input.
static bool op_joins(const Op *first, const Op *op) {
    for (const Op *earlier = first; earlier < op; earlier++) {
        if (earlier->output == op->output) return false;
    }
    return op->kind == OP_MATMUL && op->input == first->input && op->selected == first->selected;
}

static void plan_matmuls(Planner *planner) {
    const Gpu *gpu = planner->gpu;
    const Op *first = planner->op, *end = gpu->program->ops + gpu->program->op_count;
    GpuMatmulArguments matmul = {0};
    int count = 0;
    for (const Op *op = first; op < end && count < MATMUL_MOST_PRODUCTS && op_joins(first, op);
         op++)
        matmul.products[count++] = product_of(gpu, op, op->weight, op->bias);
    planner->stage.op_count = count;
    plan_launch(planner, KERNEL_MATMUL)->matmul = matmul;
    for (const Op *op = first; op < first + count; op++) {
        if (plan_forms(planner, op)) plan_rows(planner, op, KERNEL_ROUND, (GpuRowsArguments){0});
    }
}

static void plan_gated_matmul(Planner *planner) {
    const Gpu *gpu = planner->gpu;
    const Op *op = planner->op;
    GpuProduct up = product_of(gpu, op, op->second_weight, op->second_bias);
    up.output = gpu->factors, up.function = FUNCTION_NONE, up.accumulate = false;
    plan_launch(planner, KERNEL_MATMUL)->matmul =
        (GpuMatmulArguments){{product_of(gpu, op, op->weight, op->bias), up}};
    plan_rows(planner, op, KERNEL_GATE, (GpuRowsArguments){gpu->factors});
}

// ---- The other ops ----

static void plan_embed(Planner *planner) {
    const Gpu *gpu = planner->gpu;
    const Op *op = planner->op;
    plan_rows(planner, op, KERNEL_EMBED,
              (GpuRowsArguments){gpu->samples, .factor = op_scale(op),
                                 .table = matrix_of(gpu, op->weight),
                                 .positions = matrix_of(gpu, op->second_weight)});
}

static void plan_norm(Planner *planner) {
    const Gpu *gpu = planner->gpu;
    const Op *op = planner->op;
    plan_rows(planner, op, KERNEL_NORM,
              (GpuRowsArguments){
                  values_address(gpu, op->input), .norm = op->norm, .epsilon = op->epsilon,
                  .part_width = gpu->program->weights[op->weight].width,
                  .accumulate = op->accumulate, .scale = gpu_weight_address(gpu, op->weight),
                  .bias = gpu_weight_address(gpu, op->bias)});
}

static void plan_store(Planner *planner) {
    const Gpu *gpu = planner->gpu;
    const Op *op = planner->op;
    GpuCache cache = cache_of(gpu, op);
    plan_launch(planner, KERNEL_STORE)->store =
        (GpuStoreArguments){cache,
                            values_address(gpu, op->input),
                            values_address(gpu, op->keys),
                            values_address(gpu, op->values),
                            gpu_weight_address(gpu, op->weight),
                            op->weight ? gpu->program->weights[op->weight].width : 0,
                            op->pairing,
                            op_scale(op)};
}

static void plan_attention(Planner *planner) {
    const Gpu *gpu = planner->gpu;
    const Op *op = planner->op;
    GpuCache cache = cache_of(gpu, op);
    plan_launch(planner, KERNEL_ATTENTION)->attention =
        (GpuAttentionArguments){cache, values_address(gpu, op->input),
                                values_address(gpu, op->output), gpu->slots, op->scale};
    plan_rows(planner, op, KERNEL_MERGE, (GpuRowsArguments){gpu->slots, .cache = cache});
}

static void plan_select(Planner *planner) {
    plan_rows(planner, planner->op, KERNEL_SELECT,
              (GpuRowsArguments){values_address(planner->gpu, planner->op->input)});
}

static void plan_sample(Planner *planner) {
    const Gpu *gpu = planner->gpu;
    int input = planner->op->input, size = gpu_width(gpu, input);
    plan_launch(planner, KERNEL_SAMPLE)->sample =
        (GpuSampleArguments){values_address(gpu, input), gpu->steered, gpu->samples, size};
}

Stage gpu_plan_stage(const Gpu *gpu, int first_op, int row_count) {
    static void (*const functions[OP_KIND_COUNT])(Planner *) = {
        [OP_EMBED] = plan_embed,        [OP_NORM] = plan_norm,
        [OP_MATMUL] = plan_matmuls,     [OP_GATED_MATMUL] = plan_gated_matmul,
        [OP_STORE_KV] = plan_store,     [OP_ATTENTION] = plan_attention,
        [OP_SELECT_ROWS] = plan_select, [OP_SAMPLE] = plan_sample,
    };
    Planner planner = {gpu, &gpu->program->ops[first_op], row_count, {.op_count = 1}};
    functions[planner.op->kind](&planner);
    return planner.stage;
}
