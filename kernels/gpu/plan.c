// From ops to launches.
#include "kernels/gpu/plan.h"

// Hopper multiplies FP8 only in warpgroups, which take no experts. Its warps do better with halves.
static InputForm op_input_form(const Op *op, Format format, GpuFeatures features) {
    if (features & FEATURE_WARPGROUPS && op_has_seats(op)) features &= ~FEATURE_FP8;
    return input_form(format, features);
}

unsigned gpu_input_forms(GpuFeatures features, const Program *program, const Op *op) {
    unsigned forms =
        1u << op_input_form(op, program->weights[op->matmul.matrix.weight].format, features);
    if (op_is(op, OP_IS_GATED))
        forms |= 1u << op_input_form(op, program->weights[op->matmul.up.weight].format, features);
    return forms;
}

unsigned gpu_forms_read(GpuFeatures features, const Program *program, int activation, int writer) {
    unsigned forms = 0;
    for (const Op *op = program->ops + writer + 1; op < program->ops + program->op_count; op++) {
        bool rounds_parts = op->kind == OP_EXPERT_DOWN || op->kind == OP_HEAD_MATMUL;
        if (op_is(op, OP_IS_MATMUL) && !rounds_parts && op->input == activation)
            forms |= gpu_input_forms(features, program, op);
        if (writer >= 0 && op_writes(op, activation)) break;
    }
    return forms;
}

static GpuMatrix matrix_of(const Gpu *gpu, int weight) {
    if (!weight) return (GpuMatrix){0};
    const Weight *shape = &gpu->program->weights[weight];
    return (GpuMatrix){gpu_weight_address(gpu, weight) + weight_book_bytes(shape), shape->format,
                       shape->row_count, weight_slab_count(shape), tile_bytes(shape->format)};
}

GpuArguments *plan_launch(Planner *planner, GpuKernel kernel) {
    GpuLaunch *launch = &planner->bundle.launches[planner->bundle.launch_count++];
    GpuAddress step = planner->gpu->record.address;
    if (op_reads_memory(planner->gpu->program, planner->op)) step += sizeof(GpuStep);
    *launch = (GpuLaunch){kernel, planner->row_count, {step, planner->op->selected}};
    return &launch->arguments;
}

static unsigned plan_forms(const Planner *planner, const Op *op) {
    const Program *program = planner->gpu->program;
    return gpu_forms_read(planner->gpu->features, program, op->output, (int)(op - program->ops));
}

void plan_rows(Planner *planner, const Op *op, GpuKernel kernel, GpuRowsArguments rows) {
    const GpuActivation *output = &planner->gpu->activations[op->output];
    unsigned forms = plan_forms(planner, op);
    rows.output = output->values;
    rows.width = gpu_width(planner->gpu, op->output);
    for (InputForm form = 0; form < INPUT_FORM_COUNT; form++)
        rows.forms[form] = forms >> form & 1 ? output->forms[form] : 0;
    plan_launch(planner, kernel)->rows = rows;
    planner->has_rounded = true;
}

// After kernels that write only floats.
static void plan_rounding(Planner *planner) {
    for (const Op *op = planner->op; op < planner->op + planner->bundle.op_count; op++) {
        if (op_is(op, OP_WRITES) && plan_forms(planner, op))
            plan_rows(planner, op, KERNEL_ROUND, (GpuRowsArguments){0});
    }
}

// ---- Matmuls ----

static GpuProduct product_of(const Gpu *gpu, const Op *op, Affine affine) {
    GpuMatrix matrix = matrix_of(gpu, affine.weight);
    InputForm form = op_input_form(op, matrix.format, gpu->features);
    return (GpuProduct){matrix,
                        gpu->activations[op->input].forms[form],
                        gpu_weight_address(gpu, affine.factors),
                        gpu_weight_address(gpu, affine.bias),
                        values_address(gpu, op->output),
                        op->matmul.function,
                        op->accumulate,
                        op->matmul.limit ?: 1,
                        matrix.slab_count,
                        form};
}

// What the gate multiplies.
static GpuProduct factors_of(const Gpu *gpu, const Op *op) {
    GpuProduct up = product_of(gpu, op, op->matmul.up);
    up.output = gpu->factors, up.function = FUNCTION_NONE, up.accumulate = false;
    return up;
}

static float gate_limit(const Op *op) {
    return op->matmul.function == FUNCTION_CLAMPED_GATE ? op->matmul.limit ?: 1 : 0;
}

