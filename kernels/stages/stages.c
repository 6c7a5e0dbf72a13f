#include "kernels/stages/stages.h"

#include <stdlib.h>

#include "kernels/stages/chunks.h"
#include "kernels/stages/cut.h"

typedef struct {
    Device device;
    Device *devices[MAX_SHARES];
    int count, chunk_count;
    Arena arena;

    Cut cut;
    int most_rows;
    size_t page_bytes[MAX_SHARES]; // a page is those of the devices, one after another
    Batch *chunks;
    Run *runs;
    Mailbox stash; // the features, for all rows of a batch
} Stages;

#define FOR_STAGE_OPS(op, stages, stage)                                                           \
    for (Op * (op) = (stages)->cut.ops[(stage)->device] + (stage)->first_op;                       \
         (op) < (stages)->cut.ops[(stage)->device] + (stage)->end_op; (op)++)

// ---- Preparing ----

static void stage_make_direct(Stages *stages, const Stage *stage, OpKind kind) {
    FOR_STAGE_OPS (op, stages, stage) {
        if (op->kind == kind) op->hand_over.is_direct = !op->hand_over.stash;
    }
}

// Only in a chain, where all that a stage sends goes to the next.
static void stages_find_direct_ways(Stages *stages, const CutPass *pass) {
    for (int index = 1; pass->is_chain && index < pass->stage_count; index++) {
        const Stage *to = &pass->stages[index], *from = to - 1;
        Device *taker = stages->devices[to->device];
        if (!taker->functions->reaches ||
            !taker->functions->reaches(taker, stages->devices[from->device]))
            continue;
        stage_make_direct(stages, to, OP_RECEIVE);
        stage_make_direct(stages, from, OP_SEND);
    }
}

static bool stages_prepare(Device *device, const Program *program, const Capacity *capacity,
                           Error *error) {
    Stages *stages = (Stages *)device;
    stages->most_rows = capacity->row_count;
    stages->chunks = ARENA_NEW(&stages->arena, Batch, stages->chunk_count);
    size_t run_count = 2 * (size_t)capacity->row_count;
    stages->runs = ARENA_NEW(&stages->arena, Run, run_count + stages->chunk_count);
    if (!stages->chunks || !stages->runs) return error_memory(error);
    if (!cut_program(&stages->cut, program, device->op_devices, stages->count, &stages->arena,
                     error))
        return false;
    size_t width = (size_t)program->activations[stages->cut.features].width;
    stages->stash = (Mailbox){ARENA_NEW(&stages->arena, float, width * capacity->row_count), width};
    if (!stages->stash.rows) return error_memory(error);
    for (size_t i = 0; i < COUNT_OF(stages->cut.passes); i++)
        stages_find_direct_ways(stages, &stages->cut.passes[i]);
    Capacity each = cut_capacity(capacity, stages->chunk_count);
    for (int i = 0; i < stages->count; i++) {
        Device *member = stages->devices[i];
        stages->page_bytes[i] =
            member->functions->footprint(member, &stages->cut.shares[i], &each).page_bytes;
        if (!member->functions->prepare(member, &stages->cut.shares[i], &each, error)) return false;
    }
    return true;
}

static void stages_upload(Device *device, int weight, int first_row, int row_count,
                          const void *rows) {
    Stages *stages = (Stages *)device;
    for (int i = 0; i < stages->count; i++) {
        if (!stages->cut.shares[i].weights[weight].width) continue;
        stages->devices[i]->functions->upload(stages->devices[i], weight, first_row, row_count,
                                              rows);
    }
}

// ---- Sleeping ----

static bool stages_suspend_first(Stages *stages, int count, Error *error) {
    for (int i = 0; i < count; i++) {
        Device *member = stages->devices[i];
        if (member->functions->suspend && !member->functions->suspend(member, error)) return false;
    }
    return true;
}

