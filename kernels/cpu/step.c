// One step on the CPU: the walk through the program.
#include "kernels/cpu/state.h"

// Looking for work at every other worker would cost more, on many cores, than it could find.
enum { NEIGHBOURS_HELPED = 3 };

// Taking tasks stalls the processor, so a worker takes this part of what is left of a share at
// once.
enum { BITE_DIVISOR = 4 };

static bool tasks_take(Tasks *tasks, int owner) {
    const Cpu *cpu = tasks->worker->cpu;
    int first = (int)DIVIDE_UP((int64_t)tasks->count * owner, cpu->worker_count);
    int end = (int)DIVIDE_UP((int64_t)tasks->count * (owner + 1), cpu->worker_count);
    if (first == end) return false;
    atomic_int *cursor = &cpu->workers[owner].cursors[tasks->phase];
    int left = end - first - atomic_load_explicit(cursor, memory_order_relaxed);
    if (left <= 0) return false;
    int count = MAX(1, left / BITE_DIVISOR);
    tasks->next = first + atomic_fetch_add_explicit(cursor, count, memory_order_relaxed);
    tasks->end = MIN(tasks->next + count, end);
    return tasks->next < tasks->end;
}

bool tasks_next(Tasks *tasks, int *task) {
    int worker_count = tasks->worker->cpu->worker_count;
    // With a task each at most, there is nothing to share out.
    if (tasks->count <= worker_count) {
        *task = tasks->worker->index;
        return *task < tasks->count && tasks->neighbour++ == 0;
    }
    while (tasks->next >= tasks->end &&
           !tasks_take(tasks, (tasks->worker->index + tasks->neighbour) % worker_count)) {
        if (++tasks->neighbour >= MIN(worker_count, 1 + NEIGHBOURS_HELPED)) return false;
    }
    *task = tasks->next++;
    return true;
}

static bool output_is_rounded(const Cpu *cpu, const Op *op) {
    const bool *rounds_to = cpu_plan(cpu, op)->rounds_to;
    return rounds_to[FORM_BLOCKS_OF_32] || rounds_to[FORM_BLOCKS_OF_256] || rounds_to[FORM_BFLOATS];
}

static int part_slab_count(const Cpu *cpu, const Op *op) {
    return DIVIDE_UP(cpu_plan(cpu, op)->part_width, SLAB_WIDTH);
}

// How many slabs a row of the op's output is rounded to. Each expert's part starts one.
static int output_slab_count(const Cpu *cpu, const Op *op) {
    if (!output_is_rounded(cpu, op)) return 0;
    return cpu_width(cpu, op->output) / cpu_plan(cpu, op)->part_width * part_slab_count(cpu, op);
}

// Writes a slab of the op's output in each form that will be read.
static void round_output(const Cpu *cpu, const Op *op, int slab, int row, int row_count) {
    const CpuPlan *plan = cpu_plan(cpu, op);
    int part = slab / part_slab_count(cpu, op),
        start = slab % part_slab_count(cpu, op) * SLAB_WIDTH;
    const float *values = cpu_row(cpu, op->output, row) + part * plan->part_width + start;
    for (Form form = 0; form < FORM_FLOATS; form++) {
        if (!plan->rounds_to[form]) continue;
        int width = MIN(SLAB_WIDTH, plan->part_width - start);
        void *rounded = cpu->activations[op->output].slabs[form] +
                        (slab * row_count + row) * cpu_slab_bytes(cpu, form);
        if (form == FORM_BFLOATS) {
            cpu->kernels.bfloats.round(values, width, rounded);
        } else {
            cpu->kernels.round_slab(form, values, width, rounded);
        }
    }
}

static void compute_op(CpuWorker *worker, const Op *op, int row_count) {
    const Cpu *cpu = worker->cpu;
    int slab_count = output_slab_count(cpu, op), task;
    const CpuOp *own = CPU_OPS[op->kind];
    if (!own->compute) {
        for (Tasks tasks = tasks_begin(worker, row_count); tasks_next(&tasks, &task);) {
            if (own->compute_row) own->compute_row(cpu, op, task);
            for (int slab = 0; slab < slab_count; slab++)
                round_output(cpu, op, slab, task, row_count);
        }
        return;
    }
    own->compute(worker, op, row_count);
    if (!slab_count) return;
    workers_barrier(cpu->pool);
    // In the order of the op's own tasks, so that each worker rounds mostly what it has written.
    bool by_rows = row_count > MATMUL_TASK_ROWS;
    for (Tasks tasks = tasks_begin(worker, row_count * slab_count); tasks_next(&tasks, &task);) {
        round_output(cpu, op, by_rows ? task % slab_count : task / row_count,
                     by_rows ? task / slab_count : task % row_count, row_count);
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
        if (!row_count || (op_is(op, OP_HANDS_OVER) && !output_is_rounded(cpu, op))) continue;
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
    if (batch_is_new(batch)) {
        batch_list_rows(batch, cpu->rows, cpu->output_rows);
        cpu_seat_rows(cpu);
    }
    workers_run(cpu->pool, step_job, cpu);
    return true;
}
