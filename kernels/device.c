#include "kernels/device.h"

#include <strings.h>

#include "kernels/cpu/cpu.h"
#include "kernels/reference/reference.h"

bool device_list(int index, DeviceEntry *entry) {
    if (index < CPU_VARIANT_COUNT) {
        const CpuVariant *variant = &CPU_VARIANTS[index];
        *entry = (DeviceEntry){variant->name, variant->description, variant->available()};
    } else {
        *entry = (DeviceEntry){"reference", "plain scalar code, for checking; very slow", true};
    }
    return index <= CPU_VARIANT_COUNT;
}

Device *device_open(const char *name, Workers *workers, Error *error) {
    bool best = !strcasecmp(name, "auto") || !strcasecmp(name, "cpu");
    DeviceEntry entry;
    for (int index = 0; device_list(index, &entry); index++) {
        if (best ? !entry.available : strcasecmp(name, entry.name) != 0) continue;
        if (!entry.available) {
            error_set(error, ERROR_UNSUPPORTED, "this processor cannot run %s, which needs %s",
                      entry.name, entry.description);
            return NULL;
        }
        return index < CPU_VARIANT_COUNT ? cpu_open(&CPU_VARIANTS[index], workers, error)
                                         : reference_open(error);
    }
    error_set(error, ERROR_UNSUPPORTED, "there is no device \"%s\"; `pagoda devices` lists them",
              name);
    return NULL;
}

bool device_measure(const char *name, Workers *workers, DeviceLimits *limits, Error *error) {
    Device *device = device_open(name ? name : "auto", workers, error);
    bool ok = device && device->functions->measure(device, limits, error);
    device_close(device);
    return ok;
}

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
