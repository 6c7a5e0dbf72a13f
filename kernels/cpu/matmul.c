// Cuts a matmul into tasks of a few panels by many batch rows.
#include "kernels/cpu/state.h"

// Picked rows that lie apart are brought together, as many slabs at a time as there is room for.
static void multiply_slabs(const CpuWorker *worker, const CpuActivation *input, const Weight *shape,
                           const MatmulTask *task, Product product) {
    const Cpu *cpu = worker->cpu;
    Form form = format_form(shape->format);
    void (*kernel)(const Product *) =
        form == FORM_BFLOATS ? cpu->kernels.bfloats.multiply : cpu->kernels.multiply_codes;
    const uint8_t *slabs = input->slabs[form];
    size_t slab_bytes = cpu_slab_bytes(cpu, form);
    size_t stride = product.slab_stride = task->batch_row_count;
    size_t part_stride = task->takes_parts * DIVIDE_UP(shape->width, SLAB_WIDTH) * stride;
    const Pick *picks = task->picks;
    if (!picks || task->row_count == 1) {
        Pick first = picks ? *picks : (Pick){task->first_row, task->head};
        product.slabs = (const Slab *)(slabs + (first.rank * part_stride + first.row) * slab_bytes);
        kernel(&product);
        return;
    }
    Slab *gathered = ((MatmulScratch *)worker->scratch)->slabs;
    product.slabs = gathered;
    product.slab_stride = task->row_count;
    for (; product.start < shape->width; product.start = product.end) {
        product.end =
            MIN(product.start + MATMUL_TASK_ROWS / task->row_count * SLAB_WIDTH, shape->width);
        uint8_t *next = (uint8_t *)gathered;
        for (int at = product.start; at < product.end; at += SLAB_WIDTH) {
            for (int i = 0; i < task->row_count; i++, next += slab_bytes)
                memcpy(next, slabs + (picks[i].rank * part_stride + picks[i].row) * slab_bytes,
                       slab_bytes);
            slabs += stride * slab_bytes;
        }
        kernel(&product);
    }
}

static const float *task_floats(const CpuActivation *input, const Weight *shape,
                                const MatmulTask *task, int start, MatmulScratch *scratch) {
    if (!task->picks)
        return input->values + task->first_row * input->stride + task->head * shape->width + start;
    for (int i = 0; i < task->row_count; i++) {
        const float *picked = input->values + task->picks[i].row * input->stride +
                              task->takes_parts * task->picks[i].rank * shape->width;
        memcpy(scratch->floats[i], picked + start,
               MIN(SLAB_WIDTH, shape->width - start) * sizeof(float));
    }
    return *scratch->floats;
}

static void multiply_floats(const CpuWorker *worker, const CpuActivation *input,
                            const Weight *shape, const MatmulTask *task, Product product) {
    size_t column_bytes = panel_block_bytes(shape->format);
    int side_count =
        task->row_count == 1 && product.is_one_stream ? MOST_TILE_PANELS : task->panel_count;
    for (int first = 0; first < task->panel_count; first += side_count) {
        int panel_count = MIN(side_count, task->panel_count - first);
        for (int start = 0; start < shape->width; start += SLAB_WIDTH) {
            size_t ahead_bytes = start + SLAB_WIDTH < shape->width
                                     ? SLAB_WIDTH * column_bytes
                                     : panel_count * product.stride - start * column_bytes;
            worker->cpu->kernels.multiply_floats(&(FloatProduct){
                shape->format, product.panels + first * product.stride + start * column_bytes,
                task_floats(input, shape, task, start, worker->scratch), product.stride,
                task->picks ? SLAB_WIDTH : input->stride, panel_count, task->row_count,
                MIN(SLAB_WIDTH, shape->width - start), product.sums + first, ahead_bytes});
        }
    }
}

static void multiply(const CpuWorker *worker, const Op *op, int weight, const MatmulTask *task,
                     TaskSums sums) {
    const Cpu *cpu = worker->cpu;
    const Weight *shape = &cpu->program->weights[weight];
    for (int panel = 0; panel < ROUND_UP(task->panel_count, MOST_TILE_PANELS); panel++)
        memset(sums[panel], 0, task->row_count * sizeof(Lanes));
    if (cpu_rounds(cpu, shape)) {
        cpu_multiply_shorts(worker, weight, task, sums);
        return;
    }
    Product product = {shape->format,
                       .panel_count = task->panel_count,
                       .row_count = task->row_count,
                       .end = shape->width,
                       .sums = sums,
                       .is_one_stream = cpu->kernels.is_one_stream};
    if (cpu_has_bfloats(cpu, shape)) {
        product.bfloats = cpu_bfloats(cpu, weight);
        product.first_panel = task->first_panel;
    } else {
        product.stride = panel_bytes(shape);
        product.panels = cpu->weights[weight] + task->first_panel * product.stride;
    }
    (cpu_form(cpu, shape) == FORM_FLOATS ? multiply_floats : multiply_slabs)(
        worker, &cpu->activations[op->input], shape, task, product);
}

