// Runs a batch: one copy to the card, a recording for the rows and one for the outputs, and one
// copy back. A recording is made when its bucket is first needed.
#include "kernels/gpu/state.h"

enum { LEAST_RECORD_BYTES = 256 << 10, MOST_RECORD_BYTES = 1 << 30 };

void gpu_forget_steps(Gpu *gpu) {
    for (int i = 0; gpu->recordings && i < gpu->program->op_count * BUCKET_COUNT; i++) {
        GpuRecording **recording = &gpu->recordings[i / BUCKET_COUNT][i % BUCKET_COUNT];
        if (*recording) gpu->driver->forget(gpu->context, *recording);
        *recording = NULL;
    }
    gpu_release(gpu, &gpu->record);
    for (Flight *flight = gpu->flights; flight < gpu->flights + FLIGHT_COUNT; flight++) {
        gpu_release_pinned(gpu, flight->record);
        flight->record = NULL;
    }
}

// Penalties and masks for every stream could take a hundred times what a batch mostly needs.
static bool step_make_room(Gpu *gpu, Error *error) {
    if (gpu->next_record.failed || gpu->next_record.size > MOST_RECORD_BYTES) {
        buffer_free(&gpu->next_record);
        return error_memory(error);
    }
    if (gpu->next_record.size <= gpu->record.size_bytes) return true;
    gpu->driver->finish(gpu->context, COMPUTE_LANE);
    gpu_forget_steps(gpu);
    size_t size_bytes = MAX(2 * gpu->next_record.size, (size_t)LEAST_RECORD_BYTES);
    for (Flight *flight = gpu->flights; flight < gpu->flights + FLIGHT_COUNT; flight++) {
        flight->record = gpu_allocate_pinned(gpu, size_bytes, "a batch", error);
        if (!flight->record) return false;
    }
    return gpu_allocate(gpu, &gpu->record, size_bytes, "a batch", error);
}

// A stage's ops on rows, or those on outputs.
typedef struct {
    int first_op, end_op, bucket;
    GpuRecording **recording;
} Part;

// Without ops if the batch has nothing for them.
static Part step_part(Gpu *gpu, const Batch *batch, bool selected) {
    int count = selected ? batch->output_count : batch->row_count, bucket = 0;
    while (1 << bucket < count) bucket++;
    int first_op = batch->first_op, end_op = batch_end_op(batch, gpu->program);
    int middle = MAX(first_op, MIN(gpu_pass(gpu, batch)->first_selected_op, end_op));
    *(selected ? &first_op : &end_op) = middle;
    return (Part){first_op, count ? end_op : first_op, bucket, &gpu->recordings[first_op][bucket]};
}

static bool part_record(Gpu *gpu, Part part, Error *error) {
    if (*part.recording || part.first_op == part.end_op) return true;
    Buffer launches = {0};
    for (int op = part.first_op; op < part.end_op;) {
        Bundle bundle = gpu_plan_bundle(gpu, op, 1 << part.bucket);
        buffer_append(&launches, bundle.launches, bundle.launch_count * sizeof(GpuLaunch));
        op += bundle.op_count;
    }
    bool ok = !launches.failed || error_memory(error);
    if (ok) {
        *part.recording = gpu->driver->record(gpu->context, BUFFER_ITEMS(&launches, GpuLaunch),
                                              (int)BUFFER_COUNT(&launches, GpuLaunch));
    }
    buffer_free(&launches);
    return ok && gpu_is_sound(gpu, error) &&
           (*part.recording ||
            error_set(error, ERROR_MEMORY, "%s has no memory to record a step", gpu->card->name));
}

static void part_replay(Gpu *gpu, Part part, const Batch *batch, Profile *profile) {
    if (part.first_op < part.end_op)
        gpu->driver->replay(gpu->context, *part.recording, gpu->next_load);
    for (int op = part.first_op; profile && op < part.end_op; op++)
        profile_add(profile, gpu->program, &gpu->program->ops[op], batch, 0);
}

