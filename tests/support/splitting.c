#include "tests/support/splitting.h"

#include "kernels/gpu/state.h"
#include "tests/support/testing.h"

void expect_splitting(const Device *device, Splitting expected) {
    const Gpu *gpu = (const Gpu *)device;
    if (!device->card || gpu->card->facts.processor_count != 2) return;
    const char *record = gpu->next_record.data;
    if (program_memory_size(gpu->program)) record += sizeof(GpuStep);
    const GpuRow *row = (const GpuRow *)(record + ((const GpuStep *)record)->rows);
    Splitting found = row->has_span_slots ? BY_SPANS : BY_SECTIONS;
    assert_int_equal(row->first_slot < 0 ? UNSPLIT : found, expected);
}