void cpu_multiply_task(const CpuWorker *worker, const Op *op, const MatmulTask *task) {
    MatmulScratch *scratch = worker->scratch;
    multiply(worker, op, op->matmul.matrix.weight, task, scratch->sums);
    if (op_is(op, OP_IS_GATED))
        multiply(worker, op, op->matmul.up.weight, task, scratch->second_sums);
}

static const float *vector_at(const Cpu *cpu, int weight, int start) {
    return weight ? cpu_vector(cpu, weight) + start : NULL;
}

static PanelProduct panel_product(const Cpu *cpu, Affine matrix, int panel, const Lanes *sums) {
    return (PanelProduct){sums, vector_at(cpu, matrix.factors, panel * PANEL_ROWS),
                          vector_at(cpu, matrix.bias, panel * PANEL_ROWS)};
}

void cpu_finish_rows(const CpuWorker *worker, const Op *op, const MatmulTask *task, int row,
                     int row_count, float *output) {
    const Cpu *cpu = worker->cpu;
    const MatmulScratch *scratch = worker->scratch;
    for (int i = 0; i < task->panel_count; i++) {
        int panel = task->first_panel + i;
        PanelProduct first = panel_product(cpu, op->matmul.matrix, panel, scratch->sums[i] + row);
        PanelProduct up = panel_product(cpu, op->matmul.up, panel, scratch->second_sums[i] + row);
        cpu->kernels.finish_panel(op, &first, &up, row_count, output + i * PANEL_ROWS,
                                  cpu->activations[op->output].stride);
    }
}

// Narrower tasks, where there would be too few to keep the workers even.
int cpu_task_panels(const Cpu *cpu, int panel_count, int row_count) {
    int count = panel_count / (4 * cpu->worker_count);
    if (row_count == 1) {
        int most = cpu->kernels.row_panel_count;
        return count >= most ? most : count >= 2 ? count / 2 * 2 : 1;
    }
    return count >= MATMUL_TASK_PANELS ? MATMUL_TASK_PANELS : MOST_TILE_PANELS;
}

static bool takes_shorts(const Cpu *cpu, const Op *op) {
    const Weight *weights = cpu->program->weights;
    return cpu_rounds(cpu, &weights[op->matmul.matrix.weight]) ||
           cpu_rounds(cpu, &weights[op->matmul.up.weight]);
}

static CpuNeeds cpu_matmul_needs(const Cpu *cpu, const Op *op) {
    return (CpuNeeds){sizeof(MatmulScratch) +
                      takes_shorts(cpu, op) * cpu_short_inputs_bytes(cpu_width(cpu, op->input))};
}

// Any matmul but OP_HEAD_MATMUL has one head. No task crosses from one head to the next.
static void cpu_matmul(CpuWorker *worker, const Op *op, int row_count) {
    const Cpu *cpu = worker->cpu;
    int head_count = op->kind == OP_HEAD_MATMUL ? op_experts(cpu->program, op).count : 1;
    int head_panels = DIVIDE_UP(cpu_width(cpu, op->output), PANEL_ROWS) / head_count;
    // Rows are shared out evenly, in whole tiles.
    int chunk_count = DIVIDE_UP(row_count, MATMUL_TASK_ROWS);
    int chunk_rows = ROUND_UP(DIVIDE_UP(row_count, chunk_count), 4);
    int group_panels = cpu_task_panels(cpu, head_count * head_panels * chunk_count, row_count);
    int head_groups = DIVIDE_UP(head_panels, group_panels);
    int group_count = head_count * head_groups, index, rounded_row = -1;
    bool rounds = takes_shorts(cpu, op);
    for (Tasks tasks = tasks_begin(worker, chunk_count * group_count);
         tasks_next(&tasks, &index);) {
        int head = index % group_count / head_groups, panel = index % head_groups * group_panels;
        MatmulTask task = {.first_panel = head * head_panels + panel,
                           .first_row = index / group_count * chunk_rows,
                           .batch_row_count = row_count,
                           .takes_parts = head_count > 1,
                           .head = head};
        task.panel_count = MIN(group_panels, head_panels - panel);
        task.row_count = MIN(chunk_rows, row_count - task.first_row);
        if (rounds && task.first_row != rounded_row) cpu_round_short_inputs(worker, op, &task);
        rounded_row = task.first_row;
        cpu_multiply_task(worker, op, &task);
        cpu_finish_rows(worker, op, &task, 0, task.row_count,
                        cpu_row(cpu, op->output, task.first_row) + task.first_panel * PANEL_ROWS);
    }
}

const CpuOp CPU_MATMUL = {.compute = cpu_matmul, .needs = cpu_matmul_needs};
