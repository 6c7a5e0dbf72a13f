// The CPU device's memory: planning a program, setting space aside, and filling in the weights.
#include <stdlib.h>
#include <sys/mman.h>

#include "kernels/cpu/state.h"

// Lays arrays out one after another. A first pass, with no memory behind it, finds the size.
static void *layout_take(CpuRegion *layout, size_t count, size_t size) {
    size_t offset = layout->size_bytes;
    layout->size_bytes += ROUND_UP(count * size, sizeof(Lanes));
    return layout->start ? layout->start + offset : NULL;
}

static bool region_map(CpuRegion *region, size_t size_bytes, int flags, const char *purpose,
                       Error *error) {
    size_bytes = MAX(size_bytes, 1);
    void *start =
        mmap(NULL, size_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
    if (start == MAP_FAILED) {
        return error_errno(error, "cannot set aside %zu MiB for %s", DIVIDE_UP(size_bytes, 1 << 20),
                           purpose);
    }
    *region = (CpuRegion){start, size_bytes};
    return true;
}

static void region_unmap(CpuRegion *region) {
    if (region->start) munmap(region->start, region->size_bytes);
}

static size_t cpu_layer_bytes(const CacheLayer *layer) {
    return layer->kv_head_count * head_bytes(layer);
}

static size_t cpu_expert_outputs_bytes(const Program *program, const Capacity *capacity) {
    size_t most = 0;
    for (const Op *op = program->ops; op < program->ops + program->op_count; op++) {
        if (op->kind != OP_EXPERT_DOWN) continue;
        Experts experts = op_experts(program, op);
        most = MAX(most, (size_t)experts.chosen_count * experts.row_count);
    }
    return most * capacity->row_count * sizeof(float);
}

// BF16 has whole pairs of panels.
static size_t cpu_bfloat_panel_count(const Weight *weight) {
    return 2 * DIVIDE_UP((size_t)weight->row_count, 2 * PANEL_ROWS);
}

// BF16 counts as if all of it were spilled, since that shows only when it is read.
static Footprint cpu_footprint(const Device *device, const Program *program,
                               const Capacity *capacity) {
    Footprint footprint =
        footprint_on_host(program, capacity, program_lay_out_page(program, cpu_layer_bytes, NULL));
    footprint.work_bytes += cpu_expert_outputs_bytes(program, capacity);
    for (int i = 1; i < program->weight_count; i++) {
        const Weight *weight = &program->weights[i];
        if (!cpu_has_bfloats((const Cpu *)device, weight)) continue;
        size_t most_bytes =
            bfloat_panel_bytes(weight->width) + bfloat_panel_spill_bytes(weight->width);
        footprint.weight_bytes +=
            cpu_bfloat_panel_count(weight) * most_bytes - weight_bytes(weight);
    }
    return footprint;
}

static void cpu_plan_rounding(Cpu *cpu, int reader, int weight) {
    const Program *program = cpu->program;
    Form form = cpu_form(cpu, &program->weights[weight]);
    if (form == FORM_FLOATS) return;
    int writer = reader - 1;
    while (!op_writes(&program->ops[writer], program->ops[reader].input)) writer--;
    cpu->plans[writer].rounds_to[form] = true;
    cpu->activations[program->ops[reader].input].has_form[form] = true;
    cpu->plans[writer].part_width = program->weights[weight].width;
    cpu->plans[writer].overlaps_next = false;
}

// Products of one input, such as queries, keys and values, need no barrier between them.
static bool cpu_may_overlap(const Op *first, const Op *op) {
    const Op *before = op - 1;
    if (before->kind == OP_EXPERT_DOWN) return false; // the next may need its `expert_outputs`
    bool are_products = before->kind == OP_ADAPT ? op->kind == OP_MATMUL
                                                 : op_is(before, OP_IS_MATMUL) &&
                                                       op_is(op, OP_IS_MATMUL) && !op->accumulate;
    if (!are_products || op->input != before->input || op->selected != before->selected)
        return false;
    for (const Op *earlier = first; earlier < op; earlier++) {
        if (op_depends_on(op, earlier)) return false;
    }
    return true;
}

static bool rotate_alike(const StoreKvOp *left, const StoreKvOp *right) {
    return left->frequencies == right->frequencies &&
           left->long_frequencies == right->long_frequencies && left->pairing == right->pairing &&
           left->magnitude == right->magnitude && left->axes == right->axes;
}

static void cpu_plan_ops(Cpu *cpu) {
    const Program *program = cpu->program;
    const StoreKvOp *rotation = NULL;
    const Op *first = program->ops; // since the last barrier
    for (int i = 0; i < program->op_count; i++) {
        const Op *op = &program->ops[i];
        if (i) cpu->plans[i - 1].overlaps_next = cpu_may_overlap(first, op);
        if (i && !cpu->plans[i - 1].overlaps_next) first = op;
        if (op_is(op, OP_IS_MATMUL)) cpu_plan_rounding(cpu, i, op->matmul.matrix.weight);
        if (op_is(op, OP_IS_GATED)) cpu_plan_rounding(cpu, i, op->matmul.up.weight);
        // A stage or a pass may have other rows.
        if (op->kind == OP_RECEIVE || i == program->second_pass_op) rotation = NULL;
        if (op->kind == OP_STORE_KV && op->store_kv.frequencies) {
            cpu->plans[i].computes_angles = !rotation || !rotate_alike(rotation, &op->store_kv);
            rotation = &op->store_kv;
        }
    }
}

static size_t cpu_lay_out_weights(Cpu *cpu) {
    CpuRegion layout = {cpu->weight_memory.start, 0};
    for (int i = 1; i < cpu->program->weight_count; i++) {
        const Weight *weight = &cpu->program->weights[i];
        if (weight->kind == WEIGHT_VECTOR) {
            cpu->weights[i] = layout_take(&layout, weight->width, sizeof(float));
        } else if (cpu_has_bfloats(cpu, weight)) {
            cpu->weights[i] = layout_take(&layout, cpu_bfloat_panel_count(weight),
                                          bfloat_panel_bytes(weight->width));
        } else {
            cpu->weights[i] = layout_take(&layout, DIVIDE_UP(weight->row_count, PANEL_ROWS),
                                          cpu_panel_bytes(cpu, weight));
        }
    }
    return layout.size_bytes + sizeof(Lanes); // the last part of a norm may read past its weight
}

static size_t cpu_lay_out_spills(Cpu *cpu) {
    CpuRegion layout = {cpu->spill_memory.start, 0};
    for (int i = 1; i < cpu->program->weight_count; i++) {
        const Weight *weight = &cpu->program->weights[i];
        if (!cpu_has_bfloats(cpu, weight)) continue;
        cpu->spills[i] = layout_take(&layout, cpu_bfloat_panel_count(weight),
                                     bfloat_panel_spill_bytes(weight->width));
    }
    return layout.size_bytes;
}

static size_t cpu_lay_out_work(Cpu *cpu) {
    const Program *program = cpu->program;
    const Capacity *capacity = &cpu->capacity;
    CpuRegion layout = {cpu->work_memory.start, 0};
    size_t scratch_bytes = cpu_experts_scratch_bytes(capacity->row_count * MAX_CHOSEN_EXPERTS);
    size_t span_results_bytes = 0;
    int most_parts = MAX_CHOSEN_EXPERTS; // of a matmul's input
    for (const Op *op = program->ops; op < program->ops + program->op_count; op++) {
        if (op->kind == OP_HEAD_MATMUL) most_parts = MAX(most_parts, op_experts(program, op).count);
        if (!CPU_OPS[op->kind]->needs) continue;
        CpuNeeds needs = CPU_OPS[op->kind]->needs(cpu, op);
        scratch_bytes = MAX(scratch_bytes, needs.scratch_bytes);
        span_results_bytes = MAX(span_results_bytes, needs.span_results_bytes);
    }
    for (int i = 0; i < cpu->worker_count; i++) {
        CpuWorker *worker = &cpu->workers[i];
        *worker = (CpuWorker){.cpu = cpu, .index = i};
        worker->cursors =
            layout_take(&layout, program->op_count, PHASES_PER_OP * sizeof(atomic_int));
        worker->scratch = layout_take(&layout, 1, scratch_bytes);
    }
    for (int i = 1; i < program->activation_count; i++) {
        const Activation *shape = &program->activations[i];
        CpuActivation *activation = &cpu->activations[i];
        size_t row_count = capacity_row_count(capacity, shape->selected);
        // The extra line keeps rows whose width is a power of two out of each other's cache sets.
        activation->stride = ROUND_UP(shape->width, PANEL_ROWS) + PANEL_ROWS;
        activation->values = layout_take(&layout, row_count * activation->stride, sizeof(float));
        size_t slab_count = shape->width / SLAB_WIDTH + most_parts; // parts end in short ones
        for (Form form = 0; form < FORM_FLOATS; form++) {
            if (!activation->has_form[form]) continue;
            activation->slabs[form] =
                layout_take(&layout, row_count * slab_count, cpu_slab_bytes(cpu, form));
        }
    }
    cpu->angles = layout_take(&layout, capacity->row_count, sizeof(float) * 2 * MAX_HEAD_SIZE);
    cpu->span_results = layout_take(&layout, 1, span_results_bytes);
    cpu->expert_outputs = layout_take(&layout, 1, cpu_expert_outputs_bytes(program, capacity));
    cpu->rows = layout_take(&layout, capacity->row_count, sizeof(Row));
    cpu->seats = layout_take(&layout, capacity->row_count, sizeof(Seat));
    cpu->kins = layout_take(&layout, capacity->row_count, sizeof(int32_t));
    cpu->output_rows = layout_take(&layout, capacity->output_count, sizeof(int));
    return layout.size_bytes;
}

static bool cpu_prepare(Device *device, const Program *program, const Capacity *capacity,
                        Error *error) {
    Cpu *cpu = (Cpu *)device;
    cpu->program = program;
    cpu->capacity = *capacity;
    cpu->weights = ARENA_NEW(&cpu->arena, uint8_t *, program->weight_count);
    cpu->spills = ARENA_NEW(&cpu->arena, uint8_t *, program->weight_count);
    cpu->activations = ARENA_NEW(&cpu->arena, CpuActivation, program->activation_count);
    cpu->plans = ARENA_NEW(&cpu->arena, CpuPlan, program->op_count);
    cpu->workers = ARENA_NEW(&cpu->arena, CpuWorker, cpu->worker_count);
    cpu->layer_offsets = ARENA_NEW(&cpu->arena, size_t, program->cache_layer_count);
    if (!cpu->weights || !cpu->spills || !cpu->activations || !cpu->plans || !cpu->workers ||
        !cpu->layer_offsets) {
        return error_memory(error);
    }
    cpu_plan_ops(cpu);
    cpu->page_bytes = program_lay_out_page(program, cpu_layer_bytes, cpu->layer_offsets);
    size_t pool_bytes = capacity->page_count * cpu->page_bytes;
    if (!region_map(&cpu->weight_memory, cpu_lay_out_weights(cpu), 0, "the weights", error) ||
        !region_map(&cpu->spill_memory, cpu_lay_out_spills(cpu), 0, "the weights", error) ||
        !region_map(&cpu->work_memory, cpu_lay_out_work(cpu), MAP_NORESERVE, "a batch", error) ||
        !region_map(&cpu->page_memory, pool_bytes, MAP_NORESERVE, "the KV pages", error)) {
        return false;
    }
    // Huge pages make weights quicker to load and to stream, and spare attention a walk of the page
    // tables for each KV page. Elsewhere they would only cost memory.
    madvise(cpu->page_memory.start, cpu->page_memory.size_bytes, MADV_HUGEPAGE);
    madvise(cpu->weight_memory.start, cpu->weight_memory.size_bytes, MADV_HUGEPAGE);
    madvise(cpu->work_memory.start, cpu->work_memory.size_bytes, MADV_NOHUGEPAGE);
    madvise(cpu->spill_memory.start, cpu->spill_memory.size_bytes, MADV_NOHUGEPAGE);
    cpu_lay_out_weights(cpu);
    cpu_lay_out_spills(cpu);
    cpu_lay_out_work(cpu);
    return true;
}

static void cpu_upload(Device *device, int weight, int first_row, int row_count, const void *rows) {
    Cpu *cpu = (Cpu *)device;
    const Weight *shape = &cpu->program->weights[weight];
    if (shape->kind == WEIGHT_VECTOR) {
        memcpy(cpu->weights[weight], rows, weight_bytes(shape));
        return;
    }
    for (int row = 0; row < row_count; row += PANEL_ROWS) {
        const uint8_t *own = (const uint8_t *)rows + row / PANEL_ROWS * panel_bytes(shape);
        int index = (first_row + row) / PANEL_ROWS, own_count = MIN(PANEL_ROWS, row_count - row);
        if (cpu_has_bfloats(cpu, shape)) {
            BfloatMatrix matrix = cpu_bfloats(cpu, weight);
            bfloats_pack(&matrix, index, own, own_count);
            continue;
        }
        uint8_t *panel = cpu->weights[weight] + index * cpu_panel_bytes(cpu, shape);
        if (cpu_rounds(cpu, shape)) {
            cpu_pack_shorts(cpu, shape, own, own_count, panel);
        } else {
            panel_pack(shape, own, own_count, panel);
        }
    }
}

static bool cpu_copy_out(Device *device, int32_t page, void *bytes) {
    const Cpu *cpu = (Cpu *)device;
    memcpy(bytes, cpu_page(cpu, page), cpu->page_bytes);
    return true;
}

static bool cpu_copy_in(Device *device, int32_t page, const void *bytes) {
    const Cpu *cpu = (Cpu *)device;
    memcpy(cpu_page(cpu, page), bytes, cpu->page_bytes);
    return true;
}

static bool cpu_suspend(Device *device, Error *error) {
    (void)error;
    const Cpu *cpu = (Cpu *)device;
    madvise(cpu->work_memory.start, cpu->work_memory.size_bytes, MADV_DONTNEED);
    madvise(cpu->page_memory.start, cpu->page_memory.size_bytes, MADV_DONTNEED);
    return true;
}

static bool cpu_read(Device *device, int activation, int row, float *values) {
    Cpu *cpu = (Cpu *)device;
    memcpy(values, cpu_row(cpu, activation, row), cpu_width(cpu, activation) * sizeof(float));
    return true;
}

static Mailbox cpu_mailbox(Device *device, int activation) {
    const CpuActivation *own = &((Cpu *)device)->activations[activation];
    return (Mailbox){own->values, own->stride};
}

static void cpu_close(Device *device) {
    Cpu *cpu = (Cpu *)device;
    region_unmap(&cpu->weight_memory);
    region_unmap(&cpu->spill_memory);
    region_unmap(&cpu->work_memory);
    region_unmap(&cpu->page_memory);
    arena_free(&cpu->arena);
    free(cpu);
}

Device *cpu_open(const CpuVariant *variant, Workers *workers, Error *error) {
    static const DeviceFunctions functions = {
        .footprint = cpu_footprint,
        .prepare = cpu_prepare,
        .upload = cpu_upload,
        .submit = cpu_run,
        .copy_out = cpu_copy_out,
        .copy_in = cpu_copy_in,
        .suspend = cpu_suspend,
        .read = cpu_read,
        .mailbox = cpu_mailbox,
        .measure = cpu_measure,
        .close = cpu_close,
    };
    Cpu *cpu = calloc(1, sizeof *cpu);
    if (!cpu) {
        error_memory(error);
        return NULL;
    }
    cpu->kernels = *variant->kernels;
    cpu->kernels.is_one_stream = cpu_prefers_one_stream();
    if (cpu->kernels.is_one_stream) cpu->kernels.row_panel_count = MOST_TASK_PANELS;
    if (variant->amend) variant->amend(&cpu->kernels);
    cpu->device = (Device){&functions, variant->name, cpu->kernels.numerics,
                           .rounds_weights = cpu->kernels.multiply_shorts != NULL};
    cpu->pool = workers;
    cpu->worker_count = workers_count(workers);
    return &cpu->device;
}
