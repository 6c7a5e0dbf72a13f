// What the files that turn ops into launches share.
#pragma once

#include "kernels/gpu/state.h"

typedef struct {
    const Gpu *gpu;
    const Op *op; // the bundle's first
    int row_count;
    Bundle bundle;
    bool has_rounded; // its launches leave the forms of its output
} Planner;

static inline GpuAddress values_address(const Gpu *gpu, int activation) {
    return gpu->activations[activation].values;
}

GpuArguments *plan_launch(Planner *planner, GpuKernel kernel);
// A kernel that writes the rows of the op's output.
void plan_rows(Planner *planner, const Op *op, GpuKernel kernel, GpuRowsArguments rows);

void plan_store(Planner *planner);
void plan_attention(Planner *planner);
void plan_scores(Planner *planner);
void plan_convolve(Planner *planner);
void plan_delta(Planner *planner);
void plan_scan(Planner *planner);