// Queries, keys and values: different products of one input.
static bool op_joins(const Gpu *gpu, const Op *first, const Op *op) {
    for (const Op *earlier = first; earlier < op; earlier++) {
        if (op_depends_on(op, earlier)) return false;
    }
    if (op->kind != OP_MATMUL || op->input != first->input || op->selected != first->selected)
        return false;
    // Warpgroups have one kernel for levels and another for rounded floats.
    InputForm form = product_of(gpu, op, op->matmul.matrix).form;
    InputForm first_form = product_of(gpu, first, first->matmul.matrix).form;
    return form == first_form || (!form_is_rounded(form) && !form_is_rounded(first_form));
}

static void plan_matmuls(Planner *planner) {
    const Gpu *gpu = planner->gpu;
    const Op *first = planner->op, *end = gpu->program->ops + gpu->program->op_count;
    GpuMatmulArguments matmul = {0};
    int count = 0;
    for (const Op *op = first; op < end && count < MATMUL_MOST_PRODUCTS && op_joins(gpu, first, op);
         op++)
        matmul.products[count++] = product_of(gpu, op, op->matmul.matrix);
    planner->bundle.op_count = count;
    plan_launch(planner, KERNEL_MATMUL)->matmul = matmul;
}

static void plan_gated_matmul(Planner *planner) {
    const Gpu *gpu = planner->gpu;
    const Op *op = planner->op;
    plan_launch(planner, KERNEL_MATMUL)->matmul =
        (GpuMatmulArguments){{product_of(gpu, op, op->matmul.matrix), factors_of(gpu, op)}};
    plan_rows(planner, op, KERNEL_GATE, (GpuRowsArguments){gpu->factors, .limit = gate_limit(op)});
}

// ---- Experts ----
//
// A single row takes two launches less: its route seats it, and all experts read it where it is.

static GpuGrouping grouping_of(const Gpu *gpu, int routes, int expert_count) {
    return (GpuGrouping){values_address(gpu, routes), gpu->seats, gpu->groups, expert_count,
                         gpu_width(gpu, routes) / 2};
}

static GpuGrouping plan_grouping(const Planner *planner) {
    const Gpu *gpu = planner->gpu;
    int count = op_experts(gpu->program, planner->op).count;
    if (planner->op->kind == OP_HEAD_MATMUL)
        return (GpuGrouping){.expert_count = count, .chosen_count = count};
    return grouping_of(gpu, planner->op->matmul.routes, count);
}

static void plan_route(Planner *planner) {
    const Gpu *gpu = planner->gpu;
    const Op *op = planner->op;
    GpuRouteArguments route = {grouping_of(gpu, op->output, gpu_width(gpu, op->input)),
                               values_address(gpu, op->input),
                               gpu_weight_address(gpu, op->route.scales),
                               gpu_weight_address(gpu, op->route.bias),
                               op->route.among_chosen,
                               op->route.is_sigmoid,
                               op->route.group_count,
                               op->route.chosen_group_count,
                               planner->row_count == 1};
    plan_launch(planner, KERNEL_ROUTE)->route = route;
    if (!route.seats_row) plan_launch(planner, KERNEL_GROUP)->route = route;
}

// A kernel with a row for each choice, which it leaves at its seat in `forms`.
static void plan_choices(Planner *planner, GpuKernel kernel, unsigned forms,
                         GpuRowsArguments rows) {
    rows.grouping = plan_grouping(planner);
    for (InputForm form = 0; form < INPUT_FORM_COUNT; form++)
        rows.forms[form] = forms >> form & 1 ? planner->gpu->seated.forms[form] : 0;
    plan_launch(planner, kernel)->rows = rows;
    planner->bundle.launches[planner->bundle.launch_count - 1].row_count *=
        rows.grouping.chosen_count;
}

static void plan_seating(Planner *planner, int repeat_count) {
    const Gpu *gpu = planner->gpu;
    const Op *op = planner->op;
    plan_choices(planner, KERNEL_SEAT, gpu_input_forms(gpu->features, gpu->program, op),
                 (GpuRowsArguments){values_address(gpu, op->input),
                                    .width = gpu->program->weights[op->matmul.matrix.weight].width,
                                    .repeat_count = repeat_count});
}

static void plan_expert_matmul(Planner *planner, bool is_seated) {
    const Gpu *gpu = planner->gpu;
    const Op *op = planner->op;
    GpuMatmulArguments matmul = {{product_of(gpu, op, op->matmul.matrix)}, plan_grouping(planner)};
    matmul.products[0].output = gpu->seated.values, matmul.products[0].accumulate = false;
    if (op_is(op, OP_IS_GATED)) matmul.products[1] = factors_of(gpu, op);
    for (GpuProduct *product = matmul.products; product->matrix.tiles; product++) {
        product->matrix.row_count /= matmul.grouping.expert_count;
        if (is_seated) {
            product->input = gpu->seated.forms[product->form];
        } else {
            product->input_stride = 0;
        }
    }
    plan_launch(planner, KERNEL_MATMUL)->matmul = matmul;
}