// Ops that share a launch share its time by the size of their weights.
static void bundle_add_seconds(const Program *program, const Op *first, int op_count,
                               double seconds, const Batch *batch, Profile *profile) {
    double sizes[MATMUL_MOST_PRODUCTS], total = 0;
    for (int i = 0; i < op_count; i++) {
        sizes[i] = op_count > 1
                       ? (double)weight_bytes(&program->weights[first[i].matmul.matrix.weight])
                       : 1;
        total += sizes[i];
    }
    for (int i = 0; i < op_count; i++)
        profile_add(profile, program, &first[i], batch, seconds * sizes[i] / total);
}

// Launches the bundles one by one, with a mark before each, and waits for them.
static void part_time(Gpu *gpu, Part part, const Batch *batch, Profile *profile) {
    const GpuDriver *driver = gpu->driver;
    for (int op = part.first_op; op < part.end_op;) {
        Bundle bundle = gpu_plan_bundle(gpu, op, 1 << part.bucket);
        driver->mark(gpu->context, FLIGHT_COUNT + op);
        for (int i = 0; i < bundle.launch_count; i++)
            driver->launch(gpu->context, &bundle.launches[i], gpu->next_load);
        op += bundle.op_count;
    }
    driver->mark(gpu->context, FLIGHT_COUNT + part.end_op);
    driver->finish(gpu->context, COMPUTE_LANE);
    for (int op = part.first_op, count; op < part.end_op; op += count) {
        count = gpu_plan_bundle(gpu, op, 1).op_count;
        double seconds =
            driver->seconds_between(gpu->context, FLIGHT_COUNT + op, FLIGHT_COUNT + op + count);
        bundle_add_seconds(gpu->program, &gpu->program->ops[op], count, seconds, batch, profile);
    }
}

bool gpu_submit(Device *device, Batch *batch, Profile *profile, Error *error) {
    Gpu *gpu = (Gpu *)device;
    const GpuDriver *driver = gpu->driver;
    Part parts[] = {step_part(gpu, batch, false), step_part(gpu, batch, true)};
    bool starts = batch_is_new(batch); // later stages find the record on the card
    if (starts) gpu_write_record(gpu, batch);
    if ((starts && !step_make_room(gpu, error)) || !part_record(gpu, parts[0], error) ||
        !part_record(gpu, parts[1], error))
        return false;

    int number = (int)(gpu->submitted_count++ % FLIGHT_COUNT);
    const Flight *flight = &gpu->flights[number];
    if (starts) {
        size_t size_bytes = gpu->next_record.size;
        memcpy(flight->record, gpu->next_record.data, size_bytes);
        driver->copy_to(gpu->context, COMPUTE_LANE, gpu->record.address, flight->record,
                        size_bytes);
    }
    gpu_queue_hand_overs(gpu, batch, OP_RECEIVE);
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        (profile && profile->times_ops ? part_time : part_replay)(gpu, parts[i], batch, profile);
    gpu_queue_hand_overs(gpu, batch, OP_SEND);
    if (batch->output_count &&
        gpu->program->ops[batch_end_op(batch, gpu->program) - 1].kind == OP_SAMPLE) {
        driver->copy_from(gpu->context, COMPUTE_LANE, flight->samples, gpu->samples,
                          batch->output_count * sizeof(Sample));
    }
    driver->mark(gpu->context, number);
    return gpu_is_sound(gpu, error);
}

bool gpu_wait(Device *device, Batch *batch, Error *error) {
    Gpu *gpu = (Gpu *)device;
    int number = (int)(gpu->waited_count++ % FLIGHT_COUNT);
    gpu->driver->wait(gpu->context, number);
    if (!gpu_is_sound(gpu, error)) return false;
    for (int i = 0; i < batch->output_count; i++)
        batch->samples[i] = gpu->flights[number].samples[i];
    return true;
}
