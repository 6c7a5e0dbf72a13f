// A device holds one program's weights, activations and KV pages, and runs batches through it.
//
// Every device is exact: a row's results depend only on its token and those before it, and not on
// the rest of the batch, on how the sequence was cut into runs, or on the number of workers. One
// thread calls a device at a time, except for `upload`, `copy_out` and `copy_in`.
#pragma once

#include "kernels/ops/batch.h"
#include "kernels/profile.h"

// Uploads start at a multiple of this many rows.
enum { UPLOAD_ROW_MULTIPLE = 16 };

// The most that a device will be asked to hold.
typedef struct {
    int row_count, output_count; // in a batch
    int context_size;
    int page_count;
    int state_page_count; // how many of them a recurrent state takes
} Capacity;

// For an op or an activation.
static inline int capacity_row_count(const Capacity *capacity, bool selected) {
    return selected ? capacity->output_count : capacity->row_count;
}

// Host memory for the rows of an activation that is handed over.
typedef struct {
    float *rows;
    size_t stride; // in floats
} Mailbox;

// Of `pagoda devices --check`, for one card.
typedef enum { CHECK_NO_CARD, CHECK_PASSED, CHECK_FAILED } CheckResult;

typedef struct Device Device;

// Those that fail because the device has faulted say ERROR_DEVICE. It is then only fit to close.
typedef struct {
    // Reads only the rows and outputs of the capacity.
    Footprint (*footprint)(const Device *device, const Program *program, const Capacity *capacity);
    // Sets memory aside for a program. Called once, before all that follow.
    bool (*prepare)(Device *device, const Program *program, const Capacity *capacity, Error *error);
    // Copies rows of a weight, given in its format. Workers may upload different rows at once.
    void (*upload)(Device *device, int weight, int first_row, int row_count, const void *rows);
    // Gets ready for batches, after the last upload or after `suspend`. After a failure the device
    // is as it was. NULL if there is nothing to do.
    bool (*resume)(Device *device, Error *error);
    // Starts on a batch, and adds to `profile` unless that is NULL.
    bool (*submit)(Device *device, Batch *batch, Profile *profile, Error *error);
    // Waits for the oldest batch, and fills its samples. Two batches may be under way, and what
    // they point to may change once they are submitted, except for a profile that times ops. NULL
    // if `submit` returns only when the samples are filled; such a device takes no
    // `earlier_output`.
    bool (*wait)(Device *device, Batch *batch, Error *error);
    // A page's bytes are in the device's own layout, which its numerics stand for. A page that no
    // batch under way writes may be copied meanwhile. False if the device has faulted.
    bool (*copy_out)(Device *device, int32_t page, void *bytes);
    bool (*copy_in)(Device *device, int32_t page, const void *bytes);
    // Gives back the memory of pages and activations, and keeps the weights in host memory. After a
    // failure the device is only fit to close. NULL if the device keeps all.
    bool (*suspend)(Device *device, Error *error);
    // Copies out one row of an activation, as the last batch left it. No batch may be under way.
    // False if the device has faulted.
    bool (*read)(Device *device, int activation, int row, float *values);
    // For an activation of OP_SEND or OP_RECEIVE, to be used while no batch is under way.
    Mailbox (*mailbox)(Device *device, int activation);
    // Whether `pull` works from that device. It may be asked before `prepare`. Both may be NULL.
    bool (*reaches)(Device *device, Device *source);
    // Copies the first rows of an activation from the source's own, and waits for that. Neither may
    // have a batch under way.
    void (*pull)(Device *device, Device *source, int activation, int row_count);
    bool (*measure)(Device *device, DeviceLimits *limits, Error *error);
    // Batches that are still under way are dropped.
    void (*close)(Device *device);
} DeviceFunctions;

struct Device {
    const DeviceFunctions *functions;
    const char *name; // lasts as long as the process
    // Devices with the same numerics compute the same bits, and lay pages out alike. It is part of
    // every stored page's key.
    const char *numerics;
    // Whose memory it computes in: 0 for the host's, and a number up to MAX_CARDS for each card's.
    int card;
    // What all models of this process may take of the card's memory, as of the device's opening.
    uint64_t card_bytes;
    bool shares_host_memory; // of a card
    // If it is several devices, which of them runs each op; else NULL. Pages' bits and layout
    // depend on this too.
    const uint8_t *op_devices;
    bool rounds_weights; // those that `may_round`, whose bits depend on this too
};

// Whether the device of this name runs weights in FORMAT_FP8. Any device can tell their footprint.
static inline bool device_takes_fp8(const char *name) {
    return !strncmp(name, "cuda", strlen("cuda")) || !strcmp(name, "reference");
}

static inline void device_close(Device *device) {
    if (device) device->functions->close(device);
}

static inline bool device_resume(Device *device, Error *error) {
    return !device->functions->resume || device->functions->resume(device, error);
}

// Computes one batch, with no other under way.
static inline bool device_run(Device *device, Batch *batch, Profile *profile, Error *error) {
    return device->functions->submit(device, batch, profile, error) &&
           (!device->functions->wait || device->functions->wait(device, batch, error));
}

// For devices that keep weights as they come, and activations in host memory.
Footprint footprint_on_host(const Program *program, const Capacity *capacity, size_t page_bytes);

// For devices: counts one op of a batch, which took `seconds`.
void profile_add(Profile *profile, const Program *program, const Op *op, const Batch *batch,
                 double seconds);
