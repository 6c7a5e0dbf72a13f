// Cuts a matmul into tasks of a few panels by many batch rows, and walks each slab by slab.
#include "kernels/cpu/state.h"

// The slab at `start` of all the task's panels is fetched while the one before it is computed, a
// share during each panel's turn. This is the first share.
static Upcoming upcoming_slab(const Weight *shape, const uint8_t *panels, int panel_count,
                              int start) {
    size_t stride = panel_bytes(shape);
    if (start == shape->width) { // the next task's first
        panels += panel_count * stride;
        start = 0;
    }
    panels += PANEL_ROWS * format_row_bytes(shape->format, (size_t)start);
    int size_bytes =
        PANEL_ROWS * (int)format_row_bytes(shape->format, MIN(SLAB_WIDTH, shape->width - start));
    // With fewer panels than streams, a panel's streams take its lines in turn.
    int panel_streams = panel_count == 1 ? FETCH_STREAMS : panel_count == 2 ? FETCH_STREAMS / 2 : 1;
    Upcoming upcoming = {.step_bytes = panel_streams * CACHE_LINE_BYTES,
                         .round_count = DIVIDE_UP(size_bytes, FETCH_STREAMS * CACHE_LINE_BYTES)};
    for (int i = 0; i < FETCH_STREAMS; i++) {
        upcoming.streams[i] =
            panels + i / panel_streams * stride + i % panel_streams * CACHE_LINE_BYTES;
    }
    return upcoming;
}

// One slab of the task's inputs, row after row.
static const Slab *task_slabs(const CpuActivation *input, const Weight *shape,
                              const MatmulTask *task, int slab, MatmulScratch *scratch) {
    const Slab *slabs = input->slabs[format_form(shape->format)] + slab * task->batch_row_count;
    if (!task->picks) return slabs + task->first_row;
    int part_stride =
        task->takes_parts * DIVIDE_UP(shape->width, SLAB_WIDTH) * task->batch_row_count;
    for (int i = 0; i < task->row_count; i++) {
        const Slab *picked = &slabs[task->picks[i].rank * part_stride + task->picks[i].row];
        if (task->row_count == 1) return picked;
        scratch->slabs[i] = *picked;
    }
    return scratch->slabs;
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

static void multiply(const CpuWorker *worker, const Op *op, int weight, const MatmulTask *task,
                     TaskSums sums) {
    const Cpu *cpu = worker->cpu;
    const Weight *shape = &cpu->program->weights[weight];
    const CpuActivation *input = &cpu->activations[op->input];
    size_t stride = panel_bytes(shape);
    size_t slab_bytes = PANEL_ROWS * format_row_bytes(shape->format, SLAB_WIDTH);
    const uint8_t *panels = cpu->weights[weight] + task->first_panel * stride;
    for (int panel = 0; panel < task->panel_count; panel++) {
        memset(sums[panel], 0, task->row_count * sizeof(Lanes));
    }
    for (int slab = 0, start = 0; start < shape->width; slab++, start += SLAB_WIDTH) {
        int width = MIN(SLAB_WIDTH, shape->width - start);
        const uint8_t *packed = panels + slab * slab_bytes;
        if (format_is_float(shape->format)) {
            const float *floats = task_floats(input, shape, task, start, worker->scratch);
            for (int panel = 0; panel < task->panel_count; panel++, packed += stride) {
                cpu->kernels->multiply_floats(shape->format, packed, width, floats,
                                              task->picks ? SLAB_WIDTH : input->stride,
                                              task->row_count, sums[panel]);
            }
            continue;
        }
        const Slab *slabs = task_slabs(input, shape, task, slab, worker->scratch);
        Upcoming upcoming = upcoming_slab(shape, panels, task->panel_count, start + width);
        for (int panel = 0; panel < task->panel_count; panel++, packed += stride) {
            cpu->kernels->multiply_slab(shape->format, packed, width, slabs, task->row_count,
                                        sums[panel], &upcoming);
            for (int i = 0; i < FETCH_STREAMS; i++)
                upcoming.streams[i] += upcoming.round_count * upcoming.step_bytes;
        }
    }
}

void cpu_multiply_task(const CpuWorker *worker, const Op *op, const MatmulTask *task) {
    MatmulScratch *scratch = worker->scratch;
    multiply(worker, op, op->weight, task, scratch->sums);
    if (op_is_gated(op)) multiply(worker, op, op->second_weight, task, scratch->second_sums);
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
        cpu->kernels->finish_panel(
            op, scratch->sums[panel] + row, bias_at(cpu, op->bias, start),
            scratch->second_sums[panel] + row, bias_at(cpu, op->second_bias, start), row_count,
            output + panel * PANEL_ROWS, cpu->activations[op->output].stride);
    }
}

// Narrower tasks, where there would be too few to keep the workers even.
int cpu_task_panels(const Cpu *cpu, int panel_count) {
    int count = panel_count / (4 * cpu->worker_count);
    return count >= MATMUL_TASK_PANELS ? MATMUL_TASK_PANELS : count >= 2 ? 2 : 1;
}

void cpu_matmul(CpuWorker *worker, const Op *op, int row_count) {
    const Cpu *cpu = worker->cpu;
    int panel_count = DIVIDE_UP(cpu_width(cpu, op->output), PANEL_ROWS);
    // Rows are shared out evenly, in whole tiles.
    int chunk_count = DIVIDE_UP(row_count, MATMUL_TASK_ROWS);
    int chunk_rows = ROUND_UP(DIVIDE_UP(row_count, chunk_count), 4);
    int group_panels = cpu_task_panels(cpu, panel_count * chunk_count);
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