static bool stages_suspend(Device *device, Error *error) {
    return stages_suspend_first((Stages *)device, ((Stages *)device)->count, error);
}

static bool stages_resume(Device *device, Error *error) {
    Stages *stages = (Stages *)device;
    for (int i = 0; i < stages->count; i++) {
        if (device_resume(stages->devices[i], error)) continue;
        // Those before it must leave their cards again, or else all are only fit to close.
        if (error->kind != ERROR_DEVICE && !stages_suspend_first(stages, i, &(Error){0}))
            error->kind = ERROR_DEVICE;
        return false;
    }
    return true;
}

// ---- Steps ----

static void copy_rows(Mailbox to, int to_row, Mailbox from, int from_row, int row_count,
                      int width) {
    for (int i = 0; i < row_count; i++) {
        memcpy(to.rows + (to_row + i) * to.stride, from.rows + (from_row + i) * from.stride,
               width * sizeof(float));
    }
}

// Between the stash and the mailbox of an op that has it. Output k has row k of the stash.
static void stage_use_stash(const Stages *stages, const Stage *stage, const Op *op,
                            const Batch *chunk) {
    Device *member = stages->devices[stage->device];
    Mailbox own = member->functions->mailbox(member, op->input ?: op->output);
    int width = (int)stages->stash.stride, row = 0;
    if (op->selected) {
        copy_rows(stages->stash, 0, own, 0, chunk->output_count, width);
        return;
    }
    for (const Run *run = chunk->runs; run < chunk->runs + chunk->run_count; run++) {
        if (op->kind == OP_SEND) {
            copy_rows(stages->stash, run->recalled_row, own, row, run->row_count, width);
        } else {
            copy_rows(own, row, stages->stash, run->recalled_row, run->row_count, width);
        }
        row += run->row_count;
    }
}

static void stage_take_inputs(const Stages *stages, const Stage *stage, const Batch *chunk) {
    Device *taker = stages->devices[stage->device];
    const Program *share = &stages->cut.shares[stage->device];
    FOR_STAGE_OPS (op, stages, stage) {
        if (op->kind != OP_RECEIVE) break;
        Device *source = stages->devices[stages->cut.sources[stage->device][op - share->ops]];
        int row_count = batch_row_count(chunk, op);
        if (op->hand_over.stash) {
            stage_use_stash(stages, stage, op, chunk);
        } else if (!op->hand_over.is_direct) {
            copy_rows(taker->functions->mailbox(taker, op->output), 0,
                      source->functions->mailbox(source, op->output), 0, row_count,
                      share->activations[op->output].width);
        } else if (row_count) {
            taker->functions->pull(taker, source, op->output, row_count);
        }
    }
}

static bool stage_finish(const Stages *stages, const Stage *stage, Batch *chunk, Error *error) {
    Device *member = stages->devices[stage->device];
    if (member->functions->wait && !member->functions->wait(member, chunk, error)) return false;
    FOR_STAGE_OPS (op, stages, stage) {
        if (op->kind == OP_SEND && op->hand_over.stash) stage_use_stash(stages, stage, op, chunk);
    }
    return true;
}

// Some stages of the pass work at once, each on the chunk that has come that far. Later ones start
// first, so that each has taken its inputs before the one before it makes the next.
static bool stages_tick(Stages *stages, const CutPass *pass, Batch *chunks, int chunk_count,
                        int tick, Profile *profile, Error *error) {
    bool ok = true;
    int first = MAX(0, tick - chunk_count + 1), last = MIN(tick, pass->stage_count - 1);
    int started = last + 1;
    for (; ok && started > first; started -= ok) {
        const Stage *stage = &pass->stages[started - 1];
        Device *member = stages->devices[stage->device];
        Batch *chunk = &chunks[tick - started + 1];
        chunk->first_op = stage->first_op, chunk->end_op = stage->end_op;
        chunk->is_new = stage->is_new;
        stage_take_inputs(stages, stage, chunk);
        ok = member->functions->submit(member, chunk, profile ? &profile[stage->device] : NULL,
                                       error);
    }
    for (int index = started; index <= last; index++) {
        Error problem;
        if (stage_finish(stages, &pass->stages[index], &chunks[tick - index], &problem)) continue;
        *error = problem;
        ok = false;
    }
    return ok;
}

