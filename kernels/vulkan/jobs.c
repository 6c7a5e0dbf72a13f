// From launches to shaders, their constants and their workgroups. What depends on the number of
// rows never changes a result.
#include <stddef.h>

#include "kernels/vulkan/jobs.h"

// The shaders repeat these.
_Static_assert(sizeof(InputTile) == 146 * 16UL && offsetof(InputTile, scales) == 576 * 4UL &&
                   sizeof(Sample) == 43 * 4UL && sizeof(Adjustment) == 16 &&
                   SHORT_SPANS_END == 1024 && LONG_SPAN == 256 && FIRST_SECTION_SHIFT == 10 &&
                   SLOT_HEADER_FLOATS == 4 && FIT_CANDIDATES == 16 && FIT_GUIDE_WEIGHT == 32,
               "the shaders have the same numbers");
_Static_assert(sizeof(GpuGroup) == 16 && MAX_EXPERTS == 512 && MAX_CHOSEN_EXPERTS == 32 &&
                   TAP_COUNT == 4 && STRIP_LANES == 16 && ADAPT_WARPS * LANES == GROUP_THREADS,
               "and those of experts, recurrences and adapters");
_Static_assert(INPUT_BY_256 == 1 && INPUT_HALVES == 2 && PROBE_READ == 0 && PROBE_INT8 == 1 &&
                   PROBE_THREADS == 256 && PROBE_CHAINS == 8,
               "and those of input forms and probes");
_Static_assert(TILED_PANELS == TILED_TILES && 2 * TILED_TILES == MOST_SUBGROUPS,
               "in float_matrices.comp a subgroup stages one panel and one tile of tokens");
_Static_assert(sizeof(RowsPush) <= PUSH_BYTES, "the largest push constants fit");

enum {
    MOST_UNTILED_ROWS = 32,
    MOST_UNTILED_SEATS = 16,    // of a busy expert
    LEAST_WIDE_ROWS = 192,      // for the larger of float_matrices.comp's two tiles
    LEAST_WORK_PER_WEIGHT = 16, // reading a weight takes about as long as so many multiply-adds
    LOGITS_PER_THREAD = 64,
    MOST_SAMPLE_THREADS = 1024,
};

static int rows_group_count(const GpuLaunch *launch) {
    return launch->row_count *
           DIVIDE_UP(launch->arguments.rows.width, GROUP_THREADS * THREAD_VALUES);
}

static Job rows_job(const GpuLaunch *launch) {
    const GpuRowsArguments *rows = &launch->arguments.rows;
    bool embeds = launch->kernel == KERNEL_EMBED;
    RowsPush push = {dispatch_of(launch),
                     rows->input,
                     rows->output,
                     .first_weight = embeds ? rows->table.tiles : rows->scale,
                     .second_weight = embeds ? rows->positions.tiles : rows->bias,
                     .width = rows->width,
                     .is_layer_norm = rows->norm == NORM_LAYER,
                     .part_width = launch->kernel == KERNEL_NORM      ? rows->part_width
                                   : launch->kernel == KERNEL_PICTURE ? rows->offset
                                                                      : rows->input_width,
                     .accumulate = rows->accumulate,
                     .epsilon = rows->epsilon,
                     .factor = embeds ? rows->factor : rows->limit,
                     .cache = shape_of(&rows->cache)};
    memcpy(push.forms, rows->forms, sizeof push.forms);
    return JOB(
        push,
        {SHADER_rows,
         {launch->kernel, format_traits(rows->table.format), format_traits(rows->positions.format),
          rows->function, rows->pooling, rows->has_wide_scale}},
        .group_count = rows_group_count(launch));
}

static Job choices_job(const GpuLaunch *launch) {
    const GpuRowsArguments *rows = &launch->arguments.rows;
    ChoicesPush push = {dispatch_of(launch),
                        rows->input,
                        rows->output,
                        .gates = rows->gates,
                        .routes = rows->grouping.routes,
                        .seats = rows->grouping.seats,
                        .kernel = launch->kernel,
                        .width = rows->width,
                        .chosen_count = rows->grouping.chosen_count,
                        .repeat_count = rows->repeat_count,
                        .accumulate = rows->accumulate,
                        .limit = rows->limit};
    memcpy(push.forms, rows->forms, sizeof push.forms);
    return JOB(push, {SHADER_choices, {!rows->grouping.routes}},
               .group_count = rows_group_count(launch));
}

