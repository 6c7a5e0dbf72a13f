// What the module and its shaders agree on: the list of shaders, their push constants, and the
// sizes of workgroups. It is valid C and GLSL.
#ifndef PAGODA_VULKAN_INTERFACE_H
#define PAGODA_VULKAN_INTERFACE_H

#include "kernels/gpu/record.h"

// The files shaders/NAME.comp. A shader may not even mention what a card lacks, so some are built
// twice, with and without a feature. module.mk reads this list too, a row to a line.
// clang-format off
#define SHADERS(ONCE, TWICE) \
    TWICE(rows, FEATURE_SUBGROUPS) \
    TWICE(matmul, FEATURE_DOT) \
    ONCE(byte_matrices) \
    ONCE(float_matrices) \
    ONCE(store) \
    ONCE(encode) \
    TWICE(attention, FEATURE_DOT) \
    TWICE(attention_matrices, FEATURE_DOT) \
    ONCE(scores) \
    ONCE(choices) \
    ONCE(route) \
    ONCE(group) \
    ONCE(adapt) \
    ONCE(convolve) \
    ONCE(delta) \
    ONCE(scan) \
    TWICE(sample, FEATURE_SUBGROUPS) \
    TWICE(probe, FEATURE_DOT)
// clang-format on

#define GROUP_THREADS 128 // in a workgroup, unless it says otherwise
#define THREAD_VALUES 8   // of a row, in rows.comp
#define TILED_PANELS 4    // a workgroup of a tiled matmul has so many panels,
#define TILED_TILES 4     // and so many tiles of tokens
#define UNTILED_MOST_PANELS 8
#define MOST_SUBGROUPS 8 // in a workgroup with cooperative matrices
#define ROUTE_THREADS 256

// A pipeline has up to four constants of its own, then those of cooperative.glsl, and then that of
// halves.glsl.
#define MATRIX_CONSTANTS 4
#define SUBNORMALS_CONSTANT 10

// Every shader's push constants start with this.
STRUCTURE(Dispatch) {
    uint64_t step;
    int32_t selected;
    int32_t first_group; // a long launch is cut into several dispatches
};

#include "kernels/vulkan/interface_pages.h"

// Constants: the GpuKernel, the traits of an embedding's two matrices, the Function, the Pooling,
// and whether a norm's vectors are as wide as all of its parts.
STRUCTURE(RowsPush) {
    Dispatch dispatch;
    uint64_t source, target, forms[3];
    uint64_t first_weight, second_weight; // vectors, an embedding's matrices, or sinks
    int32_t width, part_width, is_layer_norm, accumulate;
    float epsilon, factor; // the second is also a gate's limit
    CacheShape cache;
};

STRUCTURE(ChoicesPush) {
    Dispatch dispatch;
    uint64_t source, target, forms[3], gates, routes, seats;
    int32_t kernel, width, chosen_count, repeat_count, accumulate;
    float limit;
};

STRUCTURE(RoutePush) {
    Dispatch dispatch;
    uint64_t logits, factors, bias, routes, seats, groups;
    int32_t expert_count, chosen_count, among_chosen, is_sigmoid, group_count, chosen_group_count;
    int32_t seats_row, block_seats, block_count;
};

STRUCTURE(AdaptPush) {
    Dispatch dispatch;
    uint64_t tiles, source, target;
    int32_t input_width, width, accumulate, turn_count;
};

// Constants: the traits, the tokens of a thread, and whether it is tiled. With cooperative
// matrices: the traits, and for floats whether it is tiled.
STRUCTURE(MatmulPush) {
    Dispatch dispatch;
    uint64_t tiles, source, factors, bias, target, groups;
    int32_t row_count, slab_count, input_stride;
    int32_t token_block_count, panel_block_count, panel_count;
    int32_t function, accumulate;
    float limit;
    int32_t head_count; // in place of `groups`
};

// Constant: the threads of a workgroup.
STRUCTURE(SamplePush) {
    Dispatch dispatch;
    uint64_t logits, steered, samples;
    int32_t vocabulary_size;
};

// Constant: the Probe.
STRUCTURE(ProbePush) {
    Dispatch dispatch;
    uint64_t memory;
    int32_t round_count;
};

#endif