static bool stages_submit(Device *device, Batch *batch, Profile *profile, Error *error) {
    Stages *stages = (Stages *)device;
    const CutPass *pass = &stages->cut.passes[batch->first_op != 0];
    int count =
        chunks_cut(batch, stages->most_rows, stages->chunk_count, stages->chunks, stages->runs);
    int together = pass->is_chain ? count : 1;
    for (Batch *chunks = stages->chunks; chunks < stages->chunks + count; chunks += together) {
        for (int tick = 0; tick < together + pass->stage_count - 1; tick++) {
            if (!stages_tick(stages, pass, chunks, together, tick, profile, error)) return false;
        }
    }
    return true;
}

// Only the last stage has whole results, such as the logits.
static bool stages_read(Device *device, int activation, int row, float *values) {
    const Stages *stages = (Stages *)device;
    Device *last = stages->devices[stages->cut.stages[stages->cut.stage_count - 1].device];
    return last->functions->read(last, activation, row, values);
}

// ---- Pages ----

static bool stages_copy_out(Device *device, int32_t page, void *bytes) {
    const Stages *stages = (Stages *)device;
    for (int i = 0; i < stages->count; bytes = (char *)bytes + stages->page_bytes[i++]) {
        Device *member = stages->devices[i];
        if (stages->page_bytes[i] && !member->functions->copy_out(member, page, bytes))
            return false;
    }
    return true;
}

static bool stages_copy_in(Device *device, int32_t page, const void *bytes) {
    const Stages *stages = (Stages *)device;
    for (int i = 0; i < stages->count; bytes = (const char *)bytes + stages->page_bytes[i++]) {
        Device *member = stages->devices[i];
        if (stages->page_bytes[i] && !member->functions->copy_in(member, page, bytes)) return false;
    }
    return true;
}

// ---- Opening and closing ----

static void stages_close(Device *device) {
    Stages *stages = (Stages *)device;
    for (int i = 0; i < stages->count; i++) device_close(stages->devices[i]);
    arena_free(&stages->arena);
    free(stages);
}

static const char *stages_numerics(Stages *stages) {
    const char *numerics = "stages 1";
    for (int i = 0; numerics && i < stages->count; i++)
        numerics = arena_printf(&stages->arena, "%s; %s", numerics, stages->devices[i]->numerics);
    return numerics;
}

Device *stages_open(Device *const *devices, int count, const uint8_t *op_devices, int op_count,
                    int chunk_count, Error *error) {
    static const DeviceFunctions functions = {
        .prepare = stages_prepare,
        .upload = stages_upload,
        .resume = stages_resume,
        .submit = stages_submit,
        .copy_out = stages_copy_out,
        .copy_in = stages_copy_in,
        .suspend = stages_suspend,
        .read = stages_read,
        .close = stages_close,
    };
    Stages *stages = malloc(sizeof *stages);
    if (!stages) {
        for (int i = 0; i < count; i++) device_close(devices[i]);
        error_memory(error);
        return NULL;
    }
    *stages = (Stages){{&functions, "stages"}, .count = count, .chunk_count = chunk_count};
    memcpy(stages->devices, devices, count * sizeof(Device *));
    stages->device.op_devices = (const uint8_t *)arena_copy(
        &stages->arena, (Text){(const char *)op_devices, (size_t)op_count});
    if (stages->device.op_devices) stages->device.numerics = stages_numerics(stages);
    if (stages->device.numerics) return &stages->device;
    stages_close(&stages->device);
    error_memory(error);
    return NULL;
}