// Whether the op before `op` leaves its input at the seats.
static bool op_finds_seated(const Program *program, const Op *op) {
    return op < program->ops + program->op_count && op->kind == OP_EXPERT_DOWN &&
           (op[-1].kind == OP_EXPERT_UP || op[-1].kind == OP_EXPERT_PLAIN_UP) &&
           op[-1].output == op->input;
}

// Also for heads, each of which takes its own part of a row.
static void plan_expert_up(Planner *planner) {
    const Gpu *gpu = planner->gpu;
    const Op *op = planner->op;
    Experts experts = op_experts(gpu->program, op);
    bool has_heads = op->kind == OP_HEAD_MATMUL, is_seated = has_heads || planner->row_count > 1;
    if (is_seated) plan_seating(planner, has_heads ? 1 : experts.chosen_count);
    plan_expert_matmul(planner, is_seated);
    plan_choices(planner, KERNEL_EXPERT_GATE,
                 op_finds_seated(gpu->program, op + 1)
                     ? gpu_input_forms(gpu->features, gpu->program, op + 1)
                     : 0,
                 (GpuRowsArguments){op_is(op, OP_IS_GATED) ? gpu->factors : 0,
                                    values_address(gpu, op->output), .width = experts.row_count,
                                    .limit = gate_limit(op), .gates = gpu->seated.values});
}

static void plan_expert_down(Planner *planner) {
    const Gpu *gpu = planner->gpu;
    const Op *op = planner->op;
    if (!op_finds_seated(gpu->program, op)) plan_seating(planner, 1);
    plan_expert_matmul(planner, true);
    plan_rows(planner, op, KERNEL_COMBINE,
              (GpuRowsArguments){gpu->seated.values, .accumulate = op->accumulate,
                                 .grouping = plan_grouping(planner)});
}

// ---- The other ops ----

// The product that adds to its output has many short panels, and the other a few long ones.
static void plan_adapt(Planner *planner) {
    const Gpu *gpu = planner->gpu;
    const Op *op = planner->op;
    GpuMatrix matrix = matrix_of(gpu, op->matmul.matrix.weight);
    matrix.row_count = op_experts(gpu->program, op).row_count;
    plan_launch(planner, KERNEL_ADAPT)->adapt =
        (GpuAdaptArguments){matrix,
                            values_address(gpu, op->input),
                            values_address(gpu, op->output),
                            gpu_width(gpu, op->input),
                            gpu_width(gpu, op->output),
                            op->accumulate,
                            op->accumulate ? 1 : ADAPT_WARPS};
}

static void plan_embed(Planner *planner) {
    const Gpu *gpu = planner->gpu;
    const Op *op = planner->op;
    plan_rows(planner, op, KERNEL_EMBED,
              (GpuRowsArguments){gpu->samples, .factor = op->embed.scale ?: 1,
                                 .accumulate = op_updates(op),
                                 .table = matrix_of(gpu, op->embed.table),
                                 .positions = matrix_of(gpu, op->embed.positions)});
}

static void plan_norm(Planner *planner) {
    const Gpu *gpu = planner->gpu;
    const Op *op = planner->op;
    plan_rows(
        planner, op, KERNEL_NORM,
        (GpuRowsArguments){
            values_address(gpu, op->input), .norm = op->norm.kind, .epsilon = op->norm.epsilon,
            .part_width = op->norm.part_width ?: gpu->program->weights[op->norm.scale.weight].width,
            .has_wide_scale = op->norm.part_width != 0, .accumulate = op->accumulate,
            .scale = gpu_weight_address(gpu, op->norm.scale.weight),
            .bias = gpu_weight_address(gpu, op->norm.scale.bias)});
}

static void plan_multiply(Planner *planner) {
    const Gpu *gpu = planner->gpu;
    const Op *op = planner->op;
    GpuRowsArguments rows = {gpu_weight_address(gpu, op->multiply.weight),
                             .function = op->multiply.function};
    if (!op->multiply.weight) {
        rows.input = values_address(gpu, op->input) + op->multiply.offset * sizeof(float);
        rows.input_width = gpu_width(gpu, op->input);
    }
    plan_rows(planner, op, KERNEL_MULTIPLY, rows);
}

static void plan_permute(Planner *planner) {
    const Gpu *gpu = planner->gpu;
    const Op *op = planner->op;
    plan_rows(planner, op, KERNEL_PERMUTE,
              (GpuRowsArguments){values_address(gpu, op->input),
                                 .scale = gpu_weight_address(gpu, op->permute.order),
                                 .input_width = gpu_width(gpu, op->input)});
}

