// One step on the CPU: the walk through the program, and the small ops.
#include "kernels/cpu/state.h"

// Looking for work at every other worker would cost more, on many cores, than it could find.
enum { NEIGHBOURS_HELPED = 3 };

bool tasks_next(Tasks *tasks, int *task) {
    const Cpu *cpu = tasks->worker->cpu;
    int64_t worker_count = cpu->worker_count;
    for (; tasks->neighbour < MIN(worker_count, 1 + NEIGHBOURS_HELPED); tasks->neighbour++) {
        int owner = (int)((tasks->worker->index + tasks->neighbour) % worker_count);
        int first = (int)DIVIDE_UP((int64_t)tasks->count * owner, worker_count);
        int end = (int)DIVIDE_UP((int64_t)tasks->count * (owner + 1), worker_count);
        if (first == end) continue;
        atomic_int *cursor = &cpu->workers[owner].cursors[tasks->phase];
        *task = first + atomic_fetch_add_explicit(cursor, 1, memory_order_relaxed);
        if (*task < end) return true;
    }
    return false;
}

static bool output_is_rounded(const Cpu *cpu, const Op *op) {
    const bool *rounds_to = cpu_plan(cpu, op)->rounds_to;
    return rounds_to[FORM_BLOCKS_OF_32] || rounds_to[FORM_BLOCKS_OF_256];
}

// Writes a row of the op's output in each int8 form that will be read. Each expert's part starts a
// slab.
static void round_output(const Cpu *cpu, const Op *op, int row, int row_count) {
    int width = cpu_width(cpu, op->output);
    int part_width = cpu_plan(cpu, op)->part_width;
    for (Form form = 0; form < FORM_FLOATS; form++) {
        if (!cpu_plan(cpu, op)->rounds_to[form]) continue;
        Slab *slab = cpu->activations[op->output].slabs[form] + row;
        for (int start = 0, count; start < width; start += count, slab += row_count) {
            count = MIN(SLAB_WIDTH, part_width - start % part_width);
            cpu->kernels->round_slab(form, cpu_row(cpu, op->output, row) + start, count, slab);
        }
    }
}

static void embed(const Cpu *cpu, const Op *op, int row) {
    const Weight *weights = cpu->program->weights;
    const Row *place = &cpu->rows[row];
    float *output = cpu_row(cpu, op->output, row);
    memset(output, 0, cpu->activations[op->output].stride * sizeof(float));
    panel_add_row(&weights[op->weight], cpu->weights[op->weight],
                  place->run->tokens[place->position], output);
    for (int i = 0; op->scale && i < cpu_width(cpu, op->output); i++) output[i] *= op->scale;
    if (!op->second_weight) return;
    panel_add_row(&weights[op->second_weight], cpu->weights[op->second_weight], place->position,
                  output);
}

// A part may write past its end, where the next one then writes.
static void norm(const Cpu *cpu, const Op *op, int row) {
    int width = cpu->program->weights[op->weight].width;
    for (int start = 0; start < cpu_width(cpu, op->input); start += width) {
        cpu->kernels->norm(op, cpu_row(cpu, op->input, row) + start, width,
                           cpu_vector(cpu, op->weight), cpu_vector(cpu, op->bias),
                           cpu_row(cpu, op->output, row) + start);
    }
}

static void multiply(const Cpu *cpu, const Op *op, int row) {
    const float *factors =
        op->weight ? cpu_vector(cpu, op->weight) : cpu_row(cpu, op->input, row) + op->offset;
    cpu->kernels->multiply(cpu_row(cpu, op->output, row), cpu_width(cpu, op->output), factors,
                           op->weight || cpu_width(cpu, op->input) == 1);
}

static void select_rows(const Cpu *cpu, const Op *op, int output) {
    memcpy(cpu_row(cpu, op->output, output), cpu_row(cpu, op->input, cpu->output_rows[output]),
           cpu->activations[op->output].stride * sizeof(float));
}

// An op either makes whole rows, and rounds each while it is at hand, or cuts its own tasks.
static const struct {
    void (*compute_row)(const Cpu *cpu, const Op *op, int row);
    void (*compute)(CpuWorker *worker, const Op *op, int row_count);
} OPS[OP_KIND_COUNT] = {
    [OP_EMBED] = {.compute_row = embed},
    [OP_NORM] = {.compute_row = norm},
    [OP_SELECT_ROWS] = {.compute_row = select_rows},
    [OP_MULTIPLY] = {.compute_row = multiply},
    [OP_ROUTE] = {.compute_row = cpu_route},
    [OP_EXPERT_UP] = {.compute = cpu_experts},
    [OP_EXPERT_DOWN] = {.compute = cpu_experts},
    [OP_CONVOLVE] = {.compute = cpu_convolve},
    [OP_DELTA] = {.compute = cpu_delta},
    [OP_MATMUL] = {.compute = cpu_matmul},
    [OP_GATED_MATMUL] = {.compute = cpu_matmul},
    [OP_STORE_KV] = {.compute = cpu_store_kv},
    [OP_ATTENTION] = {.compute = cpu_attention},
    [OP_SAMPLE] = {.compute = cpu_sample},
};

static void compute_op(CpuWorker *worker, const Op *op, int row_count) {
    const Cpu *cpu = worker->cpu;
    int row;
    if (OPS[op->kind].compute) {
        OPS[op->kind].compute(worker, op, row_count);
        if (!output_is_rounded(cpu, op)) return;
        workers_barrier(cpu->pool);
    }
    for (Tasks tasks = tasks_begin(worker, row_count); tasks_next(&tasks, &row);) {
        if (OPS[op->kind].compute_row) OPS[op->kind].compute_row(cpu, op, row);
        round_output(cpu, op, row, row_count);
    }
}

static void step_job(void *context, int index) {
    Cpu *cpu = context;
    const Program *program = cpu->program;
    CpuWorker *worker = &cpu->workers[index];
    memset(worker->cursors, 0, worker->phase * sizeof(atomic_int));
    worker->phase = 0;
    workers_barrier(cpu->pool);

    Profile *profile = index == 0 ? cpu->profile : NULL;
    double start = profile ? clock_seconds() : 0;
    const Op *end_op = program->ops + batch_end_op(cpu->batch, program);
    for (const Op *op = program->ops + cpu->batch->first_op; op < end_op; op++) {
        int row_count = batch_row_count(cpu->batch, op);
        // An activation is its own mailbox, so all that may be left to do is to round it.
        bool is_hand_over = op->kind == OP_SEND || op->kind == OP_RECEIVE;
        if (!row_count || (is_hand_over && !output_is_rounded(cpu, op))) continue;
        compute_op(worker, op, row_count);
        if (!cpu_plan(cpu, op)->overlaps_next) workers_barrier(cpu->pool);
        if (!profile) continue;
        double end = clock_seconds();
        profile_add(profile, program, op, cpu->batch, end - start);
        start = end;
    }
}

bool cpu_run(Device *device, Batch *batch, Profile *profile, Error *error) {
    (void)error;
    Cpu *cpu = (Cpu *)device;
    cpu->batch = batch;
    cpu->profile = profile;
    if (!batch->first_op) {
        batch_list_rows(batch, cpu->rows, cpu->output_rows);
        cpu_seat_rows(cpu);
    }
    workers_run(cpu->pool, step_job, cpu);
    return true;
}
