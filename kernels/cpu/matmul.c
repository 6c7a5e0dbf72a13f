// Cuts a matmul into tasks of a few panels by many batch rows, and walks each slab by slab.
#include "kernels/cpu/state.h"

typedef struct {
    int first_panel, panel_count;
    int first_row, row_count;
    int batch_row_count;
} MatmulTask;

typedef Lanes TaskSums[MATMUL_TASK_PANELS][MATMUL_TASK_ROWS];

size_t cpu_matmul_scratch_bytes(void) {
    return 2 * sizeof(TaskSums);
}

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

static void multiply(const Cpu *cpu, int input, int weight, const MatmulTask *task, TaskSums sums) {
    const Weight *shape = &cpu->program->weights[weight];
    const CpuActivation *activation = &cpu->activations[input];
    Form form = format_form(shape->format);
    size_t stride = panel_bytes(shape);
    size_t slab_bytes = PANEL_ROWS * format_row_bytes(shape->format, SLAB_WIDTH);
    const uint8_t *panels = cpu->weights[weight] + task->first_panel * stride;
    for (int panel = 0; panel < task->panel_count; panel++) {
        memset(sums[panel], 0, task->row_count * sizeof(Lanes));
    }
    for (int slab = 0, start = 0; start < shape->width; slab++, start += SLAB_WIDTH) {
        int width = MIN(SLAB_WIDTH, shape->width - start);
        Upcoming upcoming = upcoming_slab(shape, panels, task->panel_count, start + width);
        for (int panel = 0; panel < task->panel_count; panel++) {
            const uint8_t *packed = panels + panel * stride + slab * slab_bytes;
            if (form == FORM_FLOATS) {
                cpu->kernels->multiply_floats(shape->format, packed, width,
                                              cpu_row(cpu, input, task->first_row) + start,
                                              activation->stride, task->row_count, sums[panel]);
                continue;
            }
            const Slab *slabs = activation->slabs[form] + slab * task->batch_row_count;
            cpu->kernels->multiply_slab(shape->format, packed, width, slabs + task->first_row,
                                        task->row_count, sums[panel], &upcoming);
            for (int i = 0; i < FETCH_STREAMS; i++)
                upcoming.streams[i] += upcoming.round_count * upcoming.step_bytes;
        }
    }
}

static const float *bias_at(const Cpu *cpu, int bias, int start) {
    return bias ? cpu_vector(cpu, bias) + start : NULL;
}

static void run_task(CpuWorker *worker, const Op *op, const MatmulTask *task) {
    const Cpu *cpu = worker->cpu;
    TaskSums *sums = worker->scratch;
    multiply(cpu, op->input, op->weight, task, sums[0]);
    if (op->kind == OP_GATED_MATMUL) multiply(cpu, op->input, op->second_weight, task, sums[1]);
    for (int panel = 0; panel < task->panel_count; panel++) {
        int start = (task->first_panel + panel) * PANEL_ROWS;
        cpu->kernels->finish_panel(
            op, sums[0][panel], bias_at(cpu, op->bias, start), sums[1][panel],
            bias_at(cpu, op->second_bias, start), task->row_count,
            cpu_row(cpu, op->output, task->first_row) + start, cpu->activations[op->output].stride);
    }
}

void cpu_matmul(CpuWorker *worker, const Op *op, int row_count) {
    const Cpu *cpu = worker->cpu;
    int panel_count = DIVIDE_UP(cpu_width(cpu, op->output), PANEL_ROWS);
    // Rows are shared out evenly, in whole tiles.
    int chunk_count = DIVIDE_UP(row_count, MATMUL_TASK_ROWS);
    int chunk_rows = ROUND_UP(DIVIDE_UP(row_count, chunk_count), 4);
    // Narrower tasks, where there would be too few to keep the workers even.
    int group_panels = panel_count * chunk_count / (4 * cpu->worker_count);
    group_panels = group_panels >= MATMUL_TASK_PANELS ? MATMUL_TASK_PANELS
                   : group_panels >= 2                ? 2
                                                      : 1;
    int group_count = DIVIDE_UP(panel_count, group_panels), index;
    for (Tasks tasks = tasks_begin(worker, chunk_count * group_count);
         tasks_next(&tasks, &index);) {
        MatmulTask task = {.first_panel = index % group_count * group_panels,
                           .first_row = index / group_count * chunk_rows,
                           .batch_row_count = row_count};
        task.panel_count = MIN(group_panels, panel_count - task.first_panel);
        task.row_count = MIN(chunk_rows, row_count - task.first_row);
        run_task(worker, op, &task);
    }
}
