#include "tests/kernel/rig.h"

#include <math.h>
#include <stdlib.h>

#include "base/common.h"
#include "kernels/formats/blocks.h"
#include "kernels/gpu/state.h"
#include "kernels/registry/registry.h"
#include "tests/kernel/emulated_avx512.h"
#include "tests/support/devices.h"
#include "tests/support/testing.h"

Workers *rig_workers;

bool rig_takes(Format format) {
    if (format == FORMAT_FP8) {
        DeviceEntry entry;
        for (int i = 0; devices_next(&i, &entry);) {
            if (device_takes_fp8(entry.name)) return true;
        }
        return false;
    }
    return format_has_encoder(format) || !getenv("PAGODA_TEST_FEW_FORMATS");
}

void rig_require_fp8(void) {
    if (rig_takes(FORMAT_FP8)) return;
    print_message("only CUDA has FP8 and FP4; the tests of its emulator run this\n");
    skip();
}

void rig_start(Rig *rig, uint64_t seed) {
    *rig = (Rig){.random = seed};
    rig->program =
        (Program){rig->ops,          rig->weights,          rig->activations, &rig->layer,
                  .weight_count = 1, .activation_count = 1, .group_count = 1};
}

void rig_end(Rig *rig) {
    for (int i = 0; i < rig->device_count; i++) device_close(rig->devices[i]);
    arena_free(&rig->arena);
}

float *rig_numbers(Rig *rig, size_t count, float magnitude) {
    float *numbers = ARENA_NEW(&rig->arena, float, count);
    for (size_t i = 0; i < count; i++)
        numbers[i] = (float)(2 * random_unit(&rig->random) - 1) * magnitude;
    return numbers;
}

float *rig_numbers_for(Rig *rig, size_t count, Format format) {
    float *numbers = rig_numbers(rig, count, 1);
    float unit = format == FORMAT_BF16 ? BF16_ROUNDOFF : format == FORMAT_F16 ? F16_ROUNDOFF : 0;
    for (size_t i = 0; unit && i < count; i++) numbers[i] = roundf(numbers[i] / unit) * unit;
    // Blocks differ in their scales. FP8's follows from the first number. FP4's numbers have one
    // size, since the reference rounds them to int8.
    size_t block_width = FORMATS[format].block_width;
    for (size_t i = 0; (format == FORMAT_FP8 || format == FORMAT_MXFP4) && i < count; i++) {
        uint64_t block = i / block_width;
        float code =
            i % block_width ? e4m3_widen(e4m3_narrow(numbers[i] * E4M3_LARGEST)) : E4M3_LARGEST;
        numbers[i] = ldexpf(format == FORMAT_FP8 ? code / 512 : roundf(numbers[i]),
                            -(int)(random_next(&block) % 3));
    }
    return numbers;
}

int rig_weight(Rig *rig, Weight weight, const float *values) {
    int index = rig->program.weight_count++;
    rig->weights[index] = weight;
    rig->weight_data[index] = arena_allocate(&rig->arena, weight_bytes(&weight), 1);
    format_imitate(weight.format, values, (size_t)weight.row_count * weight.width,
                   rig->weight_data[index]);
    return index;
}

int rig_vector(Rig *rig, int width, float magnitude) {
    return rig_weight(rig, (Weight){WEIGHT_VECTOR, FORMAT_F32, 1, width},
                      rig_numbers(rig, width, magnitude));
}

int rig_activation(Rig *rig, int width) {
    rig->activations[rig->program.activation_count] = (Activation){width, false};
    return rig->program.activation_count++;
}

int rig_input(Rig *rig, const float *table, int row_count, int width) {
    int output = rig_activation(rig, width);
    int weight = rig_weight(rig, (Weight){WEIGHT_MATRIX, FORMAT_F32, row_count, width}, table);
    rig_op(rig, (Op){OP_EMBED, .output = output, .embed.table = weight});
    return output;
}

void rig_op(Rig *rig, Op op) {
    rig->ops[rig->program.op_count++] = op;
}

// An op may find anything in its output, and past a row's end, where buffers are used again.
static void rig_spoil_activations(const Rig *rig, Device *device, const Capacity *capacity) {
    for (int i = 1; i < rig->program.activation_count; i++) {
        Mailbox own = device->functions->mailbox(device, i);
        size_t row_count = capacity_row_count(capacity, rig->activations[i].selected);
        memset(own.rows, 0xff, row_count * own.stride * sizeof(float));
    }
}

static void rig_add_device(Rig *rig, Device *device, const Capacity *capacity) {
    Error error;
    assert_non_null(device);
    assert_true(device->functions->prepare(device, &rig->program, capacity, &error));
    for (int i = 1; i < rig->program.weight_count; i++) {
        device->functions->upload(device, i, 0, rig->weights[i].row_count, rig->weight_data[i]);
    }
    assert_true(device_resume(device, &error));
    if (!device->card) rig_spoil_activations(rig, device, capacity);
    rig->devices[rig->device_count++] = device;
}

static bool rig_has(const Rig *rig, Format format) {
    for (int i = 1; i < rig->program.weight_count; i++) {
        if (rig->weights[i].format == format) return true;
    }
    return false;
}

