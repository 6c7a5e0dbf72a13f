// The reference device's memory, and its loop over the ops.
#include <assert.h>
#include <stdlib.h>

#include "base/common.h"
#include "kernels/reference/reference.h"

static Footprint reference_footprint(const Device *device, const Program *program,
                                     const Capacity *capacity) {
    (void)device;
    return footprint_on_host(program, capacity,
                             program_lay_out_page(program, reference_layer_bytes, NULL));
}

static bool reference_prepare(Device *device, const Program *program, const Capacity *capacity,
                              Error *error) {
    Reference *reference = (Reference *)device;
    Arena *arena = &reference->arena;
    reference->program = program;
    reference->weights = ARENA_NEW(arena, uint8_t *, program->weight_count);
    reference->activations = ARENA_NEW(arena, float *, program->activation_count);
    reference->layer_offsets = ARENA_NEW(arena, size_t, program->cache_layer_count);
    if (!reference->weights || !reference->activations || !reference->layer_offsets) {
        return error_memory(error);
    }
    for (int i = 1; i < program->weight_count; i++) {
        reference->weights[i] = ARENA_NEW(arena, uint8_t, weight_bytes(&program->weights[i]));
        if (!reference->weights[i]) return error_memory(error);
    }
    size_t widest = (size_t)MAX(capacity->context_size, program_memory_size(program));
    for (int i = 1; i < program->activation_count; i++) {
        const Activation *activation = &program->activations[i];
        size_t row_count = capacity_row_count(capacity, activation->selected);
        reference->activations[i] = ARENA_NEW(arena, float, row_count * activation->width);
        if (!reference->activations[i]) return error_memory(error);
        widest = MAX(widest, (size_t)activation->width);
    }
    reference->page_bytes =
        program_lay_out_page(program, reference_layer_bytes, reference->layer_offsets);
    reference->pages = ARENA_NEW(arena, uint8_t, reference->page_bytes * capacity->page_count);
    reference->rows = ARENA_NEW(arena, Row, capacity->row_count);
    reference->output_rows = ARENA_NEW(arena, int, capacity->output_count);
    reference->decoded = ARENA_NEW(arena, float, widest);
    reference->numbers = ARENA_NEW(arena, double, widest);
    reference->candidates = ARENA_NEW(arena, ReferenceCandidate, widest);
    for (size_t i = 0; i < COUNT_OF(reference->samples); i++) {
        reference->samples[i] = ARENA_NEW(arena, Sample, capacity->output_count);
        if (!reference->samples[i]) return error_memory(error);
    }
    return (reference->pages && reference->rows && reference->output_rows && reference->decoded &&
            reference->numbers && reference->candidates) ||
           error_memory(error);
}

static void reference_upload(Device *device, int weight, int first_row, int row_count,
                             const void *rows) {
    Reference *reference = (Reference *)device;
    const Weight *shape = &reference->program->weights[weight];
    size_t row_bytes = format_row_bytes(shape->format, (size_t)shape->width);
    memcpy(reference->weights[weight] + first_row * row_bytes, rows, row_count * row_bytes);
}

static bool reference_submit(Device *device, Batch *batch, Profile *profile, Error *error) {
    (void)error;
    Reference *reference = (Reference *)device;
    const Program *program = reference->program;
    assert(reference->submitted_count - reference->waited_count < COUNT_OF(reference->samples));
    batch_list_rows(batch, reference->rows, reference->output_rows);
    const Op *end_op = program->ops + batch_end_op(batch, program);
    for (const Op *op = program->ops + batch->first_op; op < end_op; op++) {
        if (op_is(op, OP_HANDS_OVER)) continue;
        double start = clock_seconds();
        int row_count = batch_row_count(batch, op);
        for (int row = 0; row < row_count; row++) reference_compute(reference, op, row);
        if (profile && row_count) profile_add(profile, program, op, batch, clock_seconds() - start);
    }
    reference->submitted_count++;
    return true;
}

static bool reference_wait(Device *device, Batch *batch, Error *error) {
    (void)error;
    Reference *reference = (Reference *)device;
    assert(reference->waited_count < reference->submitted_count);
    const Sample *samples = reference_samples(reference, reference->waited_count++);
    for (int i = 0; i < batch->output_count; i++) batch->samples[i] = samples[i];
    return true;
}

static bool reference_copy_out(Device *device, int32_t page, void *bytes) {
    const Reference *reference = (Reference *)device;
    memcpy(bytes, reference_page(reference, page), reference->page_bytes);
    return true;
}

static bool reference_copy_in(Device *device, int32_t page, const void *bytes) {
    const Reference *reference = (Reference *)device;
    memcpy(reference_page(reference, page), bytes, reference->page_bytes);
    return true;
}

static bool reference_read(Device *device, int activation, int row, float *values) {
    Reference *reference = (Reference *)device;
    assert(reference->waited_count == reference->submitted_count);
    memcpy(values, reference_row(reference, activation, row),
           reference->program->activations[activation].width * sizeof(float));
    return true;
}

static Mailbox reference_mailbox(Device *device, int activation) {
    const Reference *reference = (Reference *)device;
    return (Mailbox){reference->activations[activation],
                     (size_t)reference->program->activations[activation].width};
}

static bool reference_measure(Device *device, DeviceLimits *limits, Error *error) {
    (void)device, (void)limits;
    return error_set(error, ERROR_UNSUPPORTED,
                     "the reference device is for checking, not for timing");
}

static void reference_close(Device *device) {
    arena_free(&((Reference *)device)->arena);
    free(device);
}

Device *reference_open(Error *error) {
    static const DeviceFunctions functions = {
        .footprint = reference_footprint,
        .prepare = reference_prepare,
        .upload = reference_upload,
        .submit = reference_submit,
        .wait = reference_wait,
        .copy_out = reference_copy_out,
        .copy_in = reference_copy_in,
        .read = reference_read,
        .mailbox = reference_mailbox,
        .measure = reference_measure,
        .close = reference_close,
    };
    Reference *reference = calloc(1, sizeof *reference);
    if (!reference) {
        error_memory(error);
        return NULL;
    }
    reference->device = (Device){&functions, "reference", "reference 1"};
    return &reference->device;
}
