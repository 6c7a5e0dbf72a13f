// Packs and multiplies the weights that are rounded to shorts: see layout.h.
#include "kernels/cpu/state.h"

enum { SLAB_BYTES = (1 + SLAB_WIDTH / 2) * sizeof(Lanes) }; // of a panel

void cpu_pack_shorts(const Cpu *cpu, const Weight *weight, const uint8_t *rows, int row_count,
                     uint8_t *panel) {
    size_t row_bytes = format_row_bytes(weight->format, (size_t)weight->width);
    for (int start = 0; start < weight->width; start += SLAB_WIDTH, panel += SLAB_BYTES) {
        int width = MIN(SLAB_WIDTH, weight->width - start);
        for (size_t lane = 0; lane < PANEL_ROWS; lane++) {
            float values[SLAB_WIDTH] = {0};
            ShortSlab slab;
            format_decode(weight->format,
                          rows + MIN(lane, (size_t)row_count - 1) * row_bytes +
                              start * sizeof(uint16_t),
                          (size_t)width, values);
            cpu->kernels.round_shorts(values, width, SHORT_WEIGHT_LIMIT, &slab);
            memcpy(panel + 4 * lane, &slab.scale, 4);
            for (int at = 0; at < width; at += 2)
                memcpy(panel + (1 + at / 2) * sizeof(Lanes) + 4 * lane, slab.codes + at, 4);
        }
    }
}

size_t cpu_short_inputs_bytes(int width) {
    return sizeof(ShortSlab) * MATMUL_TASK_ROWS * DIVIDE_UP(width, SLAB_WIDTH);
}

// [slab][row]
static ShortSlab *short_inputs(const CpuWorker *worker) {
    return (ShortSlab *)((MatmulScratch *)worker->scratch + 1);
}

void cpu_round_short_inputs(const CpuWorker *worker, const Op *op, const MatmulTask *task) {
    const Cpu *cpu = worker->cpu;
    int width = cpu_width(cpu, op->input);
    for (int row = 0; row < task->row_count; row++) {
        const float *values = cpu_row(cpu, op->input, task->first_row + row);
        for (int start = 0; start < width; start += SLAB_WIDTH)
            cpu->kernels.round_shorts(
                values + start, MIN(SLAB_WIDTH, width - start), SHORT_INPUT_LIMIT,
                short_inputs(worker) + start / SLAB_WIDTH * task->row_count + row);
    }
}

void cpu_multiply_shorts(const CpuWorker *worker, int weight, const MatmulTask *task,
                         TaskSums sums) {
    const Cpu *cpu = worker->cpu;
    int width = cpu->program->weights[weight].width;
    size_t stride = short_panel_bytes(width);
    const uint8_t *panels = cpu->weights[weight] + task->first_panel * stride;
    const ShortSlab *slabs = short_inputs(worker);
    for (int start = 0; start < width;
         start += SLAB_WIDTH, panels += SLAB_BYTES, slabs += task->row_count)
        cpu->kernels.multiply_shorts(panels, stride, task->panel_count,
                                     MIN(SLAB_WIDTH, width - start), slabs, task->row_count, sums);
}
