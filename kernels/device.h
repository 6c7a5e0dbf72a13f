// A device holds one program's weights, activations and KV pages, and runs batches through it.
//
// Every device is exact: a row's results depend only on its token and those before it, and not on
// the rest of the batch, on how the sequence was cut into runs, or on the number of workers. One
// thread calls a device at a time, except for `upload`, `copy_out` and `copy_in`.
#pragma once

#include "kernels/batch.h"
#include "kernels/profile.h"

// Uploads start at a multiple of this many rows.
enum { UPLOAD_ROW_MULTIPLE = 16 };

// The most that a device will be asked to hold.
typedef struct {
    int row_count, output_count; // in a batch
    int context_size;
    int page_count;
} Capacity;

typedef struct Device Device;

typedef struct {
    // What one KV page of this program takes, in the device's own layout.
    size_t (*page_bytes)(const Program *program);
    // Sets memory aside for a program. Called once, before all that follow.
    bool (*prepare)(Device *device, const Program *program, const Capacity *capacity, Error *error);
    // Copies rows of a weight, given in its format. Workers may upload different rows at once.
    void (*upload)(Device *device, int weight, int first_row, int row_count, const void *rows);
    // Computes a batch, and adds to `profile` unless that is NULL.
    bool (*run)(Device *device, Batch *batch, Profile *profile, Error *error);
    // A page's bytes are in the device's own layout, which its numerics stand for. A page that the
    // running batch does not write may be copied meanwhile.
    void (*copy_out)(Device *device, int32_t page, void *bytes);
    void (*copy_in)(Device *device, int32_t page, const void *bytes);
    // Gives back the memory of pages and activations, and keeps the weights in host memory. NULL
    // if the device cannot.
    void (*suspend)(Device *device);
    // Copies out one row of an activation, as the last batch left it.
    void (*read)(Device *device, int activation, int row, float *values);
    bool (*measure)(Device *device, DeviceLimits *limits, Error *error);
    void (*close)(Device *device);
} DeviceFunctions;

struct Device {
    const DeviceFunctions *functions;
    const char *name;
    // Devices with the same numerics compute the same bits, and lay pages out alike. It is part of
    // every stored page's key.
    const char *numerics;
};

// `name` is one from device_list, or "auto" or "cpu" for the best that this machine has.
Device *device_open(const char *name, Workers *workers, Error *error);

static inline void device_close(Device *device) {
    if (device) device->functions->close(device);
}

// For devices: counts one op of a batch, which took `seconds`.
void profile_add(Profile *profile, const Program *program, const Op *op, const Batch *batch,
                 double seconds);