// How a matmul divides its tokens, or its seats, among workgroups.
typedef struct {
    bool is_tiled;
    int size, count;
} TokenBlocks;

static TokenBlocks token_blocks(const GpuGrouping *grouping, int row_count) {
    bool is_tiled = grouping->expert_count
                        ? grouping_busy_seat_count(grouping, row_count) > MOST_UNTILED_SEATS
                        : row_count > MOST_UNTILED_ROWS;
    int size = TILE_TOKENS * (is_tiled ? TILED_TILES : 1);
    return (TokenBlocks){is_tiled, size,
                         grouping->expert_count ? grouping_most_blocks(grouping, row_count, size)
                                                : DIVIDE_UP(row_count, size)};
}

// Experts have few slabs, so a workgroup takes more panels while threads would lack a tile.
static int untiled_panel_count(const GpuGrouping *grouping, int slab_count) {
    int count = 1;
    while (grouping->expert_count && count < UNTILED_MOST_PANELS &&
           2 * count * slab_count <= GROUP_THREADS / 8)
        count *= 2;
    return count;
}

// Adds the constants of cooperative.glsl.
PipelineKey with_matrices(PipelineKey key, const Abilities *can, MatrixShape shape,
                          int thread_count) {
    key.subgroup_size = can->matrix_subgroup_size;
    const int32_t constants[] = {shape.m,           shape.n,        shape.k,
                                 key.subgroup_size, can->is_rolled, thread_count};
    memcpy(key.constants + MATRIX_CONSTANTS, constants, sizeof constants);
    return key;
}

static Job product_job(const GpuContext *context, const GpuLaunch *launch,
                       const GpuProduct *product) {
    const Abilities *can = &context->vulkan->can;
    const GpuMatrix *matrix = &product->matrix;
    const GpuGrouping *grouping = &launch->arguments.matmul.grouping;
    int row_count = launch->row_count, traits = format_traits(matrix->format);
    TokenBlocks blocks = token_blocks(grouping, row_count);
    bool is_tiled = blocks.is_tiled, is_float = format_is_float(matrix->format);
    int panel_count = is_tiled ? TILED_PANELS : untiled_panel_count(grouping, matrix->slab_count);
    PipelineKey key = {SHADER_matmul,
                       {traits,
                        row_count == 1   ? 1
                        : row_count <= 4 ? 4
                                         : 8,
                        is_tiled}};
    if (!is_float && is_tiled && context->features & FEATURE_MATRICES)
        key = with_matrices((PipelineKey){SHADER_byte_matrices, {traits}}, can, can->byte_shape,
                            TILED_PANELS * can->matrix_subgroup_size);
    // F32 is for weights that need their bits, such as a router's.
    if (is_float && format_bits(matrix->format) == 16 &&
        context->features & FEATURE_FLOAT_MATRICES) {
        bool is_wide = !grouping->expert_count && row_count >= LEAST_WIDE_ROWS;
        if (is_wide) blocks.size *= 2, blocks.count = DIVIDE_UP(row_count, blocks.size);
        panel_count = is_tiled ? blocks.size / TILE_TOKENS : 1;
        key = with_matrices((PipelineKey){SHADER_float_matrices, {traits, is_tiled}}, can,
                            can->half_shape,
                            (is_tiled ? panel_count : MOST_SUBGROUPS) * can->matrix_subgroup_size);
    }
    MatmulPush push = {dispatch_of(launch),
                       matrix->tiles,
                       product->input,
                       product->factors,
                       product->bias,
                       product->output,
                       grouping->groups,
                       matrix->row_count,
                       matrix->slab_count,
                       product->input_stride,
                       blocks.count,
                       DIVIDE_UP(matrix->row_count, TILE_ROWS * panel_count),
                       panel_count,
                       product->function,
                       product->accumulate,
                       product->limit,
                       grouping->groups ? 0 : grouping->expert_count};
    double weight_count =
        (double)matrix->row_count * matrix->slab_count * tile_width(matrix->format);
    int token_count = grouping->expert_count
                          ? blocks.count * MAX(blocks.size, LEAST_WORK_PER_WEIGHT)
                          : MAX(row_count, LEAST_WORK_PER_WEIGHT);
    return JOB(push, key, .group_count = push.panel_block_count * blocks.count,
               .work = weight_count * token_count * (is_float ? FLOAT_WORK : 1));
}

