// A share is the part of a model that one device holds. These types say where each share is and how
// much memory it takes. Plain values, for any thread.
#pragma once

#include "kernels/profile.h"

// A place is the memory that a device computes in, by the device's `card`.
enum { PLACE_HOST, PLACE_COUNT = 1 + MAX_CARDS };

// One device's part of a model. The first has the embedding too, and the last the output head.
typedef struct {
    const char *device; // "cuda:1"; lasts as long as the process
    int place;
    int first_layer, layer_count;
    Footprint footprint;
    int first_expert_layer, expert_layer_count; // the layers whose experts it has
} Share;

typedef struct {
    Share shares[MAX_SHARES];
    int share_count;
    int host_expert_layer_count; // so many first layers have their experts in the first share
    int chunk_count;             // that a long batch is cut into, so that cards work at once
    int tower_share; // whose device also runs the tower, and whose footprint includes it
} Placement;

// Of the shares in one place, or in all if that is negative.
static inline Footprint placement_footprint(const Placement *placement, int place) {
    Footprint sum = {0};
    for (const Share *share = placement->shares; share < placement->shares + placement->share_count;
         share++) {
        if (place >= 0 && share->place != place) continue;
        sum.weight_bytes += share->footprint.weight_bytes;
        sum.work_bytes += share->footprint.work_bytes;
        sum.page_bytes += share->footprint.page_bytes;
    }
    return sum;
}

static inline uint64_t footprint_bytes(Footprint footprint, uint64_t page_count) {
    return footprint.weight_bytes + footprint.work_bytes + page_count * footprint.page_bytes;
}