static void plan_picture(Planner *planner) {
    const Op *op = planner->op;
    plan_rows(planner, op, KERNEL_PICTURE,
              (GpuRowsArguments){.accumulate = op->accumulate, .offset = op->picture.offset});
}

// A kernel of rows has two vectors, so an op with all four takes two launches.
static void plan_rescale(Planner *planner) {
    const Gpu *gpu = planner->gpu;
    const Op *op = planner->op;
    GpuRowsArguments rows = {values_address(gpu, op->input),
                             .scale = gpu_weight_address(gpu, op->rescale.scale),
                             .bias = gpu_weight_address(gpu, op->rescale.bias)};
    if (rows.scale || rows.bias) {
        plan_rows(planner, op, KERNEL_RESCALE, rows);
        if (!op->rescale.low && !op->rescale.high) return;
        rows.input = values_address(gpu, op->output);
    }
    rows.scale = gpu_weight_address(gpu, op->rescale.low);
    rows.bias = gpu_weight_address(gpu, op->rescale.high);
    plan_rows(planner, op, KERNEL_CLAMP, rows);
}

static void plan_join(Planner *planner) {
    const Gpu *gpu = planner->gpu;
    const Op *op = planner->op;
    plan_rows(planner, op, KERNEL_JOIN,
              (GpuRowsArguments){values_address(gpu, op->input),
                                 .scale = values_address(gpu, op->join.second),
                                 .input_width = gpu_width(gpu, op->input)});
}

static void plan_recall(Planner *planner) {
    plan_rows(planner, planner->op, KERNEL_RECALL,
              (GpuRowsArguments){values_address(planner->gpu, planner->op->input)});
}

static void plan_select(Planner *planner) {
    plan_rows(planner, planner->op, KERNEL_SELECT,
              (GpuRowsArguments){values_address(planner->gpu, planner->op->input),
                                 .pooling = planner->op->select_rows.pooling});
}

static void plan_sample(Planner *planner) {
    const Gpu *gpu = planner->gpu;
    int input = planner->op->input, size = gpu_width(gpu, input);
    GpuSampleArguments sample = {values_address(gpu, input), gpu->steered, gpu->samples,
                                 gpu->summaries, size};
    bool spreads = gpu->features & FEATURE_SPREAD_SAMPLING && sample_can_spread(size) &&
                   planner->row_count <= SAMPLE_MOST_SPREAD_ROWS;
    for (sample.phase = spreads ? SAMPLE_RANK : SAMPLE_WHOLE;
         sample.phase <= (spreads ? SAMPLE_FINISH : SAMPLE_WHOLE); sample.phase++)
        plan_launch(planner, KERNEL_SAMPLE)->sample = sample;
}

// Hand-overs have no row here: step.c queues their copies, which are not recorded.
static void (*const PLANS[OP_KIND_COUNT])(Planner *) = {
    [OP_EMBED] = plan_embed,
    [OP_ADD_PART] = plan_embed,
    [OP_NORM] = plan_norm,
    [OP_MATMUL] = plan_matmuls,
    [OP_GATED_MATMUL] = plan_gated_matmul,
    [OP_STORE_KV] = plan_store,
    [OP_ATTENTION] = plan_attention,
    [OP_SELECT_ROWS] = plan_select,
    [OP_SAMPLE] = plan_sample,
    [OP_MULTIPLY] = plan_multiply,
    [OP_ROUTE] = plan_route,
    [OP_EXPERT_UP] = plan_expert_up,
    [OP_EXPERT_PLAIN_UP] = plan_expert_up,
    [OP_HEAD_MATMUL] = plan_expert_up,
    [OP_PERMUTE] = plan_permute,
    [OP_PICTURE] = plan_picture,
    [OP_RESCALE] = plan_rescale,
    [OP_EXPERT_DOWN] = plan_expert_down,
    [OP_CONVOLVE] = plan_convolve,
    [OP_DELTA] = plan_delta,
    [OP_SCAN] = plan_scan,
    [OP_ADAPT] = plan_adapt,
    [OP_JOIN] = plan_join,
    [OP_RECALL] = plan_recall,
    [OP_SCORES] = plan_scores,
};

Bundle gpu_plan_bundle(const Gpu *gpu, int first_op, int row_count) {
    Planner planner = {gpu, &gpu->program->ops[first_op], row_count, {.op_count = 1}};
    if (!op_is(planner.op, OP_HANDS_OVER)) PLANS[planner.op->kind](&planner);
    if (!planner.has_rounded) plan_rounding(&planner);
    return planner.bundle;
}
