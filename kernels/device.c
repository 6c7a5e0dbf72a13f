#include "kernels/device.h"

Footprint footprint_on_host(const Program *program, const Capacity *capacity, size_t page_bytes) {
    enum { BYTES_PER_ACTIVATION = 7 }; // a float, and its forms in int8
    Footprint footprint = {.page_bytes = page_bytes};
    for (int i = 1; i < program->weight_count; i++)
        footprint.weight_bytes += weight_bytes(&program->weights[i]);
    for (int i = 0; i < program->activation_count; i++) {
        const Activation *activation = &program->activations[i];
        uint64_t row_count = activation->selected ? capacity->output_count : capacity->row_count;
        footprint.work_bytes += row_count * activation->width * BYTES_PER_ACTIVATION;
    }
    return footprint;
}
