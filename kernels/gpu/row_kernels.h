// The kernels that make whole rows, and round them for the matmuls that follow. All of them take
// GpuRowsArguments and are launched alike, so a new one needs only its code in cuda/rows.cuh, with
// its line in cuda/kernels.cu, and in vulkan/shaders/rows.comp. It is valid C, C++ and GLSL, which
// has no enums to do the counting.
#ifndef PAGODA_ROW_KERNELS_H
#define PAGODA_ROW_KERNELS_H

// clang-format off
#define ROW_KERNELS(X) \
    X(EMBED, 0) \
    X(NORM, 1) \
    X(SELECT, 2) \
    X(MERGE, 3)       /* blends the spans of the rows that have slots */ \
    X(GATE, 4)        /* multiplies the output by the input */ \
    X(MULTIPLY, 5) \
    X(SEAT, 6)        /* rounds the input of each choice into its seat */ \
    X(EXPERT_GATE, 7) /* each choice's product or gate, which it also rounds into its seat */ \
    X(COMBINE, 8)     /* adds up a row's choices */ \
    X(PERMUTE, 9) \
    X(ROUND, 10)      /* only rounds the output */ \
    X(PICTURE, 11) \
    X(RESCALE, 12) \
    X(CLAMP, 13) \
    X(JOIN, 14) \
    X(RECALL, 15)
// clang-format on

#endif
