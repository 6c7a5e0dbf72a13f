// Cuts a matmul into tasks of a few panels by many batch rows.
#include "kernels/cpu/state.h"

// Picked rows that lie apart are brought together, one slab at a time.
static void multiply_codes(const CpuWorker *worker, const CpuActivation *input, const Weight *shape,
                           const MatmulTask *task, Product product) {
    const Slab *slabs = input->slabs[format_form(shape->format)];
    size_t stride = product.slab_stride = task->batch_row_count;
    size_t part_stride = task->takes_parts * DIVIDE_UP(shape->width, SLAB_WIDTH) * stride;
    const Pick *picks = task->picks;
    if (!picks || task->row_count == 1) {
        product.slabs =
            slabs + (picks ? picks->rank * part_stride + picks->row : (size_t)task->first_row);
        worker->cpu->kernels.multiply_codes(&product);
        return;
    }
    Slab *gathered = ((MatmulScratch *)worker->scratch)->slabs;
    product.slabs = gathered;
    for (; product.start < shape->width; product.start += SLAB_WIDTH, slabs += stride) {
        for (int i = 0; i < task->row_count; i++)
            gathered[i] = slabs[picks[i].rank * part_stride + picks[i].row];
        product.end = MIN(product.start + SLAB_WIDTH, shape->width);
        worker->cpu->kernels.multiply_codes(&product);
    }
}

static const float *task_floats(const CpuActivation *input, const Weight *shape,
                                const MatmulTask *task, int start, MatmulScratch *scratch) {
    if (!task->picks) return input->values + task->first_row * input->stride + start;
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
    for (int start = 0; start < shape->width; start += SLAB_WIDTH) {
        const float *floats = task_floats(input, shape, task, start, worker->scratch);
        for (int panel = 0; panel < task->panel_count; panel++) {
            worker->cpu->kernels.multiply_floats(
                shape->format, product.panels + panel * product.stride + start * column_bytes,
                MIN(SLAB_WIDTH, shape->width - start), floats,
                task->picks ? SLAB_WIDTH : input->stride, task->row_count, product.sums[panel]);
        }
    }
}

static void multiply(const CpuWorker *worker, const Op *op, int weight, const MatmulTask *task,
                     TaskSums sums) {
    const Cpu *cpu = worker->cpu;
    const Weight *shape = &cpu->program->weights[weight];
    for (int panel = 0; panel < ROUND_UP(task->panel_count, MOST_TILE_PANELS); panel++)
        memset(sums[panel], 0, task->row_count * sizeof(Lanes));
    size_t stride = panel_bytes(shape);
    Product product = {shape->format,   cpu->weights[weight] + task->first_panel * stride,
                       stride,          task->panel_count,
                       task->row_count, .end = shape->width,
                       .sums = sums};
    (format_is_float(shape->format) ? multiply_floats : multiply_codes)(
        worker, &cpu->activations[op->input], shape, task, product);
}

void cpu_multiply_task(const CpuWorker *worker, const Op *op, const MatmulTask *task) {
    MatmulScratch *scratch = worker->scratch;
    multiply(worker, op, op->matmul.matrix.weight, task, scratch->sums);
    if (op_is(op, OP_IS_GATED))
        multiply(worker, op, op->matmul.up.weight, task, scratch->second_sums);
}

static const float *bias_at(const Cpu *cpu, int bias, int start) {
    return bias ? cpu_vector(cpu, bias) + start : NULL;
}

void cpu_finish_rows(const CpuWorker *worker, const Op *op, const MatmulTask *task, int row,
                     int row_count, float *output) {
    const Cpu *cpu = worker->cpu;
    const MatmulScratch *scratch = worker->scratch;
    for (int panel = 0; panel < task->panel_count; panel++) {
        int start = (task->first_panel + panel) * PANEL_ROWS;
        cpu->kernels.finish_panel(
            op, scratch->sums[panel] + row, bias_at(cpu, op->matmul.matrix.bias, start),
            scratch->second_sums[panel] + row, bias_at(cpu, op->matmul.up.bias, start), row_count,
            output + panel * PANEL_ROWS, cpu->activations[op->output].stride);
    }
}

// Narrower tasks, where there would be too few to keep the workers even.
int cpu_task_panels(const Cpu *cpu, int panel_count, int row_count) {
    int count = panel_count / (4 * cpu->worker_count);
    if (row_count == 1) {
        int most = cpu->kernels.row_panel_count;
        return count >= most ? most : count >= 2 ? 2 : 1;
    }
    return count >= MATMUL_TASK_PANELS ? MATMUL_TASK_PANELS : MOST_TILE_PANELS;
}

static void cpu_matmul(CpuWorker *worker, const Op *op, int row_count) {
    const Cpu *cpu = worker->cpu;
    int panel_count = DIVIDE_UP(cpu_width(cpu, op->output), PANEL_ROWS);
    // Rows are shared out evenly, in whole tiles.
    int chunk_count = DIVIDE_UP(row_count, MATMUL_TASK_ROWS);
    int chunk_rows = ROUND_UP(DIVIDE_UP(row_count, chunk_count), 4);
    int group_panels = cpu_task_panels(cpu, panel_count * chunk_count, row_count);
    int group_count = DIVIDE_UP(panel_count, group_panels), index;
    for (Tasks tasks = tasks_begin(worker, chunk_count * group_count);
         tasks_next(&tasks, &index);) {
        MatmulTask task = {.first_panel = index % group_count * group_panels,
                           .first_row = index / group_count * chunk_rows,
                           .batch_row_count = row_count};
        task.panel_count = MIN(group_panels, panel_count - task.first_panel);
        task.row_count = MIN(chunk_rows, row_count - task.first_row);
        cpu_multiply_task(worker, op, &task);
        cpu_finish_rows(worker, op, &task, 0, task.row_count,
                        cpu_row(cpu, op->output, task.first_row) + task.first_panel * PANEL_ROWS);
    }
}

const CpuOp CPU_MATMUL = {.compute = cpu_matmul};
