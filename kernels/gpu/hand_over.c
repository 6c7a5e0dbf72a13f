// Rows that go from one stage to the next: through pinned mailboxes, or from card to card.
#include "base/log.h"
#include "kernels/gpu/state.h"

enum { TRIAL_BYTES = 64 << 10 };

static size_t rows_bytes(const Gpu *gpu, int activation, int row_count) {
    return (size_t)row_count * row_stride(gpu_width(gpu, activation)) * sizeof(float);
}

// What the op moves through a mailbox, or 0.
static int mailed_activation(const Op *op) {
    if (!op_is(op, OP_HANDS_OVER) || op->hand_over.is_direct) return 0;
    return op->kind == OP_SEND ? op->input : op->output;
}

size_t gpu_lay_out_mailboxes(Gpu *gpu, uint8_t *pinned) {
    const Program *program = gpu->program;
    size_t size_bytes = 0;
    for (int activation = 1; activation < program->activation_count; activation++) {
        int op = 0;
        while (op < program->op_count && mailed_activation(&program->ops[op]) != activation) op++;
        if (op == program->op_count) continue;
        int row_count =
            capacity_row_count(&gpu->capacity, program->activations[activation].selected);
        size_t own_bytes = rows_bytes(gpu, activation, row_count);
        if (pinned) gpu->mailboxes[activation] = memset(pinned + size_bytes, 0, own_bytes);
        size_bytes += own_bytes;
    }
    return size_bytes;
}

void gpu_queue_hand_overs(Gpu *gpu, const Batch *batch, OpKind kind) {
    for (int i = batch->first_op; i < batch->end_op; i++) {
        const Op *op = &gpu->program->ops[i];
        int activation = op->kind == kind ? mailed_activation(op) : 0;
        if (!activation || !batch_row_count(batch, op)) continue;
        size_t size_bytes = rows_bytes(gpu, activation, batch_row_count(batch, op));
        GpuAddress values = gpu->activations[activation].values;
        if (kind == OP_SEND) {
            gpu->driver->copy_from(gpu->context, COMPUTE_LANE, gpu->mailboxes[activation], values,
                                   size_bytes);
        } else {
            gpu->driver->copy_to(gpu->context, COMPUTE_LANE, values, gpu->mailboxes[activation],
                                 size_bytes);
        }
    }
}

Mailbox gpu_mailbox(Device *device, int activation) {
    const Gpu *gpu = (Gpu *)device;
    return (Mailbox){gpu->mailboxes[activation], (size_t)row_stride(gpu_width(gpu, activation))};
}

static void copy_across(Gpu *gpu, GpuAddress to, Gpu *source, GpuAddress from, size_t size_bytes) {
    gpu->driver->copy_across(gpu->context, to, source->context, from, size_bytes);
    gpu->driver->finish(gpu->context, COMPUTE_LANE);
}

// Some boards offer such copies and then lose their bytes without a word.
static bool copy_arrives(Gpu *gpu, Gpu *source) {
    Error error;
    Allocation from = {0}, to = {0};
    uint64_t *sent = gpu_allocate_pinned(source, TRIAL_BYTES, "a trial", &error);
    uint64_t *got = gpu_allocate_pinned(gpu, TRIAL_BYTES, "a trial", &error);
    bool ok = sent && got && gpu_allocate(source, &from, TRIAL_BYTES, "a trial", &error) &&
              gpu_allocate(gpu, &to, TRIAL_BYTES, "a trial", &error);
    if (ok) {
        uint64_t random = (uint64_t)(clock_seconds() * 1e9); // or an earlier trial's might be there
        for (size_t i = 0; i < TRIAL_BYTES / sizeof *sent; i++) sent[i] = random_next(&random);
        source->driver->copy_to(source->context, COMPUTE_LANE, from.address, sent, TRIAL_BYTES);
        source->driver->finish(source->context, COMPUTE_LANE);
        copy_across(gpu, to.address, source, from.address, TRIAL_BYTES);
        gpu->driver->copy_from(gpu->context, COMPUTE_LANE, got, to.address, TRIAL_BYTES);
        gpu->driver->finish(gpu->context, COMPUTE_LANE);
        ok = !memcmp(sent, got, TRIAL_BYTES);
        if (!ok)
            log_warning("a copy from %s to %s did not arrive, so they go through host memory",
                        source->card->name, gpu->card->name);
    }
    gpu_release(source, &from);
    gpu_release(gpu, &to);
    gpu_release_pinned(source, sent);
    gpu_release_pinned(gpu, got);
    return ok;
}

bool gpu_reaches(Device *device, Device *other) {
    Gpu *gpu = (Gpu *)device, *source = (Gpu *)other;
    return other->functions == device->functions && source->driver == gpu->driver &&
           gpu->driver->reach && !gpu_goes_without("peer") &&
           gpu->driver->reach(gpu->context, source->context) && copy_arrives(gpu, source);
}

void gpu_pull(Device *device, Device *other, int activation, int row_count) {
    Gpu *gpu = (Gpu *)device, *source = (Gpu *)other;
    copy_across(gpu, gpu->activations[activation].values, source,
                source->activations[activation].values, rows_bytes(gpu, activation, row_count));
}