static void rig_add_with_twins(Rig *rig, Device *device, const Capacity *capacity) {
    rig_add_device(rig, device, capacity);
    GpuFeatures features = rig_features(rig, rig->device_count - 1);
    if (!features) return;
    Card *card = ((Gpu *)rig->devices[rig->device_count - 1])->card;
    if (rig->has_untiled_twins && features & FEATURE_TILES) {
        Device *twin = (Device *)gpu_create(card, features & ~FEATURE_TILES, &(Error){0});
        rig_add_device(rig, twin, capacity);
        assert_string_equal(twin->numerics, device->numerics); // so their bits are compared
    }
    if (rig->has_fp4_twins && card->facts.features & ~features & FEATURE_FP4)
        rig_add_with_twins(rig, (Device *)gpu_create(card, features | FEATURE_FP4, &(Error){0}),
                           capacity);
}

void rig_open(Rig *rig, Capacity capacity) {
    Error error;
    rig_add_device(rig, device_open("reference", rig_workers, &error), &capacity);
    DeviceEntry entry;
    for (int i = 0; devices_next(&i, &entry);) {
        if (rig_has(rig, FORMAT_FP8) && !device_takes_fp8(entry.name)) continue;
        Device *device = device_open(entry.name, rig_workers, &error);
        if (!device) fail_msg("%s", error.message);
        rig_add_with_twins(rig, device, &capacity);
#ifdef __x86_64__
        // Few rows, and all but the int8 and BF16 matmuls, go through its AVX-512 kernels.
        static const CpuVariant emulated = {"emulated cpu:amx",
                                            .kernels = &CPU_KERNELS_EMULATED_AVX512,
                                            cpu_amend_for_emulated_amx};
        if (!strcmp(entry.name, "cpu:avx2"))
            rig_add_device(rig, cpu_open(&emulated, rig_workers, &error), &capacity);
#endif
    }
}

GpuFeatures rig_features(const Rig *rig, int device) {
    return rig->devices[device]->card ? ((const Gpu *)rig->devices[device])->features : 0;
}

void rig_run(Rig *rig, int device, Run *runs, int run_count, Sample *samples) {
    Batch batch = {runs, run_count, .samples = samples};
    for (int i = 0; i < run_count; i++) {
        batch.row_count += runs[i].row_count;
        batch.output_count += runs[i].output_count;
    }
    Error error;
    assert_true(device_run(rig->devices[device], &batch, NULL, &error));
}

void rig_run_everywhere(Rig *rig, Run run) {
    for (int device = 0; device < rig->device_count; device++) rig_run(rig, device, &run, 1, NULL);
}

// What follows a plus in a CPU's numerics is about BF16 alone.
static bool rig_expects_same_bits(const Rig *rig, const Device *first, const Device *second) {
    const char *ends = first->card || rig_has(rig, FORMAT_BF16) ? "" : "+";
    size_t length = strcspn(first->numerics, ends);
    return length == strcspn(second->numerics, ends) &&
           !strncmp(first->numerics, second->numerics, length);
}

void rig_compare(Rig *rig, int activation, int row_count, double host_tolerance) {
    size_t width = (size_t)rig->activations[activation].width;
    float *rows = ARENA_NEW(&rig->arena, float, rig->device_count *width);
    for (int row = 0; row < row_count; row++) {
        for (int i = 0; i < rig->device_count; i++) {
            Device *device = rig->devices[i];
            float *values = rows + i * width;
            double tolerance = host_tolerance + (device->card ? rig->halves_tolerance : 0);
            device->functions->read(device, activation, row, values);
            for (size_t k = 0; k < width; k++) {
                if (fabs((double)values[k] - rows[k]) <= tolerance) continue;
                if (rig->allows_nan && isnan(values[k]) && isnan(rows[k])) {
                    values[k] = NAN; // its other bits are left open
                    continue;
                }
                fail_msg("%s: row %d of %d, column %zu of %zu is %.9g, not %.9g within %.3g",
                         device->name, row, row_count, k, width, values[k], rows[k], tolerance);
            }
            if (i && rig_expects_same_bits(rig, device, rig->devices[i - 1])) {
                assert_memory_equal(values, values - width, width * sizeof(float));
            }
        }
    }
}

const float *rig_read(Rig *rig, int device, int activation, int row_count) {
    size_t width = (size_t)rig->activations[activation].width;
    float *rows = ARENA_NEW(&rig->arena, float, width *row_count);
    for (int row = 0; row < row_count; row++)
        rig->devices[device]->functions->read(rig->devices[device], activation, row,
                                              rows + row * width);
    return rows;
}

void rig_expect_bits(Rig *rig, int index, int activation, int first_row, int row_count,
                     const float *expected) {
    Device *device = rig->devices[index];
    size_t width = (size_t)rig->activations[activation].width, size_bytes = width * sizeof(float);
    void *values = ARENA_NEW(&rig->arena, float, width);
    for (int row = 0; row < row_count; row++) {
        device->functions->read(device, activation, first_row + row, values);
        if (memcmp(values, expected + row * width, size_bytes) != 0) {
            fail_msg("%s: row %d of activation %d has other bits in this batch", device->name,
                     first_row + row, activation);
        }
    }
}

const int32_t *rig_counting(Rig *rig, int count) {
    int32_t *numbers = ARENA_NEW(&rig->arena, int32_t, count);
    for (int i = 0; i < count; i++) numbers[i] = i;
    return numbers;
}
