// From ops to launches. Which kernel computes an op depends on the number of rows and on the card,
// and never changes a result.
#include "kernels/gpu/state.h"

enum {
    ALWAYS_WIDE_ROWS = 256,
    ATTENTION_WARPS_PER_PROCESSOR = 8, // as many as its registers hold
    ATTENTION_SHARED_BYTES = 32 << 10,
    LOGITS_PER_THREAD = 16,
};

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

static GpuAddress weight_address(const Gpu *gpu, int weight) {
    return weight ? gpu->weights + gpu->weight_offsets[weight] : 0;
}

static GpuAddress values_address(const Gpu *gpu, int activation) {
    return gpu->activations[activation].values;
}

static GpuMatrix matrix_of(const Gpu *gpu, int weight) {
    if (!weight) return (GpuMatrix){0};
    const Weight *shape = &gpu->program->weights[weight];
    return (GpuMatrix){weight_address(gpu, weight), shape->format, shape->row_count,
                       weight_slab_count(shape), tile_bytes(shape->format)};
}

static GpuCache cache_of(const Gpu *gpu, const Op *op) {
    const CacheLayer *layer = &gpu->program->cache_layers[op->layer];
    return (GpuCache){gpu->pages + gpu->layer_offsets[op->layer], gpu->footprint.page_bytes, *layer,
                      gpu->program->groups[layer->group]};
}

static GpuArguments *plan_launch(Planner *planner, GpuKernel kernel, int block_count,
                                 int warp_count, int shared_bytes) {
    GpuLaunch *launch = &planner->stage.launches[planner->stage.launch_count++];
    *launch = (GpuLaunch){kernel,
                          block_count,
                          warp_count * LANES,
                          shared_bytes,
                          {planner->gpu->record.address, planner->op->selected}};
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
    int piece_count = DIVIDE_UP(rows.width, PIECE_WIDTH);
    plan_launch(planner, kernel, planner->row_count * DIVIDE_UP(piece_count, PIECE_WARPS),
                MIN(piece_count, PIECE_WARPS), LANES * sizeof(float))
        ->rows = rows;
}

// ---- Matmuls ----

static GpuProduct product_of(const Gpu *gpu, const Op *op, int weight, int bias) {
    GpuMatrix matrix = matrix_of(gpu, weight);
    return (GpuProduct){matrix,
                        gpu->activations[op->input].forms[input_form(matrix.format)],
                        weight_address(gpu, bias),
                        values_address(gpu, op->output),
                        op->function,
                        op->accumulate};
}

static int matmul_block_count(const GpuMatmulArguments *matmul, int tile_count, int row_count) {
    int count = 0;
    for (int i = 0; i < MATMUL_MOST_PRODUCTS; i++) {
        count += DIVIDE_UP(matmul->products[i].matrix.row_count,
                           matmul_panel_count(tile_count) * TILE_ROWS);
    }
    return count * DIVIDE_UP(row_count, tile_count * TILE_TOKENS);
}

// The widest blocks move the fewest bytes, but a card needs enough of them to be busy.
static void plan_products(Planner *planner, GpuMatmulArguments matmul) {
    int row_count = planner->row_count;
    int level = row_count <= 8 ? 0 : row_count <= 16 ? 1 : 2;
    if (row_count >= ALWAYS_WIDE_ROWS ||
        (row_count > 32 &&
         matmul_block_count(&matmul, 8, row_count) >= planner->gpu->card->facts.processor_count))
        level = 3;
    int tile_count = 1 << level;
    matmul.token_block_count = DIVIDE_UP(row_count, tile_count * TILE_TOKENS);
    plan_launch(planner, KERNEL_matmul_8 + level,
                matmul_block_count(&matmul, tile_count, row_count), MATMUL_WARPS,
                matmul_shared_bytes(tile_count))
        ->matmul = matmul;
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
    plan_products(planner, matmul);
    for (const Op *op = first; op < first + count; op++) {
        if (plan_forms(planner, op)) plan_rows(planner, op, KERNEL_round, (GpuRowsArguments){0});
    }
}

static void plan_gated_matmul(Planner *planner) {
    const Gpu *gpu = planner->gpu;
    const Op *op = planner->op;
    GpuProduct up = product_of(gpu, op, op->second_weight, op->second_bias);
    up.output = gpu->factors, up.function = FUNCTION_NONE, up.accumulate = false;
    plan_products(planner, (GpuMatmulArguments){{product_of(gpu, op, op->weight, op->bias), up}});
    plan_rows(planner, op, KERNEL_gate, (GpuRowsArguments){gpu->factors});
}

// ---- The other ops ----

static void plan_embed(Planner *planner) {
    const Gpu *gpu = planner->gpu;
    const Op *op = planner->op;
    plan_rows(planner, op, KERNEL_embed,
              (GpuRowsArguments){gpu->samples, .table = matrix_of(gpu, op->weight),
                                 .positions = matrix_of(gpu, op->second_weight)});
}

static void plan_norm(Planner *planner) {
    const Gpu *gpu = planner->gpu;
    const Op *op = planner->op;
    plan_rows(planner, op, KERNEL_norm,
              (GpuRowsArguments){values_address(gpu, op->input), .norm = op->norm,
                                 .epsilon = op->epsilon, .scale = weight_address(gpu, op->weight),
                                 .bias = weight_address(gpu, op->bias)});
}

static void plan_store(Planner *planner) {
    const Gpu *gpu = planner->gpu;
    const Op *op = planner->op;
    GpuCache cache = cache_of(gpu, op);
    int warp_count = planner->row_count * (cache.layer.head_count + cache.layer.kv_head_count);
    plan_launch(planner, KERNEL_store, DIVIDE_UP(warp_count, STORE_WARPS), STORE_WARPS, 0)->store =
        (GpuStoreArguments){cache,
                            values_address(gpu, op->input),
                            values_address(gpu, op->keys),
                            values_address(gpu, op->values),
                            weight_address(gpu, op->weight),
                            op->weight ? gpu->program->weights[op->weight].width : 0,
                            op->pairing};
}

static void plan_attention(Planner *planner) {
    const Gpu *gpu = planner->gpu;
    const Op *op = planner->op;
    GpuCache cache = cache_of(gpu, op);
    int queries_bytes = head_chunk_count(cache.layer.head_size) * CHUNK_BYTES;
    int warp_count = MIN(ATTENTION_SHARED_BYTES / queries_bytes, ATTENTION_MOST_WARPS);
    int block_count =
        gpu->card->facts.processor_count * (ATTENTION_WARPS_PER_PROCESSOR / warp_count);
    plan_launch(planner, KERNEL_attention, block_count, warp_count, warp_count * queries_bytes)
        ->attention =
        (GpuAttentionArguments){cache, values_address(gpu, op->input),
                                values_address(gpu, op->output), gpu->slots, op->scale};
    plan_rows(planner, op, KERNEL_merge, (GpuRowsArguments){gpu->slots, .cache = cache});
}

static void plan_select(Planner *planner) {
    plan_rows(planner, planner->op, KERNEL_select,
              (GpuRowsArguments){values_address(planner->gpu, planner->op->input)});
}

static void plan_sample(Planner *planner) {
    const Gpu *gpu = planner->gpu;
    int input = planner->op->input, size = gpu_width(gpu, input);
    // A draw narrows by the number of warps, so it needs two.
    int warp_count = MAX(2, MIN(size / LOGITS_PER_THREAD, SAMPLE_MOST_THREADS) / LANES);
    plan_launch(planner, KERNEL_sample, planner->row_count, warp_count, sizeof(GpuSampleShared))
        ->sample =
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
