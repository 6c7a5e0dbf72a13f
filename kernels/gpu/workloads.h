// The programs that a card's kernels are proved on, and which of them each feature changes.
// Constant tables.
#pragma once

#include "kernels/gpu/driver.h"
#include "kernels/gpu/trial.h"

// How large programs are made, so that a proof takes any card about as long.
typedef enum { SCALE_TINY, SCALE_SMALL, SCALE_FULL } Scale;

typedef enum {
    // Its results are held against the plainer kernels', and not the reference's.
    WORKLOAD_BY_PLAINER = 1,
    // It has a real model's shapes, and is timed. A card whose times say nothing leaves it out.
    WORKLOAD_TIMED = 2,
    // Each op rounds what the one before it made, so only a whole row's error has a bound.
    WORKLOAD_CHAIN = 4,
    // A row depends only on its token, so the reference computes each token once.
    WORKLOAD_BY_TOKEN = 8,
} WorkloadTrait;

typedef struct {
    const char *name;
    void (*build)(Trial *trial, Scale scale, Format format);
    Format format; // of its matrices, if it has a choice
    // The most error in a value, as a share of its size plus its activation's root mean square. In
    // a chain, the most error in a row, as a share of the row's length.
    float tolerance;
    unsigned traits;
    GpuFeatures needs; // it is left out of sets without these
} Workload;

enum { WORKLOAD_COUNT = 21 };

extern const Workload WORKLOADS[WORKLOAD_COUNT];

// Whether the workload is part of the proof of `feature`, which is 0 for the plain kernels.
bool workload_proves(const Workload *workload, GpuFeatures feature);
Scale workload_scale(const GpuCard *card);
void workload_build(const Workload *workload, const GpuCard *card, Trial *trial);
