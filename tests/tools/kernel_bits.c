// Runs the trial program on each CPU variant that this processor has. It prints a line for each op:
// the variant, its numerics, the op, and a hash of the results. It needs only the C library.
#include <inttypes.h>
#include <stdio.h>

#include "kernels/cpu/cpu.h"
#include "kernels/gpu/trial.h"

// Between them they have every size of tile.
static const TrialRows CUTS[] = {{0, 1}, {1, 2}, {3, 3}, {6, 4}, {10, 5}, {15, 21}};

static uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t count) {
    for (size_t i = 0; i < count; i++) hash = (hash ^ ((const uint8_t *)bytes)[i]) * 0x100000001b3;
    return hash;
}

static bool hash_rows(Trial *trial, Device *device, TrialRows rows, uint64_t *hashes,
                      Error *error) {
    Sample sample;
    if (!trial_run(trial, device, rows, &sample, error)) return false;
    for (const Op *op = trial->ops; op < trial->ops + trial->program.op_count; op++, hashes++) {
        if (op->kind == OP_SAMPLE) *hashes = hash_bytes(*hashes, &sample, sizeof sample);
        for (int row = 0; trial_has_result(trial, op) && row < rows.row_count; row++) {
            device->functions->read(device, op->output, row, trial->values);
            *hashes = hash_bytes(*hashes, trial->values,
                                 trial->activations[op->output].width * sizeof(float));
        }
    }
    return true;
}

static bool print_bits(const CpuVariant *variant, CacheType type, Workers *workers, Error *error) {
    static Trial trial;
    trial = (Trial){0};
    trial_build(&trial, type != CACHE_Q8, type);
    uint64_t hashes[TRIAL_MOST] = {0};
    Device *device = cpu_open(variant, workers, error);
    bool ok = device && trial_load(&trial, device, error);
    for (size_t i = 0; ok && i < COUNT_OF(CUTS); i++)
        ok = hash_rows(&trial, device, CUTS[i], hashes, error);
    for (int i = 0; ok && i < trial.program.op_count; i++) {
        const Op *op = &trial.ops[i];
        printf("%s,%s,%s %s %s,%" PRIx64 "\n", variant->name, device->numerics, OPS[op->kind].name,
               op_format_name(&trial.program, op), CACHE_TYPE_NAMES[type], hashes[i]);
    }
    device_close(device);
    return ok;
}

int main(void) {
    Error error;
    Workers *workers = workers_create(1, &error);
    bool ok = workers != NULL;
    for (const CpuVariant *variant = CPU_VARIANTS; variant < CPU_VARIANTS + CPU_VARIANT_COUNT;
         variant++) {
        for (CacheType type = CACHE_Q8; ok && variant->available() && type < CACHE_TYPE_COUNT;
             type++)
            ok = print_bits(variant, type, workers, &error);
    }
    if (!ok) fprintf(stderr, "%s\n", error.message);
    workers_destroy(workers);
    return !ok;
}