static Job route_job(const GpuLaunch *launch) {
    const GpuRouteArguments *route = &launch->arguments.route;
    const GpuGrouping *grouping = &route->grouping;
    TokenBlocks blocks = token_blocks(grouping, launch->row_count);
    RoutePush push = {
        dispatch_of(launch),       route->logits,       route->factors,    route->bias,
        grouping->routes,          grouping->seats,     grouping->groups,  grouping->expert_count,
        grouping->chosen_count,    route->among_chosen, route->is_sigmoid, route->group_count,
        route->chosen_group_count, route->seats_row,    blocks.size,       blocks.count};
    if (launch->kernel == KERNEL_GROUP) return JOB(push, {SHADER_group}, .group_count = 1);
    return JOB(push, {SHADER_route}, .group_count = launch->row_count);
}

static Job adapt_job(const GpuLaunch *launch) {
    const GpuAdaptArguments *adapt = &launch->arguments.adapt;
    AdaptPush push = {dispatch_of(launch), adapt->matrix.tiles, adapt->input,
                      adapt->output,       adapt->input_width,  adapt->width,
                      adapt->accumulate,   adapt->turn_count};
    return JOB(push, {SHADER_adapt}, .group_count = launch->row_count * adapt_block_count(adapt),
               .work = (double)launch->row_count * adapt->input_width * adapt->width *
                       LEAST_WORK_PER_WEIGHT);
}

static Job sample_job(const Abilities *can, const GpuLaunch *launch) {
    const GpuSampleArguments *sample = &launch->arguments.sample;
    SamplePush push = {dispatch_of(launch), sample->logits, sample->steered, sample->samples,
                       sample->vocabulary_size};
    int thread_count = GROUP_THREADS;
    while (2 * thread_count <= MIN((int)most_threads(can), MOST_SAMPLE_THREADS) &&
           thread_count * LOGITS_PER_THREAD < sample->vocabulary_size)
        thread_count *= 2;
    return JOB(push, {SHADER_sample, {thread_count}}, .group_count = launch->row_count);
}

static Job probe_job(const GpuLaunch *launch) {
    const GpuProbeArguments *probe = &launch->arguments.probe;
    ProbePush push = {dispatch_of(launch), probe->memory, probe->round_count};
    return JOB(push, {SHADER_probe, {probe->probe}}, .group_count = launch->row_count);
}

// The row kernels on either side of the experts' matmuls have a shader of their own.
static bool is_about_choices(GpuKernel kernel) {
    return kernel == KERNEL_SEAT || kernel == KERNEL_EXPERT_GATE || kernel == KERNEL_COMBINE;
}

int jobs_of_launch(const GpuContext *context, const GpuLaunch *launch, GpuLoad load,
                   Job jobs[MATMUL_MOST_PRODUCTS]) {
    const GpuProduct *products = launch->arguments.matmul.products;
    int count = 0;
    switch (launch->kernel) {
        RECURRENCE_KERNELS(KERNEL_CASE)
        *jobs = recurrence_job(launch);
        break;
        ROW_KERNELS(KERNEL_CASE)
        *jobs = is_about_choices(launch->kernel) ? choices_job(launch) : rows_job(launch);
        break;
    case KERNEL_MATMUL:
        for (; count < MATMUL_MOST_PRODUCTS && products[count].matrix.tiles; count++)
            jobs[count] = product_job(context, launch, &products[count]);
        return count;
    case KERNEL_ROUTE:
    case KERNEL_GROUP: *jobs = route_job(launch); break;
    case KERNEL_ADAPT: *jobs = adapt_job(launch); break;
    case KERNEL_STORE: *jobs = store_job(launch); break;
    case KERNEL_ATTENTION: *jobs = attention_job(context, launch, load); break;
    case KERNEL_SCORES: *jobs = scores_job(launch); break;
    case KERNEL_SAMPLE: *jobs = sample_job(&context->vulkan->can, launch); break;
    case KERNEL_PROBE: *jobs = probe_job(launch); break;
    }
    return 1;
}
