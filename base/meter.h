// How far a download or a load has come. One thread moves it on, and any may look.
#pragma once

#include <stdatomic.h>
#include <stdint.h>

typedef struct {
    _Atomic uint64_t done_bytes, total_bytes;
} Meter;

// `meter` may be NULL.
static inline void meter_set(Meter *meter, uint64_t done_bytes, uint64_t total_bytes) {
    if (!meter) return;
    meter->done_bytes = done_bytes;
    meter->total_bytes = total_bytes;
}
